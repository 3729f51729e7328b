from typing import get_args

import pytest

from berth.config.settings import Config
from berth.model.state import WorldRecord
from berth.scheduler.decider import Scheduler
from tests.support.records import filled


@pytest.mark.parametrize("kind", get_args(WorldRecord), ids=lambda kind: kind.__name__)
def test_every_kind_of_shared_state_is_restored_and_written_again(kind):
    scheduler = Scheduler(Config())
    scheduler.restore(filled(kind))
    assert [record for record in scheduler.snapshot() if isinstance(record, kind)] == [filled(kind)]
