"""Structured logs on standard error: one JSON object a line, or text for people."""

import logging
import os
import sys
from typing import Any

import structlog


class _Forward(logging.Handler):
    """Gives libraries' warnings the same form as Berth's."""

    def emit(self, record: logging.LogRecord) -> None:
        log, message = structlog.get_logger(), record.getMessage()
        # The loop reports a connection that breaks while it closes. Its user sees the loss and retries.
        if record.name == "asyncio" and message.startswith("Fatal error on") and record.exc_info:
            log.warning("connection lost", cause=str(record.exc_info[1]))
        else:
            log.warning(message, logger=record.name, exc_info=record.exc_info)


def configure_logging(form: str | None = "text", level: str = "warning") -> None:
    """With no form given, a terminal gets text and anything else JSON."""
    terminal = sys.stderr.isatty()
    renderer: Any = structlog.processors.JSONRenderer()
    if form == "text" or (form is None and terminal):
        colors = terminal and not os.environ.get("NO_COLOR")
        # A plain traceback, as the richer ones print local variables, which may hold secrets.
        renderer = structlog.dev.ConsoleRenderer(
            colors=colors, exception_formatter=structlog.dev.plain_traceback
        )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.format_exc_info,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    # Libraries stay at warnings whatever the level, since their debug output shows whole requests.
    logging.basicConfig(level=logging.WARNING, handlers=[_Forward()], force=True)
