"""CPU time and peak resident memory of processes."""

import asyncio
import os
import time
from collections.abc import Iterable

import numpy as np
import psutil

from berth.localstack.process import Process

_SAMPLE_SECONDS = 0.25
_IDLE_SHARE = 0.1
_MAX_SETTLING_SECONDS = 15


class Meter:
    def __init__(self, processes: Iterable[Process], from_birth: Iterable[Process] = ()) -> None:
        """CPU is counted from now, but for the processes in `from_birth`."""
        newborn = list(from_birth)
        self._children = [*processes, *newborn]
        self._watched = {child.name: psutil.Process(child.pid) for child in self._children}
        self._watched["harness"] = psutil.Process(os.getpid())
        self._before = self._cpu() | {child.name: 0.0 for child in newborn}
        self.peak_mib = dict.fromkeys(self._watched, 0)
        self._samples: dict[float, dict[str, float]] = {}

    def _cpu(self) -> dict[str, float]:
        return {name: sum(process.cpu_times()[:2]) for name, process in self._watched.items()}

    def cpu_seconds(self) -> dict[str, float]:
        return {name: round(used - self._before[name], 2) for name, used in self._cpu().items()}

    def cpu_seconds_between(self, start: float, end: float) -> dict[str, float]:
        """Interpolated from the samples."""
        samples = self._samples | {time.monotonic(): self._cpu()}
        return {
            name: round(
                float(np.ptp(np.interp([start, end], [*samples], [at[name] for at in samples.values()]))), 2
            )
            for name in self._watched
        }

    async def run(self) -> None:
        """Samples CPU and memory until it is cancelled, and fails if a process ends."""
        while True:
            for child in self._children:
                if not child.alive:
                    raise child.failure(f"exited with status {child.exit_status}")
            for name, process in self._watched.items():
                self.peak_mib[name] = max(self.peak_mib[name], process.memory_info().rss >> 20)
            self._samples[time.monotonic()] = self._cpu()
            await asyncio.sleep(_SAMPLE_SECONDS)


def wait_until_idle(processes: list[Process]) -> None:
    """So that no side pays for the end of a server's start-up."""
    deadline = time.monotonic() + _MAX_SETTLING_SECONDS
    while time.monotonic() < deadline:
        meter = Meter(processes)
        time.sleep(_SAMPLE_SECONDS)
        if sum(meter.cpu_seconds().values()) <= _IDLE_SHARE * _SAMPLE_SECONDS:
            return
