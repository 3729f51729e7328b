import pytest

from berth.bus.connect import Location, open_log
from berth.bus.leader import Leader
from berth.config.settings import Config
from tests.support.toy_decider import Toy


@pytest.fixture(params=["files", pytest.param("kafka", marks=pytest.mark.real)])
def location(request, tmp_path, topic_prefix):
    if request.param == "files":
        return Location(directory=tmp_path / "log")
    return Location(kafka=request.getfixturevalue("kafka").address, prefix=topic_prefix)


@pytest.fixture
async def log(location):
    async with open_log(location, writes=True) as opened:
        yield opened


@pytest.fixture
async def lead(log):
    """Makes leaders of toy deciders on the log, recovered unless told otherwise."""
    leaders = []

    async def make(service="scheduler", config=None, recover=True, **options):
        leaders.append(Leader(log, service, config or Config(), build=Toy, **options))
        if recover:
            await leaders[-1].recover()
        return leaders[-1]

    yield make
    for leader in leaders:
        await leader.close()
