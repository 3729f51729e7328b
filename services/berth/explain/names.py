"""The names by which people ask about a pod, and the pods that a decision is about."""

from collections.abc import Collection

from berth.model.commands import DeletePlaceholder, Evict
from berth.model.pods import Pod
from berth.model.records import Decision
from berth.model.scaling import ScaleVerdict
from berth.policy.applications import application_id
from berth.policy.membership import group_of


def matches(pod: Pod, query: str) -> bool:
    return query in (pod.uid, pod.name, pod.key)


def job_names(pod: Pod) -> tuple[str, ...]:
    """Those of its application, its gang and its owner."""
    group = group_of(pod)
    return (
        application_id(pod),
        *((group.name, group.application) if group else ()),
        *((pod.owner.name,) if pod.owner else ()),
    )


def is_among(query: str, namespace: str, names: Collection[str]) -> bool:
    """The query may leave out the namespace."""
    return query in names or query.removeprefix(f"{namespace}/") in names


def belongs_to(pod: Pod, query: str) -> bool:
    return is_among(query, pod.namespace, job_names(pod))


def uids_concerned(decision: Decision) -> tuple[str, ...]:
    if isinstance(decision, ScaleVerdict):
        return decision.uids
    if isinstance(decision, Evict):
        return decision.uid, decision.preemptor_uid
    if isinstance(decision, DeletePlaceholder):
        return decision.uid, decision.member_uid
    return (getattr(decision, "uid", ""),)
