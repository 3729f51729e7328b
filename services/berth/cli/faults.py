"""`berth faults`: runs seeded workloads under seeded faults."""

import json
import re
import signal
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import click

from berth.cli.options import output_option
from berth.model.errors import InputError

if TYPE_CHECKING:
    from berth.faults.run import Result

_USUAL_STEPS = 10
_BATCH = 1000


@click.command()
@click.option("--seeds", default="0:200", show_default=True, metavar="A:B", help="From A up to B, or one.")
@click.option("--jobs", type=click.IntRange(1, 256), default=1, metavar="N", help="Processes to run them in.")
@click.option(
    "--steps",
    type=click.IntRange(1, 1000),
    default=_USUAL_STEPS,
    metavar="N",
    help=f"Changes in each workload.  [default: {_USUAL_STEPS}]",
)
@click.option("--trace", is_flag=True, help="For one seed, print all that happens on standard error.")
@output_option
def faults(seeds: str, jobs: int, steps: int, trace: bool, output: str) -> None:
    """Run random workloads under crashes, lag and stale leaders.

    A seed always gives the same run, on a virtual clock and with no cluster or broker. Exits with 1 if
    any seed breaks a promise.
    """
    from tqdm import tqdm

    chosen = _parse_seeds(seeds)
    if trace and len(chosen) > 1:
        raise InputError("--trace takes one seed, such as --seeds 7")
    injected: Counter[str] = Counter()
    work: Counter[str] = Counter()
    failures = []
    results = _run(chosen, jobs, steps, trace)
    for result in tqdm(results, total=len(chosen), unit=" seeds", delay=1, leave=False, disable=None):
        injected += result.faults
        work += result.work
        if result.failure is not None:
            check, at_ms, message = result.failure
            longer = "" if steps == _USUAL_STEPS else f" --steps {steps}"
            repeat = f"berth faults --seeds {result.seed}{longer} --trace"
            failures.append(
                {
                    "seed": result.seed,
                    "check": check,
                    "at": at_ms / 1000,
                    "message": message,
                    "repeat": repeat,
                }
            )
            if output == "text":
                tqdm.write(
                    f"seed {result.seed}: {check} at {at_ms / 1000:g} s: {message}\n  repeat: {repeat}"
                )
    if output == "json":
        counts = {"faults": dict(sorted(injected.items())), "work": dict(sorted(work.items()))}
        click.echo(json.dumps({"seeds": len(chosen), **counts, "failures": failures}))
    else:
        click.echo(_table("Faults injected", injected) + _table("Work checked", work), nl=False)
        click.echo(f"{len(chosen):,} seed(s), {injected.total():,} faults, {len(failures):,} failed")
    if failures:
        raise click.exceptions.Exit(1)


def _parse_seeds(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})(?::([0-9]{1,18}))?", text)
    if match is None:
        raise InputError(f"--seeds is {text[:40]!r}; write a range such as 0:1000, or one seed")
    seeds = range(int(match[1]), int(match[2] or int(match[1]) + 1))
    if not seeds:
        raise InputError(f"--seeds {text} is empty: A:B runs from A up to B, and leaves B out")
    return seeds


def _run(seeds: range, jobs: int, steps: int, trace: bool) -> Iterator["Result"]:
    import multiprocessing

    from berth.faults.run import run_seed

    run = partial(run_seed, steps=steps, trace=_print_trace if trace else None)
    if min(jobs, len(seeds)) == 1:
        yield from map(run, seeds)
        return
    # On Ctrl-C only the parent reacts, and leaving the block ends the workers.
    with multiprocessing.get_context("spawn").Pool(
        jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)
    ) as pool:
        for start in range(0, len(seeds), _BATCH):
            yield from pool.imap(run, seeds[start : start + _BATCH])


def _print_trace(at_ms: int, what: object) -> None:
    from berth.faults.trace import describe

    click.echo(f"{at_ms / 1000:9.3f} {describe(what)}", err=True)


def _table(title: str, counts: Counter[str]) -> str:
    return f"{title}\n" + "".join(f"  {name:<30}{count:>11,}\n" for name, count in sorted(counts.items()))
