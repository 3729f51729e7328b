"""An explanation as text for a terminal."""

from collections.abc import Callable, Iterator

from berth.explain.answers import Blocker, Choice, Diagnosis, Eviction, Explanation, GangStatus, JobStanding
from berth.explain.jobs import NEVER_FITS
from berth.explain.wording import (
    amounts_of,
    counted,
    duration,
    joined,
    printable,
    quantity,
    sentence,
    some_of,
    table,
)
from berth.model.quantities import MEMORY

Section = tuple[str, list[str]]


def sections(answer: Explanation, clock: Callable[[float], str]) -> Iterator[Section]:
    """Headings with their lines. `clock` spells a time that is given in seconds from the log's start."""
    for heading, lines in _sections(answer, clock):
        if lines:
            yield printable(heading), [printable(line) for line in lines]


def _sections(answer: Explanation, clock: Callable[[float], str]) -> Iterator[Section]:
    facts = (
        f"UID {answer.uid}, priority {answer.priority}, requests {amounts_of(answer.requests) or 'nothing'}"
    )
    queue = f", queue {answer.queue}" if answer.queue else ""
    yield (
        f"{answer.pod}: {answer.status} (as of {clock(answer.at)})",
        [answer.summary, *answer.notes, facts + queue],
    )
    if answer.job:
        yield _job(answer.job, clock)
    if answer.hold:
        yield f"Leaving {answer.hold.node} to make room", answer.hold.waits_for
    if answer.gang:
        yield _gang(answer.gang)
    if answer.diagnosis:
        yield from _diagnosis(answer.diagnosis, answer)
    yield "Autoscaler", [answer.autoscaler] if answer.autoscaler else []
    if answer.eviction:
        yield _eviction(answer.eviction, answer.uid)
    if answer.choice:
        yield _choice(answer.choice)
    yield "History", table([[clock(line.at), line.type, line.message] for line in answer.history], right=[0])
    yield (
        "Earlier pods of this name (ask by UID)",
        table([[clock(other.at), other.uid] for other in answer.namesakes], right=[0]),
    )


def _job(standing: JobStanding, clock: Callable[[float], str]) -> Section:
    job, reservation = standing.job, standing.job.reservation
    start = "unknown" if job.expected_start is None else clock(job.expected_start)
    lines = [f"Expected start: {start}."]
    nodes = some_of(reservation.nodes) if reservation else ""
    if reservation and reservation.start is not None:
        lines.append(f"It has a reservation on {nodes}, from {clock(reservation.start)} at the latest.")
    elif reservation and reservation.lapses is not None:
        lines.append(f"Room that comes free on {nodes} is kept for it until {clock(reservation.lapses)}.")
    for opening, names, count in (
        ("It waits behind", standing.behind, standing.behind_count),
        ("It waits for the end of", standing.waits_for, standing.waits_for_count),
    ):
        if names:
            lines.append(
                f"{opening} {joined(names + [f'{count - len(names):,} more'] * (count > len(names)))}."
            )
    place = f"number {job.position} in {f'queue {job.queue}' if job.queue else 'line'}"
    out = "not in line, as it can never fit" if job.reason == NEVER_FITS else "not yet in line"
    return f"Job {job.job}: {place if job.position else out}", lines


def _diagnosis(diagnosis: Diagnosis, answer: Explanation) -> Iterator[Section]:
    whose = "" if diagnosis.pod == answer.pod else f" for the placeholder {diagnosis.pod}"
    opening = [] if diagnosis.message == answer.summary else [diagnosis.message]
    yield f"Nodes{whose}", [*opening, *_blockers(diagnosis.blockers)]
    yield "Nearest nodes", [near.message for near in diagnosis.nearest]
    yield "What would help (any one, smallest first)", [remedy.message for remedy in diagnosis.remedies]


def _blockers(blockers: list[Blocker]) -> list[str]:
    return table([[f"{item.count:,}", item.reason, some_of(item.nodes)] for item in blockers], right=[0])


def _choice(choice: Choice) -> Section:
    candidates = [*([choice.chosen] if choice.chosen else []), *choice.runners_up]
    names = list(candidates[0].scores) if candidates else []
    rows = [
        [
            item.node,
            f"{item.total:.1f}",
            *(f"{item.scores[name]:.1f}" for name in names),
            "chosen" if item is choice.chosen else "runner-up",
        ]
        for item in candidates
    ]
    lines = [sentence(choice.message)]
    if rows:
        lines += table([["NODE", "SCORE", *names, ""], *rows], right=range(1, len(names) + 2))
    if choice.blockers:
        lines += [f"{counted(choice.nodes - choice.fits, 'node')} did not fit:", *_blockers(choice.blockers)]
    return f"Why {choice.node}", lines


def _eviction(eviction: Eviction, uid: str) -> Section:
    def amount(value: int | None) -> str:
        if value is None:
            return "unknown"
        return (
            quantity(MEMORY, value)
            if "inodes" not in eviction.signal and "pid" not in eviction.signal
            else str(value)
        )

    rows = [
        [
            str(place),
            pod.pod,
            str(pod.priority),
            amount(pod.request),
            amount(pod.usage),
            pod.spared or ("<- this pod" if pod.uid == uid else ""),
        ]
        for place, pod in enumerate(eviction.ranking, 1)
    ]
    header = ["#", "POD", "PRIORITY", "REQUEST", "USAGE", ""]
    lines = table([header, *rows], right=[0, 2, 3, 4]) if rows else []
    if eviction.advice_only:
        return "It would be evicted, but eviction.mode is advise", [eviction.message, *lines]
    return f"Ranking on {eviction.node} for {eviction.signal}, first victim first", lines


def _gang(gang: GangStatus) -> Section:
    header = ["GROUP", "MIN", "RESERVED", "UNPLACED", "RUNNING", "WAITING"]
    rows = [
        [g.name, *map(str, (g.min_member, g.reserved, g.unplaced, g.running, g.waiting))] for g in gang.groups
    ]
    lines = [gang.message] if gang.message else []
    if gang.timeout_in is not None:
        lines.append(f"Its placeholders time out in {duration(gang.timeout_in * 1000)}.")
    if rows:
        lines += table([header, *rows], right=range(1, len(header)))
    return f"Gang {gang.application}: {gang.phase}, {gang.style}", lines
