"""A pod's effective requests. Sums are kept in thousandths and rounded up once, as Kubernetes does."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import field

from berth.kube.decode.manifest import Int32, Quantities, Shape
from berth.model.base import Map
from berth.model.errors import InputError
from berth.model.hami import RESOURCES, Share, share_in
from berth.model.quantities import CPU, MAX_QUANTITY, MEMORY, parse_quantity

Thousandths = dict[str, int]

_SCORING_DEFAULTS: Thousandths = {CPU: 100, MEMORY: 200 * 1024**2 * 1000}


class Resources(Shape):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Shape):
    container_port: Int32 = 0
    host_port: Int32 = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class RestartRule(Shape):
    action: str = ""


class Mount(Shape):
    bind_mount_options: list[str] = []


class Container(Shape):
    name: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: list[Port] = []
    restart_policy: str = ""
    restart_policy_rules: list[RestartRule] = []
    volume_mounts: list[Mount] = []

    @property
    def is_sidecar(self) -> bool:
        return self.restart_policy == "Always"


class Allocation(Shape):
    """What the kubelet says that a container, or a whole pod, has been given."""

    name: str = ""
    allocated_resources: Quantities = {}
    resources: Resources | None = None

    def allocated(self, wanted: Thousandths) -> Thousandths:
        return _parse(self.allocated_resources) or wanted

    def actual(self, wanted: Thousandths) -> Thousandths:
        return _parse(self.resources.requests if self.resources else {}) or self.allocated(wanted)


class Resize(Shape):
    containers: list[Allocation] = []
    pod: Allocation = field(default_factory=Allocation)
    infeasible: bool = False


class Demand(Shape):
    """The fields of a pod's spec that ask for resources."""

    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Resources | None = None
    overhead: Quantities = {}


def effective_requests(demand: Demand, resize: Resize | None, offline: bool) -> tuple[Map[int], Map[int]]:
    """The requests, and what scoring adds to them for containers that leave out cpu or memory."""
    requests = _total(demand, resize, offline, {})
    pod_level = _pod_level(demand.resources, resize, requests, offline)
    defaults = {name: amount for name, amount in _SCORING_DEFAULTS.items() if name not in pod_level}
    scored = _total(demand, resize, offline, defaults)
    unrequested = {name: scored.get(name, 0) - requests.get(name, 0) for name in defaults}
    return _rounded(_sum([requests | pod_level, _parse(demand.overhead)])), _rounded(unrequested)


def container_shares(demand: Demand) -> list[Share]:
    """What each container that asks anything of HAMi asks for, init containers first."""
    asked = (
        each.resources.limits | each.resources.requests for each in demand.init_containers + demand.containers
    )
    shares = (
        share_in({name: parse_quantity(each[name]) for name in RESOURCES if name in each}) for each in asked
    )
    return [share for share in shares if any(share)]


def _total(demand: Demand, resize: Resize | None, offline: bool, defaults: Thousandths) -> Thousandths:
    def wanted(container: Container) -> Thousandths:
        limits = container.resources.limits if offline else {}
        return _parse(limits | container.resources.requests)

    in_spec = _aggregate(demand, lambda container: defaults | wanted(container))
    if resize is None:
        return in_spec
    statuses = {status.name: status for status in resize.containers}

    def status(container: Container) -> Allocation:
        return statuses.get(container.name) or Allocation()

    allocated = _aggregate(demand, lambda item: defaults | status(item).allocated(wanted(item)))
    actual = _aggregate(demand, lambda item: defaults | status(item).actual(wanted(item)))
    return _largest([allocated, actual] if resize.infeasible else [in_spec, allocated, actual])


def _aggregate(demand: Demand, requests_of: Callable[[Container], Thousandths]) -> Thousandths:
    sidecars: Thousandths = {}
    # The most that is needed while one init container runs, beside the sidecars before it.
    peak: Thousandths = {}
    for container in demand.init_containers:
        stage = {name: sidecars.get(name, 0) + amount for name, amount in requests_of(container).items()}
        peak.update({name: max(peak.get(name, 0), amount) for name, amount in stage.items()})
        if container.is_sidecar:
            sidecars.update(stage)
    return _largest([peak, _sum([sidecars, *map(requests_of, demand.containers)])])


def _pod_level(
    resources: Resources | None, resize: Resize | None, of_containers: Thousandths, offline: bool
) -> Thousandths:
    if resources is None:
        return {}
    # The API server fills a missing pod-level request from the limit only if no container asks for any.
    limits = {
        name: limit for name, limit in resources.limits.items() if offline and name not in of_containers
    }
    wanted = _parse(limits | resources.requests)
    views = [wanted]
    if resize is not None:
        views = [
            *([] if resize.infeasible else views),
            resize.pod.allocated(wanted),
            resize.pod.actual(wanted),
        ]
    largest = _largest(views)
    return {
        name: largest.get(name, 0)
        for name in wanted
        if name in (CPU, MEMORY) or name.startswith("hugepages-")
    }


def _parse(quantities: Quantities) -> Thousandths:
    parsed = {}
    for name, quantity in quantities.items():
        try:
            amount = parse_quantity(quantity, 1000)
        except InputError as error:
            raise InputError(f"resource {name}: {error}") from None
        parsed[name] = amount if amount < MAX_QUANTITY else 1000 * parse_quantity(quantity)
    return parsed


def _sum(parts: Iterable[Thousandths]) -> Thousandths:
    total: Thousandths = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def _largest(parts: Sequence[Thousandths]) -> Thousandths:
    largest = dict(parts[0])
    for part in parts[1:]:
        for name, amount in part.items():
            largest[name] = max(largest.get(name, 0), amount)
    return largest


def _rounded(amounts: Thousandths) -> Map[int]:
    return Map(
        (name, min(amount if name == CPU else -(-amount // 1000), MAX_QUANTITY))
        for name, amount in amounts.items()
        if amount > 0
    )
