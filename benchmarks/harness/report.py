"""Saved runs as Markdown tables and one chart."""

from collections.abc import Callable, Iterable
from statistics import median

from benchmarks.harness.deployment import SPINE
from benchmarks.harness.measure import BERTH, FLOOR, PEER, SIDES, STEADY_PODS_PER_SECOND, Figures

LATENCY = "latency"
TITLES = {
    "plain": "Plain pods",
    "anti-affinity": "Hostname anti-affinity",
    "spread": "Zone spread",
    "trace": "Alibaba's trace",
    "preemption": "Preemption",
    "blocked": "Behind pods that fit nowhere",
    "claim-templates": "Claims from a template",
    "named-claims": "Named claims",
}
_NAMES = {BERTH: "Berth", PEER: "kube-scheduler", FLOOR: "Floor (blind binds)"}
_OWN = {BERTH: SPINE, PEER: (PEER,)}
_COLOURS = {BERTH: "#0b6bcb", PEER: "#e08a00", FLOOR: "#b4bac2"}
_NONE = "-"

Sides = dict[str, list[Figures]]


def _by_workload(runs: list[Figures]) -> dict[str, Sides]:
    """A run with wrong placements is no result."""
    valid = [run for run in runs if not run["problems"]]
    return {
        name: {
            side: [run for run in valid if (run["workload"], run["side"]) == (name, side)] for side in SIDES
        }
        for name in (*TITLES, LATENCY)
        if any(run["workload"] == name for run in valid)
    }


def _values(runs: list[Figures], key: str) -> list[float]:
    return [run[key] for run in runs]


def _with_range(values: list[float], digits: int = 0) -> str:
    if not values:
        return _NONE
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle} ({low}\N{EN DASH}{high})" if len(values) > 1 else middle


def _ratio(above: list[Figures], below: list[Figures], key: str) -> str:
    if not (above and below):
        return _NONE
    return f"{median(_values(above, key)) / median(_values(below, key)):.2f}\N{MULTIPLICATION SIGN}"


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(header), *map(list, rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _speed_row(name: str, sides: Sides) -> list[str]:
    berth, peer = sides[BERTH], sides[PEER]
    return [
        TITLES[name],
        *(_with_range(_values(sides[side], "pods_per_second")) for side in SIDES),
        _ratio(berth, peer, "pods_per_second"),
        _ratio(peer, berth, "to_last_bind"),
        _ratio(peer, berth, "to_last_write"),
    ]


def _cost_row(name: str, side: str, runs: list[Figures]) -> list[str]:
    def own_and_kafka(measure: Callable[[Figures, str], float], digits: int) -> str:
        own = median(sum(measure(run, process) for process in _OWN[side]) for run in runs)
        kafka = f" + {median(measure(run, 'kafka') for run in runs):,.{digits}f}" if side == BERTH else ""
        return f"{own:,.{digits}f}{kafka}"

    return [
        TITLES[name],
        _NAMES[side],
        str(len(runs)),
        *(
            f"{median(_values(runs, key)):,.0f}"
            for key in ("bound", "evicted", "status_writes", "event_writes")
        ),
        *(_with_range(_values(runs, key), 1) for key in ("to_last_bind", "to_last_write")),
        own_and_kafka(lambda run, process: 1000 * run["cpu_seconds"][process] / run["bound"], 2),
        own_and_kafka(lambda run, process: run["peak_mib"][process], 0),
    ]


def _latency_row(side: str, runs: list[Figures]) -> list[str]:
    idle = [sum(run["idle_percent"][process] for process in _OWN[side]) for run in runs]
    kafka = f" + {median(run['idle_percent']['kafka'] for run in runs):.1f}" if side == BERTH else ""
    waits = (_with_range(_values(runs, key)) for key in ("p50_ms", "p99_ms"))
    return [_NAMES[side], *waits, _with_range(idle, 1) + kafka]


def markdown(runs: list[Figures]) -> str:
    workloads = _by_workload(runs)
    steady = workloads.pop(LATENCY, None)
    speed = ("Workload", "Berth, pods/s", "kube-scheduler", "Floor")
    speed += ("Ratio: first to last bind", "Start to last bind", "Start to last write")
    cost = (
        "Workload",
        "Side",
        "Runs",
        "Bound",
        "Evicted",
        "Status writes",
        "Event writes",
        "Start to last bind, s",
    )
    cost += ("To last write, s", "CPU a pod, ms (+ Kafka)", "Peak memory, MiB (+ Kafka)")
    parts = [
        "Medians, with ranges in brackets. A ratio above 1 means that Berth is faster.",
        table(speed, (_speed_row(name, sides) for name, sides in workloads.items())),
        table(
            cost,
            (
                _cost_row(n, side, sides[side])
                for n, sides in workloads.items()
                for side in _OWN
                if sides[side]
            ),
        ),
    ]
    if steady:
        header = (
            f"At {STEADY_PODS_PER_SECOND} pods/s",
            "Median, ms",
            "p99, ms",
            "Idle, % of a core (+ Kafka)",
        )
        parts.append(table(header, (_latency_row(side, steady[side]) for side in _OWN if steady[side])))
    parts += [
        f"Left out as invalid: {run['workload']}, {run['side']}, run {run['run']}: {run['problems'][0]}"
        for run in runs
        if run["problems"]
    ]
    parts += [
        f"Scale {scale:g} on {machine}."
        for scale, machine in sorted({(r["scale"], r["machine"]) for r in runs})
    ]
    return "\n\n".join(parts) + "\n"


def chart(runs: list[Figures]) -> str:
    """A bar for each median, with a line across its range."""
    workloads = {name: sides for name, sides in _by_workload(runs).items() if name != LATENCY}
    rates = [run["pods_per_second"] for sides in workloads.values() for side in SIDES for run in sides[side]]
    left, unit, y = 210, 500 / max(rates, default=1), 62
    shapes = ['<text x="12" y="24" font-weight="bold">Pods bound per second, first bind to last</text>']
    for index, side in enumerate(SIDES):
        x = left + 140 * index
        shapes.append(f'<rect x="{x}" y="36" width="12" height="12" fill="{_COLOURS[side]}"/>')
        shapes.append(f'<text x="{x + 18}" y="47">{_NAMES[side]}</text>')
    for name, sides in workloads.items():
        shapes.append(f'<text x="{left - 10}" y="{y + 30}" text-anchor="end">{TITLES[name]}</text>')
        for side in SIDES:
            if values := _values(sides[side], "pods_per_second"):
                middle, low, high = (pick(values) * unit for pick in (median, min, max))
                shapes.append(
                    f'<rect x="{left}" y="{y}" width="{middle:.1f}" height="15" fill="{_COLOURS[side]}"/>'
                )
                shapes.append(f'<path d="M{left + low:.1f} {y + 7.5}H{left + high:.1f}" stroke="#1f2328"/>')
                shapes.append(f'<text x="{left + high + 6:.1f}" y="{y + 12}">{median(values):,.0f}</text>')
            y += 17
        y += 14
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{y}" viewBox="0 0 780 {y}"'
    opening += ' font-family="sans-serif" font-size="13" fill="#1f2328">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
