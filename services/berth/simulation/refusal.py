"""The released address of the error by which the simulated cluster refuses a command."""

from berth.policy.refusal import RefusalError

__all__ = ["RefusalError"]
