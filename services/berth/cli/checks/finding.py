"""What one check found."""

from berth.model.base import Frozen

OK, WARNING, FAILED = "ok", "warning", "failed"


class Finding(Frozen, frozen=True):
    check: str
    status: str
    detail: str
    fix: str = ""
