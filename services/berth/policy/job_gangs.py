"""Makes a plain Job a gang of as many pods as it runs at once. The webhook and files both ask here."""

from collections.abc import Mapping

from berth.model import keys


def gang_annotations(
    of_job: Mapping[str, str], of_template: Mapping[str, str], parallelism: int, completions: int | None
) -> dict[str, str]:
    """What its pod template lacks. berth/gang may be on the Job or on the template, and the template wins."""
    stated = {**of_job, **of_template}
    if not stated.get(keys.GANG):
        return {}
    size = max(1, parallelism if completions is None else min(parallelism, completions))
    copied = {key: stated[key] for key in (keys.GANG, keys.GANG_SIZE, keys.DISRUPTION) if key in stated}
    return {
        key: value for key, value in ({keys.GANG_SIZE: str(size)} | copied).items() if key not in of_template
    }
