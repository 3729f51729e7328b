"""Child processes with a log file, and the waiting that goes with starting them."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from berth.model.errors import UnavailableError

START_SECONDS = 240
STOP_SECONDS = 20


class Process:
    """A program that appends its output to `<directory>/<name>.log` and can be started again."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        directory: Path,
        env: Mapping[str, str] | None = None,
        detached: bool = False,
    ) -> None:
        self.name = name
        self.command = [str(word) for word in command]
        self.log_path = directory / f"{name}.log"
        self._env = dict(env or {})
        self._detached = detached
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def exit_status(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def alive(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> Self:
        if self.alive:
            return self
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=os.environ | self._env,
                start_new_session=self._detached,
            )
        return self

    def stop(self) -> None:
        """Asks it to finish, and kills it if it does not."""
        if self._child is None:
            return
        self._signal(signal.SIGTERM)
        self.resume()
        try:
            self._child.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()

    def restart(self) -> Self:
        """Kills it, as a crash would, and starts it again."""
        self.kill()
        return self.start()

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def log_text(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def wait_ready(self, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if not self.alive and not is_ready():
                raise self.failure(f"exited with status {self.exit_status}")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready after {START_SECONDS} s")
            time.sleep(0.1)

    def failure(self, what: str) -> UnavailableError:
        last_line = self.log_text().strip().rpartition("\n")[2]
        return UnavailableError(f"{self.name} {what}: {last_line[:400]} (see {self.log_path})")

    def _signal(self, number: int) -> None:
        if self._child is not None:
            self._child.send_signal(number)
