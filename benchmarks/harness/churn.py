"""Steady load that outlasts outages: more large pods than fit, each deleted and made again under its name."""

from contextlib import suppress
from itertools import cycle
from threading import Event, Thread
from typing import Self

from benchmarks.harness.audit import audit_objects
from benchmarks.harness.workloads import pod, zoned_nodes
from berth.localstack.api import Api
from berth.model.errors import UnavailableError

NODES = 20
# Four fit on a node, which leaves room for a small probe.
_LARGE_CPU = "900m"
_PODS = 5 * NODES
_AUDIT_EVERY = 10


class Churn:
    def __init__(self, api: Api, pods_per_second: float) -> None:
        self._api = api
        self._pause = 1 / pods_per_second
        self._nodes = zoned_nodes(NODES)
        self._stop = Event()
        self._thread = Thread(target=self._run, daemon=True)
        self.created = self.audits = 0
        self.violations: set[str] = set()

    def __enter__(self) -> Self:
        self._api.create_all(self._nodes)
        self._api.create_all(pod(f"large-{index}", _LARGE_CPU) for index in range(_PODS))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def _run(self) -> None:
        for name in cycle(f"large-{index}" for index in range(_PODS)):
            if self._stop.wait(self._pause):
                return
            with suppress(UnavailableError):
                self._api.delete("Pod", name)
                self._api.create(pod(name, _LARGE_CPU))
                self.created += 1
                # Churn would soon wash a wrong placement out, so the end state alone proves little.
                if self.created % _AUDIT_EVERY == 0:
                    self.violations.update(audit_objects(self._nodes, self._api.list("Pod")).violations)
                    self.audits += 1
