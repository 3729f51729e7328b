"""Hands a ScaleGroup to its provider."""

from collections.abc import Awaitable, Callable

from berth.kube import cluster_api
from berth.model.commands import ScaleGroup
from berth.model.events import OUT_OF_SCOPE
from berth.model.scaling import LOCAL
from berth.policy.refusal import RefusalError
from berth.sink.attempt import Attempt
from berth.sink.providers.local import scale_local
from berth.sink.providers.machine_deployments import scale_machine_deployment

Provider = Callable[[ScaleGroup, Attempt], Awaitable[None]]
PROVIDERS: dict[str, Provider] = {LOCAL: scale_local, cluster_api.PROVIDER: scale_machine_deployment}


async def scale_group(command: ScaleGroup, attempt: Attempt) -> None:
    provider = PROVIDERS.get(command.provider)
    if provider is None:
        raise RefusalError(OUT_OF_SCOPE, f"there is no provider {command.provider}", proven=True)
    await provider(command, attempt)
