"""The budget of a search. It counts work and never seconds, so that a replay stops at the same place."""

# A step is about a microsecond of work.
SEARCH_STEPS = 400_000
# For all the searches that one plan calls for.
PLAN_STEPS = 600_000
# A search that ran out of steps is not repeated sooner, so that one odd gang cannot slow every round.
SEARCH_PAUSE_MS = 30_000


class OutOfSteps(Exception):
    pass


class Steps:
    def __init__(self, budget: int = SEARCH_STEPS, whole: "Steps | None" = None) -> None:
        self.left = budget
        self._whole = whole

    def part(self, budget: int = SEARCH_STEPS) -> "Steps":
        """What that spends, this one loses too."""
        return Steps(min(budget, max(0, self.left)), self)

    def spend(self, steps: int) -> None:
        self.left -= steps
        whole = self._whole
        while whole is not None:
            whole.left -= steps
            whole = whole._whole
        if self.left < 0:
            raise OutOfSteps
