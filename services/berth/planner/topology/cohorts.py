"""Pods that must, or would like to, share a domain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum


class Mode(Enum):
    REQUIRED = "in one domain of the level"
    IF_POSSIBLE = "the same if one holds them, and otherwise as their inner cohorts say"
    PREFERRED = "in as few domains as can be"
    UNCONSTRAINED = "on the fullest nodes"


@dataclass(frozen=True, eq=False)
class Cohort:
    """The pod sets that name this object are its members. Cohorts nest: a gang, a role of it, a slice."""

    mode: Mode
    # Node labels, widest first, and the one that the mode speaks of.
    levels: tuple[str, ...] = ()
    level: str = ""
    # The node of each member that has one already, and is no part of the job.
    anchors: tuple[str, ...] = ()
    # How many more members are to be expected after the job's own.
    to_come: int = 0
    # For a slice, the size of a full one.
    slice_size: int = 0
    # By UID, the order in which the job's pods are laid along the network.
    order: Mapping[str, int] = field(default_factory=dict)
    # Why the request cannot be honoured, so that its pods go nowhere.
    problem: str = ""
