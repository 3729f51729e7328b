import subprocess
import sys

SCRIPT = """
import logging
from berth.hosting.logs import configure_logging
configure_logging("json")
try:
    raise RuntimeError("the handler is closed")
except RuntimeError:
    logging.getLogger("asyncio").exception("Fatal error on SSL protocol")
    logging.getLogger("asyncio").exception("Task exception was never retrieved")
"""


def test_a_broken_connection_is_one_line_and_any_other_error_keeps_its_traceback():
    lost, other = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, text=True
    ).stderr.splitlines()
    assert "the handler is closed" in lost
    assert "Traceback" not in lost
    assert "Traceback" in other
