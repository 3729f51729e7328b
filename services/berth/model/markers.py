"""Kinds that no cluster has. In a list's markers they say something else, which any release can pass over."""

from berth.model.events import ListEnded

# Names that begin with this are Berth's own, for producers as for kinds.
RESERVED = "berth/"

RESTORE = f"{RESERVED}Restore"
"""In a ListEnded: the cluster went back, so the lists that the producer has announced are the whole truth."""
RELEASE = f"{RESERVED}Release"
"""In a ListEnded of any epoch: deciders stop waiting for the producer's lists, and drop nothing."""
UNCLAIM = f"{RESERVED}Unclaim"
"""The same, and the producer's claim is void, so that its records count whatever their epoch."""
SKIP = f"{RESERVED}Skip"
"""In a ListEnded of any producer: earlier events that only a newer Berth could read are set aside."""


def marker(kind: str, producer: str, at_ms: int = 0, epoch: int = 0) -> ListEnded:
    """The end of a list that never began holds up no decider, and drops nothing."""
    return ListEnded(at_ms=at_ms, producer=producer, epoch=epoch, kind=kind)
