"""How the simulated API server says no."""


class RefusalError(Exception):
    """A command's precondition does not hold. The fields become those of its outcome."""

    def __init__(self, reason: str, message: str, node: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.node = node
