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
ASK = f"{RESERVED}Ask"
"""In a ListEnded: the sink asks the source to check that the cluster has not gone back."""
VOUCH = f"{RESERVED}Vouch"
"""In a ListEnded: the source has checked since it was asked, and has published what it found."""

# Deciders set aside the events of a producer whose name is reserved.
_CHECK_PRODUCER = "restore-check"
_SIGN_BITS = 24
_VOUCHING_SIGN = 0xBE2701


def marker(kind: str, producer: str, at_ms: int = 0, epoch: int = 0) -> ListEnded:
    """The end of a list that never began holds up no decider, and drops nothing."""
    return ListEnded(at_ms=at_ms, producer=producer, epoch=epoch, kind=kind)


def question() -> ListEnded:
    return marker(ASK, _CHECK_PRODUCER)


def answer(question_offset: int) -> ListEnded:
    """Only the sink that asked reads it, and at once, so the offset need not outlast an export."""
    return marker(VOUCH, _CHECK_PRODUCER, epoch=question_offset)


def vouching_epoch(number: int) -> int:
    """An epoch that says, in each of a source's records, that it answers questions. `number` has 39 bits."""
    return number << _SIGN_BITS | _VOUCHING_SIGN


def vouches(epoch: int) -> bool:
    return epoch % (1 << _SIGN_BITS) == _VOUCHING_SIGN
