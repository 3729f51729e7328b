"""What a plugin imports. These names are public; docs/plugins.md has their contracts."""

from berth.model.pods import Pod
from berth.placement import changes
from berth.placement.cluster import Cluster
from berth.placement.columns import Mask, Numbers
from berth.placement.plugins import QueueOrder
from berth.placement.rules.base import Rejection
from berth.placement.rules.base import Rule as Filter
from berth.placement.scores.preferences import Preference as Score
from berth.placement.scores.resources import FULL

__all__ = [
    "FULL",
    "Cluster",
    "Filter",
    "Mask",
    "Numbers",
    "Pod",
    "QueueOrder",
    "Rejection",
    "Score",
    "changes",
]
