"""How a command fails."""


class RefusalError(Exception):
    """Ends a command, from any depth. The reason, message and node become those of its outcome."""

    def __init__(self, reason: str, message: str, node: str = "", *, proven: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.node = node
        # Whether the cluster's state rules out that an unanswered attempt still lands.
        self.proven = proven
