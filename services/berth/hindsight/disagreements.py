"""Gathers what a shadow has recorded."""

from typing import cast

from berth.bus.history import LATEST, open_history
from berth.bus.log import Log, OnProgress
from berth.model.rounds import SHADOW
from berth.shadow.decider import Shadow
from berth.shadow.report import Report


async def shadow_report(log: Log, since_ms: int | None, until_ms: int | None, progress: OnProgress) -> Report:
    report = Report()
    async with open_history(log, SHADOW, since_ms) as history:
        machine = history.machine()
        async for step in history:
            if step.round.now_ms > (LATEST if until_ms is None else until_ms):
                break
            machine.configure(step.setup)
            decider = cast(Shadow, machine.decider)
            judged = decider.totals.judged
            machine.fold(step)
            progress(len(step.inputs) + len(step.decisions))
            if since_ms is None or step.round.now_ms >= since_ms:
                report.judged += decider.totals.judged - judged
                report.add(step.decisions)
    return report
