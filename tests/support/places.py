"""Where the command and the checkout are."""

import sys
from pathlib import Path

BERTH = (sys.executable, "-m", "berth")
REPOSITORY = Path(__file__).parents[2]
