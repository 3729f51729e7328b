"""What a user probably meant."""

import difflib
from collections.abc import Iterable


def near_miss(word: str, known: Iterable[str], cutoff: float = 0.7) -> str:
    """The known word that was probably meant, or nothing."""
    spelling = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(word.lower()[:100], spelling, 1, cutoff)
    return spelling[matches[0]] if matches else ""


def choices_hint(word: str, known: Iterable[str]) -> str:
    known = tuple(known)
    meant = near_miss(word, known)
    return f"did you mean {meant}?" if meant else f"choose from {', '.join(known)}"
