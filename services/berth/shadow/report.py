"""A shadow's findings over a stretch of its log."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from berth.model.records import Decision
from berth.model.shadow import LEFT_PENDING, RULE_BROKEN, Disagreement, Opening
from berth.model.times import format_time

MAX_LISTED = 10_000
_SHOWN_TO_PEOPLE = 20
_HEADINGS = {
    RULE_BROKEN: "Placed where Berth finds a rule broken",
    LEFT_PENDING: "Left pending although Berth could place them",
}


@dataclass
class _Finding:
    found: Disagreement
    ended_ms: int | None = None

    def as_json(self) -> dict[str, Any]:
        found = self.found
        return {
            "reason": found.reason,
            "pod": found.pod_key,
            "uid": found.uid,
            "scheduler": found.scheduler,
            "node": found.node,
            "rules": found.rules,
            "message": found.message,
            "since": format_time(found.since_ms),
            "ended": None if self.ended_ms is None else format_time(self.ended_ms),
        }

    def as_text(self) -> str:
        found = self.found
        start = f"  {format_time(found.since_ms)}  {found.pod_key} ({found.scheduler})"
        if found.reason == RULE_BROKEN:
            return f"{start} on {found.node}: {found.message}"
        end = "still waiting" if self.ended_ms is None else f"until {format_time(self.ended_ms)}"
        return f"{start} fits {found.node}, {end}"


@dataclass
class Report:
    judged: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    _listed: list[_Finding] = field(default_factory=list)
    _open: dict[str, _Finding] = field(default_factory=dict)

    def add(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            if isinstance(decision, Disagreement):
                self.counts[decision.reason] += 1
                if len(self._listed) < MAX_LISTED:
                    self._listed.append(_Finding(decision))
                    if decision.reason == LEFT_PENDING:
                        self._open[decision.uid] = self._listed[-1]
            elif isinstance(decision, Opening) and not decision.node and decision.uid in self._open:
                self._open.pop(decision.uid).ended_ms = decision.since_ms

    def as_json(self) -> dict[str, Any]:
        return {
            "judged": self.judged,
            "ruleBroken": self.counts[RULE_BROKEN],
            "leftPending": self.counts[LEFT_PENDING],
            "disagreements": [finding.as_json() for finding in self._listed],
        }

    def as_text(self) -> str:
        lines = [f"Placements judged: {self.judged:,}"]
        for reason, heading in _HEADINGS.items():
            shown = [finding for finding in self._listed if finding.found.reason == reason][:_SHOWN_TO_PEOPLE]
            lines += [f"{heading}: {self.counts[reason]:,}", *(finding.as_text() for finding in shown)]
            if more := self.counts[reason] - len(shown):
                lines.append(f"  and {more:,} more; see --output json")
        return "\n".join(lines)
