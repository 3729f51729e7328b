"""Logs where a service is stuck, from a thread of its own, as the event loop may be what is stuck."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog

_POLL_SECONDS = 0.5
_FRAMES = 12


@contextmanager
def logging_stalls(stalls: Callable[[], list[str]]) -> Iterator[None]:
    watched, over = threading.get_ident(), threading.Event()

    def watch() -> None:
        known = False
        while not over.wait(_POLL_SECONDS):
            found = stalls()
            if found and not known:
                frames = traceback.extract_stack(sys._current_frames()[watched], _FRAMES)
                at = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
                structlog.get_logger().error("stuck, and giving up any lead", why=found, at=at)
            known = bool(found)

    threading.Thread(target=watch, name="stalls", daemon=True).start()
    try:
        yield
    finally:
        over.set()
