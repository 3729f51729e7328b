"""The budget of a search. It counts work and never seconds, so that a replay stops at the same place."""

# A step is about a microsecond of work.
SEARCH_STEPS = 400_000


class OutOfSteps(Exception):
    pass


class Steps:
    def __init__(self, budget: int = SEARCH_STEPS) -> None:
        self.left = budget

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise OutOfSteps
