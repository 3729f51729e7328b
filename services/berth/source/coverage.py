"""Which optional kinds the source can follow, and when that changes."""

import asyncio

import structlog

from berth.config.settings import Config
from berth.kube.availability import Availability, availabilities
from berth.kube.client import Client
from berth.kube.decode.kinds import Kind
from berth.kube.watched import is_required, watched_kinds

SURVEY_SECONDS = 10
# An API server that has just started refuses everybody until it has read the roles.
SECOND_LOOK_SECONDS = 2

log = structlog.get_logger()


class Coverage:
    """A required kind always counts as readable: its watch tries for ever, and deciders wait for it."""

    def __init__(self, client: Client, config: Config) -> None:
        self.kinds = {kind: Availability(kind.versions[0]) for kind in watched_kinds(config)}
        self._client = client
        self._optional = [kind for kind in self.kinds if not is_required(kind, config)]
        self._refused: set[str] = set()

    @property
    def forbidden(self) -> list[Kind]:
        return [kind for kind, found in self.kinds.items() if found.forbidden]

    def refused(self, name: str) -> None:
        self._refused.add(name)

    async def survey(self) -> None:
        self._adopt(await self._changes(self._optional))

    async def until_changed(self) -> None:
        while True:
            await asyncio.sleep(SURVEY_SECONDS)
            refused, self._refused = self._refused, set()
            doubtful = [
                kind for kind in self._optional if kind.name in refused or not self.kinds[kind].readable
            ]
            if first := await self._changes(doubtful):
                await asyncio.sleep(SECOND_LOOK_SECONDS)
                if await self._changes(list(first)) == first:
                    self._adopt(first)
                    return

    async def _changes(self, kinds: list[Kind]) -> dict[Kind, Availability]:
        answers = await availabilities(self._client, kinds)
        return {kind: found for kind, found in answers.items() if found != self.kinds[kind]}

    def _adopt(self, changes: dict[Kind, Availability]) -> None:
        self.kinds |= changes
        for kind, found in changes.items():
            if found.forbidden:
                log.warning("kind is forbidden", kind=kind.name, so=kind.if_forbidden)
            elif found.version:
                log.info("kind is followed", kind=kind.name, version=found.version)
            else:
                log.info("kind is not served, so it has no objects", kind=kind.name)
