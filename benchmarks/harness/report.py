"""Saved runs as Markdown tables and one chart."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from statistics import median

from benchmarks.harness.deployment import SPINE
from benchmarks.harness.measure import (
    BERTH,
    COURIERS,
    FLOOR,
    LEAN,
    LOGGED,
    PEER,
    SIDES,
    STEADY_PODS_PER_SECOND,
    WATCHED,
    Figures,
)

LATENCY = "latency"
TITLES = {
    "plain": "Plain pods",
    "anti-affinity": "Hostname anti-affinity",
    "spread": "Zone spread",
    "trace": "Alibaba's trace",
    "preemption": "Preemption",
    "gangs": "Whole gangs",
    "blocked": "Behind pods that fit nowhere",
    "claim-templates": "Claims from a template",
    "named-claims": "Named claims",
}
_NAMES = {
    BERTH: "Berth",
    PEER: "kube-scheduler",
    FLOOR: "Floor (blind binds)",
    LEAN: "The same with Berth's client",
    WATCHED: "And a watch of whole pods",
    LOGGED: "And their records through Kafka",
}
_OWN = {BERTH: SPINE, PEER: (PEER,)}
_COLOURS = {BERTH: "#0b6bcb", PEER: "#e08a00", FLOOR: "#b4bac2"}
_NONE = "-"
_RATE = "pods_per_second"

Sides = dict[str, list[Figures]]


def _by_workload(runs: list[Figures]) -> dict[str, Sides]:
    """A run with wrong placements is no result."""
    valid = [run for run in runs if not run["problems"]]
    return {
        name: {
            side: [run for run in valid if (run["workload"], run["side"]) == (name, side)] for side in _NAMES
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


def _share(runs: list[Figures], floor: list[Figures]) -> str:
    return f"{median(_values(runs, _RATE)) / median(_values(floor, _RATE)):.0%}" if runs and floor else _NONE


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(header), *map(list, rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _own_and_kafka(
    side: str, runs: list[Figures], measure: Callable[[Figures, str], float], digits: int
) -> str:
    if not runs:
        return _NONE
    own = median(sum(measure(run, process) for process in _OWN[side]) for run in runs)
    kafka = f" + {median(measure(run, 'kafka') for run in runs):,.{digits}f}" if side == BERTH else ""
    return f"{own:,.{digits}f}{kafka}"


def _speed_row(name: str, sides: Sides) -> dict[str, str]:
    berth, peer, floor = (sides[side] for side in SIDES)
    slowest = sorted(berth, key=itemgetter(_RATE))[:1]
    return {
        "Workload": TITLES[name],
        **{f"{_NAMES[side]}, pods/s": _with_range(_values(sides[side], _RATE)) for side in SIDES},
        "Share of the floor": _share(berth, floor),
        "Ratio": _ratio(berth, peer, _RATE),
        "In Berth's slowest run": _ratio(slowest, peer, _RATE),
        "Start to last bind": _ratio(peer, berth, "to_last_bind"),
        "Start to last write": _ratio(peer, berth, "to_last_write"),
    }


def _gang_row(side: str, runs: list[Figures]) -> dict[str, str]:
    keys = {"Gangs/s": "gangs_per_second", "Started whole": "gangs_started", "Bound in part": "gangs_in_part"}
    return {"Side": _NAMES[side]} | {title: _with_range(_values(runs, key)) for title, key in keys.items()}


def _cost_row(name: str, sides: Sides) -> dict[str, str]:
    def both(cell: Callable[[str, list[Figures]], str]) -> str:
        return " / ".join(cell(side, sides[side]) if sides[side] else _NONE for side in _OWN)

    def count(key: str) -> str:
        return both(lambda _, runs: f"{median(_values(runs, key)):,.0f}")

    def cpu(run: Figures, process: str) -> float:
        return float(1000 * run["cpu_seconds"][process] / run["bound"])

    return {
        "Berth + Kafka / kube-scheduler": TITLES[name],
        "Runs": both(lambda _, runs: str(len(runs))),
        "Bound": count("bound"),
        "Evicted": count("evicted"),
        "Conditions": count("status_writes"),
        "Events": count("event_writes"),
        "CPU a pod, ms": both(lambda side, runs: _own_and_kafka(side, runs, cpu, 2)),
        "Peak MiB": both(lambda side, runs: _own_and_kafka(side, runs, lambda run, p: run["peak_mib"][p], 0)),
    }


def _budget_row(side: str, sides: Sides) -> dict[str, str]:
    runs = sides[side]

    def spent(process: str) -> str:
        used = [1000 * run["cpu_seconds_while_binding"].get(process, 0) / run["bound"] for run in runs]
        return f"{median(used):.2f}" if any(used) else _NONE

    processes = ("kube-apiserver", "etcd", *SPINE, "kafka", "harness")
    return {
        "Plain pods, with CPU in ms from first to last bind": _NAMES[side],
        "Pods/s": _with_range(_values(runs, _RATE)),
        "Share of the floor": _share(runs, sides[FLOOR]),
    } | {name: spent(name) for name in processes}


def _latency_row(side: str, sides: Sides) -> dict[str, str]:
    runs = sides[side]
    return {
        f"At {STEADY_PODS_PER_SECOND} pods/s": _NAMES[side],
        "Median, ms": _with_range(_values(runs, "p50_ms"), 1),
        "Against kube-scheduler": _ratio(runs, sides[PEER], "p50_ms"),
        "p99, ms": _with_range(_values(runs, "p99_ms")),
        "Idle, % of a core (+ Kafka)": _own_and_kafka(side, runs, lambda run, p: run["idle_percent"][p], 1),
    }


def markdown(runs: list[Figures]) -> str:
    workloads = _by_workload(runs)
    steady, plain = workloads.pop(LATENCY, {}), workloads.get("plain", {})
    tables = [
        [_speed_row(name, sides) for name, sides in workloads.items()],
        [_gang_row(side, of) for side, of in workloads.get("gangs", {}).items() if of and side in _OWN],
        [_cost_row(name, sides) for name, sides in workloads.items()],
        [_budget_row(side, plain) for side in (FLOOR, *COURIERS, BERTH) if plain.get(side)],
        [_latency_row(side, steady) for side in _OWN if steady.get(side)],
    ]
    parts = ["Medians, with ranges in brackets. A ratio of rates above 1 means that Berth is faster."]
    parts += [table(rows[0], (row.values() for row in rows)) for rows in tables if rows]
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
    shapes = ['<text x="12" y="24" font-weight="bold">Pods bound per second</text>']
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
