"""`berth admit`: the webhook's answer, with no server."""

import json

import click

from berth.cli.options import config_option, output_option


@click.command()
@click.argument("file")
@config_option
@output_option
def admit(file: str, config_path: str | None, output: str) -> None:
    """Print the webhook's answer to an AdmissionReview.

    FILE ("-" for standard input) may also hold a BerthConfig, and the Namespace and PriorityClass
    objects whose annotations the webhook would read. The patch is spelt out on standard error.
    """
    from berth.admission.offline import read_case
    from berth.admission.review import answer, judge
    from berth.cli.configuration import configured

    case = read_case(file)
    config = configured(config_path, case.configs)
    for review in case.reviews:
        verdict = judge(review.request, config, case.surroundings(review.request))
        click.echo(json.dumps(answer(review, verdict), indent=None if output == "json" else 2))
        if output != "json":
            for operation in verdict.patch:
                click.echo(
                    f"{operation['op']} {operation['path']} {json.dumps(operation['value'])}", err=True
                )
