"""`berth fit`."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from berth.cli.files import files_argument, load_files, reschedule_option
from berth.cli.options import config_option, output_option

if TYPE_CHECKING:
    from berth.simulation.fitting import Verdict

_NAMES_SHOWN = 8


@click.command()
@files_argument
@config_option
@reschedule_option
@output_option
def fit(files: tuple[str, ...], config_path: str | None, reschedule: bool, output: str) -> None:
    """Show which nodes each unbound pod fits, and why the others reject it.

    Each pod is judged alone, against the cluster as the files leave it. They are read as for
    `berth simulate`.
    """
    from berth.simulation.fitting import judge_unbound

    inputs, config = load_files(files, config_path, reschedule=reschedule)
    verdicts = judge_unbound(inputs.events, config)
    for text in _as_json(verdicts) if output == "json" else _as_text(verdicts):
        click.echo(text, nl=False)


def _as_json(verdicts: Iterable["Verdict"]) -> Iterator[str]:
    """One object with a pod a line, written as it is judged, since pods times nodes can be large."""
    yield "{"
    for index, (pod, fits, rejected) in enumerate(verdicts):
        yield f"{',' if index else ''}\n{json.dumps(pod)}: {json.dumps({'fits': fits, 'rejected': rejected})}"
    yield "\n}\n"


def _as_text(verdicts: Iterable["Verdict"]) -> Iterator[str]:
    from berth.explain.wording import some_of

    pod = None
    for pod, fits, rejected in verdicts:
        total = len(fits) + len(rejected)
        yield f"{pod} fits {len(fits)} of {total} nodes{': ' if fits else ''}{some_of(fits, _NAMES_SHOWN)}\n"
        by_reason: dict[str, list[str]] = {}
        for node, reason in rejected.items():
            by_reason.setdefault(reason, []).append(node)
        for reason, nodes in sorted(by_reason.items(), key=lambda item: -len(item[1])):
            yield f"{len(nodes):>6} {reason}: {some_of(nodes, _NAMES_SHOWN)}\n"
    if pod is None:
        yield "No pod is unbound. With --reschedule, running pods are judged too.\n"
