"""Fetches pinned programs from conda-forge and jars from Maven Central, once, into the user's cache."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock
from tqdm import tqdm

from berth.localstack.blocking import run_coroutine
from berth.model.errors import UnavailableError

KUBERNETES_VERSION = "1.34.3"
OLDEST_JAVA = 17
_SERVER = f"kubernetes-server=={KUBERNETES_VERSION}"
_JDK = "openjdk==25.0.2"
_PACKAGE_OF = {
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": f"kubernetes-client=={KUBERNETES_VERSION}",
    "etcd": "etcd==3.4.16",
    "java": _JDK,
    "javac": _JDK,
    "helm": "kubernetes-helm==4.2.0",
    "prometheus": "prometheus==2.34.0",
    "docker-compose": "docker-compose==5.5.1",
}


def cache_directory() -> Path:
    return Path(os.environ.get("BERTH_CACHE") or platformdirs.user_cache_path("berth")).absolute()


def conda_tool(program: str) -> Path:
    package = _PACKAGE_OF[program]
    name = package.replace("==", "-")
    prefix = _fetch_once(name, "conda-forge", lambda into: run_coroutine(_install(package, into)))
    return prefix / "bin" / program


def maven_classpath(*coordinates: str) -> list[Path]:
    """The jars of these `group:artifact:version` coordinates, and of all that they need to run."""
    digest = hashlib.sha256(" ".join(coordinates).encode()).hexdigest()[:8]
    name = "-".join([*coordinates[0].split(":")[1:], digest])
    directory = _fetch_once(name, "Maven Central", lambda into: _download_jars(coordinates, into))
    return sorted(directory.rglob("*.jar"))


@cache
def java() -> Path:
    """The machine's own Java if it is new enough, and otherwise a fetched one."""
    home = os.environ.get("JAVA_HOME")
    for candidate in (home and shutil.which("java", path=Path(home, "bin")), shutil.which("java")):
        if candidate and _java_release(candidate) >= OLDEST_JAVA:
            return Path(candidate)
    return conda_tool("java")


def _java_release(program: str) -> int:
    try:
        banner = subprocess.run([program, "-version"], capture_output=True, text=True, timeout=60).stderr
    except (OSError, subprocess.TimeoutExpired):
        return 0
    found = re.search(r'version "(\d+)', banner)
    return int(found[1]) if found else 0


def _fetch_once(name: str, origin: str, fetch: Callable[[Path], None]) -> Path:
    target = cache_directory() / name
    # Conda packages cannot be moved once installed, so a marker tells a whole copy from an interrupted one.
    marker = target / ".complete"
    if marker.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / f"{name}.lock"):
            if not marker.exists():
                print(f"Fetching {name} from {origin} into {target.parent}", file=sys.stderr)
                shutil.rmtree(target, ignore_errors=True)
                target.mkdir()
                fetch(target)
                marker.touch()
    except Exception as error:  # The two clients' errors share no base class.
        cause = " ".join(str(error).split())[:300]
        raise UnavailableError(f"cannot fetch {name} from {origin}: {cause}") from error
    return target


async def _install(package: str, prefix: Path) -> None:
    import rattler

    downloads = cache_directory() / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "pkgs", show_progress=sys.stderr.isatty())


def _download_jars(coordinates: tuple[str, ...], directory: Path) -> None:
    from jgo.maven import MavenContext

    maven = MavenContext(repo_cache=directory, timeout=60)
    wanted = [maven.create_dependency(coordinate) for coordinate in coordinates]
    named, needed = maven.resolver.resolve(wanted)
    jars = [*named, *(jar for jar in needed if jar.scope in ("compile", "runtime"))]
    for jar in tqdm(jars, unit="jar", disable=None, leave=False):
        jar.artifact.resolve()
