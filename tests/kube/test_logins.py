"""Logins to a real API server that listens on IPv6 alone. The real kubectl is asked the same."""

import asyncio
import base64
import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import psutil
import pytest
import yaml
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from berth.kube import client as client_module
from berth.kube import credentials, exec_plugin
from berth.kube.calls import PODS, Call, Resource
from berth.kube.client import connect
from berth.localstack.api import Api, write_kubeconfig
from berth.localstack.certificates import issue_certificate
from berth.localstack.cluster import ControlPlane
from berth.localstack.tools import conda_tool
from berth.model.errors import InputError
from tests.support.mock_api import mock_api
from tests.support.waiting import eventually

pytestmark = pytest.mark.real

WHO_AM_I = Resource("authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview")
EXEC_VERSION = "client.authentication.k8s.io/v1"
# Prints the status in its first argument's file, and notes what it was told.
PLUGIN = f"""#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >> "$1.calls"
printf '{{"apiVersion": "{EXEC_VERSION}", "kind": "ExecCredential", "status": %s}}' "${{STATUS:-$(cat "$1")}}"
"""


def signed(subject, key, issuer_key):
    now = datetime.now(UTC)
    names = x509.Name.from_rfc4514_string(subject), x509.Name.from_rfc4514_string("CN=clients")
    draft = x509.CertificateBuilder(
        names[1],
        names[0],
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(1),
        now + timedelta(1),
    ).add_extension(x509.BasicConstraints(key is issuer_key, None), critical=True)
    return draft.sign(issuer_key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


class Plane(ControlPlane):
    """Knows the tokens `ann-token` and `bob-token`, and trusts the certificates that `pair` makes."""

    def __init__(self, directory):
        serving = issue_certificate(directory / "serving", ("::1", "kubernetes"))
        self._key = ec.generate_private_key(ec.SECP256R1())
        (directory / "clients.crt").write_text(signed("CN=clients", self._key, self._key))
        (directory / "tokens.csv").write_text(
            "admin-token,admin,0,system:masters\nann-token,ann,1\nbob-token,bob,2\n"
        )
        flags = (
            f"--client-ca-file={directory / 'clients.crt'}",
            f"--token-auth-file={directory / 'tokens.csv'}",
            f"--tls-cert-file={serving.cert_file}",
            f"--tls-private-key-file={serving.key_file}",
        )
        super().__init__(directory, listen="::1", api_flags=flags)
        self.port = self.url.rpartition(":")[2]
        self.url, self.authority = f"https://[::1]:{self.port}", serving.ca_file.read_text()
        self.api = Api(write_kubeconfig(self.kubeconfig, self.url, self.authority, "admin-token"))

    def pair(self, user):
        key = ec.generate_private_key(ec.SECP256R1())
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return signed(f"CN={user}", key, self._key), key.private_bytes(*form).decode()


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with Plane(tmp_path_factory.mktemp("logins")) as running:
        yield running


@pytest.fixture
def home(plane, tmp_path, monkeypatch):
    """A directory, other than the current one, with the files that the cases name."""
    monkeypatch.setattr(client_module, "_MIN_REFRESH_SECONDS", 0.05)
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "home"
    (directory / "bin").mkdir(parents=True)
    certificate, key = plane.pair("carol")
    files = {"ca.crt": plane.authority, "token": "bob-token\n", "carol.crt": certificate, "carol.key": key}
    for name, text in (files | {"bin/plugin": PLUGIN, "status": '{"token": "ann-token"}'}).items():
        (directory / name).write_text(text)
    (directory / "bin" / "plugin").chmod(0o755)
    return directory


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def write(path, current=None, **lists):
    """Each list is a mapping of name to content."""
    content = {
        kind: [{"name": name, kind[:-1]: entry} for name, entry in entries.items()]
        for kind, entries in lists.items()
    }
    path.write_text(
        yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": current, **content})
    )
    return str(path)


def single(plane, home, user, **cluster):
    cluster = {"server": plane.url, "certificate-authority": "ca.crt"} | cluster
    contexts = {"x": {"cluster": "c", "user": "u"}}
    return write(home / "config", "x", contexts=contexts, clusters={"c": cluster}, users={"u": user})


def plugin(home, **more):
    settings = {"command": "./bin/plugin", "args": [str(home / "status")], "env": None}
    return {"exec": {"apiVersion": EXEC_VERSION, "interactiveMode": "Never"} | settings | more}


def calls(home):
    return [json.loads(line) for line in (home / "status.calls").read_text().splitlines() if line]


async def who(client):
    reply = await client.send(Call("create", WHO_AM_I, body={}))
    return reply.fields["status"]["userInfo"] if reply.ok else {"username": f"HTTP {reply.status}"}


async def becomes(client, name):
    async with asyncio.timeout(60):
        while (await who(client))["username"] != name:
            await asyncio.sleep(0.05)


def kubectl(kubeconfig, cache):
    command = [conda_tool("kubectl"), "auth", "whoami", "-o=json", f"--cache-dir={cache}"]
    env = os.environ | {"KUBECONFIG": kubeconfig}
    return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)


async def agreed(kubeconfig, home):
    """Who the server takes us for, which must be who it takes kubectl for."""
    done = kubectl(kubeconfig, home / "cache")
    assert done.returncode == 0, done.stderr
    async with connect(kubeconfig) as client:
        found = await who(client)
    assert found == json.loads(done.stdout)["status"]["userInfo"]
    return found


CAROL = {"client-certificate": "carol.crt", "client-key": "./carol.key"}
USERS = {
    "a token": (lambda home: {"token": "ann-token"}, "ann"),
    "a token file": (lambda home: {"tokenFile": "token"}, "bob"),
    "the file wins over the token": (lambda home: {"token": "ann-token", "tokenFile": "token"}, "bob"),
    "unless it is missing": (lambda home: {"token": "ann-token", "tokenFile": "missing"}, "ann"),
    "certificate files": (lambda home: CAROL, "carol"),
    "certificate data": (
        lambda home: {f"{key}-data": encoded((home / name).read_text()) for key, name in CAROL.items()},
        "carol",
    ),
    "a plugin beside its file": (plugin, "ann"),
    "a plugin's variables": (
        lambda home: plugin(home, env=[{"name": "STATUS", "value": '{"token": "bob-token"}'}]),
        "bob",
    ),
    "a plugin on the PATH": (
        lambda home: plugin(home, command="sh", args=[str(home / "bin/plugin"), str(home / "status")]),
        "ann",
    ),
    "a token wins over a plugin": (lambda home: plugin(home) | {"token": "bob-token"}, "bob"),
    "so does a certificate": (lambda home: plugin(home, command="./missing") | CAROL, "carol"),
    "as": (lambda home: {"token": "admin-token", "as": "dave"}, "dave"),
}


@pytest.mark.parametrize("case", USERS)
async def test_each_kind_of_user(plane, home, case):
    user, name = USERS[case]
    assert (await agreed(single(plane, home, user(home)), home))["username"] == name


async def test_impersonation_reaches_calls_lists_and_watches(plane, home):
    extra = {"example.com/why now": ["a", "b"]}
    user = {
        "token": "admin-token",
        "as": "dave",
        "as-uid": "7",
        "as-groups": ["x", "z"],
        "as-user-extra": extra,
    }
    kubeconfig = single(plane, home, user)
    groups = ["x", "z", "system:authenticated"]
    assert await agreed(kubeconfig, home) == {
        "username": "dave",
        "uid": "7",
        "groups": groups,
        "extra": extra,
    }

    async with connect(kubeconfig) as client:
        assert 'User "dave" cannot list' in (await client.send(Call("list", PODS))).message
        with pytest.raises(client_module.StreamError, match='User "dave"'):
            await anext(client.stream(Call("list", PODS), 30))
    # Only the first of two groups may do this.
    async with connect(single(plane, home, user | {"as-groups": ["system:masters", "z"]})) as client:
        assert (await client.send(Call("list", PODS))).ok


async def test_the_first_file_wins_and_paths_are_relative_to_their_own_file(plane, home, tmp_path):
    (tmp_path / "empty").write_text("")
    (tmp_path / "token").write_text("admin-token")
    first = write(tmp_path / "first", "", users={"u": {"tokenFile": "home/token"}}, clusters={})
    second = write(
        home / "second",
        "x",
        contexts={"x": {"cluster": "c", "user": "u"}},
        clusters={"c": {"server": plane.url + "/", "certificate-authority": "ca.crt"}},
        users={"u": {"token": "admin-token", "as": "dave"}},
    )
    third = write(
        tmp_path / "third",
        "z",
        contexts={"x": {"cluster": "c", "user": "v"}, "z": {"cluster": "c", "user": "v"}},
        clusters={"c": {"server": plane.url, "tls-server-name": "wrong"}},
        users={"v": {"token": "ann-token"}},
    )
    listed = os.pathsep.join(("missing", "", "empty", first, second, third, first))
    assert (await agreed(listed, home))["username"] == "bob"
    async with connect(listed, "z") as client:
        assert (await who(client))["username"] == "ann"


@pytest.mark.parametrize(
    "cluster",
    [{"tls-server-name": "kubernetes"}, {"certificate-authority": None, "insecure-skip-tls-verify": True}],
)
async def test_how_the_server_is_verified(plane, home, cluster):
    assert (await agreed(single(plane, home, CAROL, **cluster), home))["username"] == "carol"


@pytest.mark.parametrize(
    ("user", "cluster", "cause"),
    [
        ({"token": "admin-token", "as-groups": ["x"]}, {}, "need a user under `as`"),
        ({"token": "hunter2", "username": "ann", "password": "hunter2"}, {}, "both a token and a username"),
        ({"client-certificate": "carol.crt"}, {}, "no client-key"),
        (CAROL | {"client-key": "ca.crt"}, {}, "damaged"),
        (CAROL | {"client-key-data": encoded("hunter2")}, {}, "both client-key and"),
        ({"tokenFile": "missing"}, {}, "home/missing"),
        ({"auth-provider": {"name": "other"}}, {}, "use an exec plugin"),
        ({"token": "ann-token"}, {"insecure-skip-tls-verify": True}, "insecure-skip-tls-verify"),
        ({"token": "ann-token"}, {"certificate-authority": "missing"}, "home/missing"),
        ({"token": "hunter2\nX: y"}, {}, "line break"),
        ({"token": ["hunter2"]}, {}, "users.0..user.token"),
        (
            {"exec": {"command": "./missing", "installHint": "Install it"}},
            {},
            "missing cannot be run.*Install it",
        ),
        ({"exec": {"command": "false"}}, {}, "exited with 1"),
        ({"exec": {"command": "echo", "args": ["hunter2"]}}, {}, "printed no ExecCredential"),
        ({"exec": {"interactiveMode": "Always"}}, {}, "needs a terminal"),
        ({"exec": {"env": [{"name": "STATUS", "value": "{}"}]}}, {}, "neither a token nor a certificate"),
    ],
)
async def test_what_kubectl_refuses_is_refused(plane, home, user, cluster, cause):
    kubeconfig = single(plane, home, plugin(home, **user["exec"]) if "exec" in user else user, **cluster)
    assert kubectl(kubeconfig, home / "cache").returncode != 0
    with pytest.raises(InputError, match=cause) as raised:
        async with connect(kubeconfig):
            pass
    assert "hunter2" not in str(raised.value)


async def test_a_plugin_is_told_what_kubectl_tells_it_and_may_give_a_certificate(plane, home):
    certificate, key = plane.pair("erin")
    status = {"clientCertificateData": certificate, "clientKeyData": key, "token": "ann-token"}
    (home / "status").write_text(json.dumps(status))
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    kubeconfig = single(plane, home, plugin(home, provideClusterInfo=True), extensions=extensions)

    assert (await agreed(kubeconfig, home))["username"] == "erin"
    kubectls, ours = calls(home)
    assert ours == kubectls and ours["spec"]["cluster"]["config"] == {"audience": "a"}


async def test_a_plugin_runs_again_only_after_a_401_or_near_its_tokens_end(plane, home):
    def issue(token, seconds):
        expiry = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        (home / "next").write_text(json.dumps({"token": token, "expirationTimestamp": expiry}))
        (home / "next").replace(home / "status")

    issue("revoked", 3600)
    async with connect(single(plane, home, plugin(home))) as client:
        await asyncio.sleep(0.5)
        assert len(calls(home)) == 1
        issue("ann-token", 2)
        await becomes(client, "ann")
        issue("bob-token", 3600)
        await becomes(client, "bob")


async def test_a_plugin_that_hangs_is_ended(plane, home, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_RUN_SECONDS", 0.2)
    hanging = plugin(home, command=sys.executable, args=["-c", "import time; time.sleep(600)"])
    before = psutil.Process().children()
    with pytest.raises(InputError, match="did not finish"):
        async with connect(single(plane, home, hanging)):
            pass
    assert set(psutil.Process().children()) <= set(before)


async def test_changed_files_are_read_again_and_a_broken_one_changes_nothing(plane, home, capsys):
    async with connect(single(plane, home, {"token": "ann-token"})) as client:
        single(plane, home, CAROL)
        await becomes(client, "carol")

        (home / "config").write_text("users: [")
        await eventually(lambda: "keeping the last good kubeconfig" in "".join(capsys.readouterr()))
        assert (await who(client))["username"] == "carol"

        for name, text in zip(("carol.crt", "carol.key"), plane.pair("erin"), strict=True):
            (home / name).write_text(text)
        await becomes(client, "erin")


async def test_a_new_address_is_followed_but_not_a_switch_to_another_cluster(plane, home):
    async def elsewhere(request):
        return web.json_response({"status": {"userInfo": {"username": "elsewhere"}}})

    async with mock_api(home, elsewhere) as other, connect(other) as direct:
        here, there = {"server": plane.url, "certificate-authority": "ca.crt"}, {"server": direct.server}
        contexts = {"x": {"cluster": "c", "user": "u"}, "z": {"cluster": "d", "user": "u"}}

        def save(current, token, **clusters):
            users = {"u": {"token": token}}
            return write(home / "config", current, contexts=contexts, clusters=clusters, users=users)

        async with connect(save("x", "ann-token", c=here, d=there)) as client:
            save("z", "bob-token", c=here, d=there)
            await becomes(client, "bob")
            save("x", "bob-token", c=there)
            await becomes(client, "elsewhere")
            assert client.server == direct.server


async def test_in_a_pod_the_service_account_is_used_and_its_rotation_followed(plane, home, monkeypatch):
    def mount(account):
        plane.api.ensure({"kind": "ServiceAccount", "metadata": {"name": account}})
        path = plane.api.path("ServiceAccount", account) + "/token"
        (home / "token").write_text(plane.api.request("POST", path, {"spec": {}})["status"]["token"])

    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", str(home))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    for name, value in {
        "HOME": home,
        "KUBERNETES_SERVICE_HOST": "::1",
        "KUBERNETES_SERVICE_PORT": plane.port,
    }.items():
        monkeypatch.setenv(name, str(value))
    mount("first")
    async with connect() as client:
        assert (await who(client))["username"] == "system:serviceaccount:default:first"
        assert (await client.check()).startswith("v1.")
        mount("second")
        await becomes(client, "system:serviceaccount:default:second")


async def test_no_token_crosses_a_network_in_the_clear(plane, home):
    async def proxy(request):
        return web.json_response({"gitVersion": request.headers.get("Authorization", "no token")})

    async with mock_api(home, proxy) as other, connect(other) as direct:
        cluster = {"server": "http://cluster.invalid", "proxy-url": direct.server}
        async with connect(single(plane, home, {"token": "ann-token"}, **cluster)) as client:
            assert await client.check() == "no token"
