"""Two worlds' figures side by side, as text."""

from collections.abc import Callable, Iterator

from berth.explain.measures import Figures, Waits
from berth.explain.wording import duration, table
from berth.model.quantities import in_usual_order

_NOBODY = Waits(0, 0, 0, 0, 0, 0, 0)


def side_by_side(before: Figures, after: Figures) -> list[str]:
    return table([["", "RECORDED", "WHAT IF", "CHANGE"], *_rows(before, after)], right=(1, 2, 3))


def _rows(before: Figures, after: Figures) -> Iterator[list[str]]:
    yield from _waits("All pods", before.waits, after.waits)
    for queue in sorted({*before.queues, *after.queues}):
        yield from _waits(
            f"Queue {queue}", before.queues.get(queue, _NOBODY), after.queues.get(queue, _NOBODY)
        )
    yield ["Utilisation", "", "", ""]
    for name in in_usual_order({**before.utilisation, **after.utilisation}):
        yield _row(
            f"  {name}", before.utilisation.get(name, 0), after.utilisation.get(name, 0), "{:.1%}".format
        )
    yield _row("Evictions", sum(before.evictions.values()), sum(after.evictions.values()))
    for reason in sorted({*before.evictions, *after.evictions}):
        yield _row(f"  {reason}", before.evictions.get(reason, 0), after.evictions.get(reason, 0))
    yield _row("Pods failed", before.failed, after.failed)
    yield _row("Node-hours", before.node_hours, after.node_hours, "{:,.3f}".format)
    yield _row("Nodes at the end", before.nodes, after.nodes)


def _waits(title: str, before: Waits, after: Waits) -> Iterator[list[str]]:
    yield _row(title, before.pods, after.pods)
    yield _row("  bound", before.bound, after.bound)
    yield _row("  pending at the end", before.pending, after.pending)
    for field, label in (
        ("mean", "mean wait"),
        ("p50", "median wait"),
        ("p95", "p95 wait"),
        ("max", "longest wait"),
    ):
        yield _row(f"  {label}", getattr(before, field), getattr(after, field), lambda s: duration(1000 * s))


def _row(label: str, before: float, after: float, spell: Callable[[float], str] = "{:,}".format) -> list[str]:
    change = "" if before == after else f"{'+' if after > before else '-'}{spell(abs(after - before))}"
    return [label, spell(before), spell(after), change]
