"""Kinds of change that can help a rejected pod. Plain bits, because enum flags are slow."""

from typing import Final

NODES: Final = 1
ROOM_FREED: Final = 2
POD_PLACED: Final = 4
STORAGE: Final = 8
NAMESPACES: Final = 16
BUDGETS: Final = 32
VICTIMS: Final = 64
DEVICES: Final = 128
# A pod that was leaving is stuck, or its eviction has failed.
LINGERING: Final = 256
# A pod with anti-affinity has come to a node unchecked, as by another scheduler.
INTRUDER: Final = 512
ANY: Final = 1023
# It comes with NODES, unless the change is to single nodes.
ALL_NODES: Final = ANY + 1
