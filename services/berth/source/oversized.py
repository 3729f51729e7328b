"""What is published of a pod whose record would be too large. It is refused, unless it is bound already."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.bus.codec import MAX_RECORD_BYTES, encode
from berth.model.base import EMPTY
from berth.model.errors import InputError
from berth.model.events import seen_event
from berth.model.pods import Pod, PodSpec, PodTerm
from berth.model.selectors import Selector

# Room for what an event has besides its pod.
_ENVELOPE_BYTES = 4096


def shrunk(pod: Pod, cause: str) -> Pod | None:
    """None if not even its requests fit in a record."""
    return next(filter(_fits, _forms(pod, cause)), None)


def _forms(pod: Pod, cause: str) -> Iterator[Pod]:
    """Fullest first. A bound pod keeps what other pods must heed."""
    old = pod.spec
    spec = PodSpec(
        old.requests, scheduler_name=old.scheduler_name, priority=old.priority, unsupported=(cause,)
    )
    pod = replace(pod, annotations=EMPTY)
    if pod.node:
        held = replace(
            spec,
            host_ports=old.host_ports,
            claims=old.claims,
            disks=old.disks,
            resource_claims=old.resource_claims,
        )
        yield replace(pod, spec=replace(held, anti_affinity=old.anti_affinity))
        # Keeping every pod out of its domains breaks none of its terms.
        keys = dict.fromkeys(term.topology_key for term in old.anti_affinity)
        widest = tuple(PodTerm(key, Selector(), namespace_selector=Selector()) for key in keys)
        yield replace(pod, spec=replace(held, anti_affinity=widest))
        yield replace(pod, labels=EMPTY, spec=replace(spec, anti_affinity=widest))
    yield replace(pod, labels=EMPTY, spec=spec)


def _fits(pod: Pod) -> bool:
    try:
        return len(encode(seen_event(pod))) <= MAX_RECORD_BYTES - _ENVELOPE_BYTES
    except InputError:
        return False
