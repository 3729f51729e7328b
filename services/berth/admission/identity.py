"""The user info annotation, which queue ACLs trust: who gets stamped, and who may write it."""

from berth.admission.request import PodView, Request
from berth.config.settings import Admission
from berth.config.values import matches_any
from berth.model.keys import USER_INFO
from berth.policy.users import parse_user_info, user_info_text


def denial(request: Request, pod: PodView, old: PodView | None, settings: Admission) -> str:
    """Why the request must be refused, or nothing."""
    written = pod.annotations.get(USER_INFO)
    if settings.bypass_auth or (old is not None and written == old.annotations.get(USER_INFO)):
        return ""
    if old is not None and request.object_kind == "Pod":
        return f"the annotation {USER_INFO} of a pod cannot be changed"
    # A second call about the same request finds the stamp that the first one left.
    if written is None or written == _own_stamp(request):
        return ""
    if not _is_trusted(request, settings):
        return (
            f"user {request.user_info.username} may not set the annotation {USER_INFO}; "
            "remove it, or add the user to admission.externalUsers"
        )
    if parse_user_info(written) is None:
        return f'the annotation {USER_INFO} must be JSON such as {{"user": "ann", "groups": ["dev"]}}'
    return ""


def stamp(request: Request, pod: PodView, old: PodView | None, settings: Admission) -> dict[str, str]:
    """The annotation to add, if any."""
    if settings.bypass_auth or USER_INFO in pod.annotations:
        return {}
    if old is not None:
        # A new stamp would roll the workload's pods, and a Job's template cannot change at all.
        return {key: value for key, value in old.annotations.items() if key == USER_INFO}
    if request.object_kind == "ReplicaSet" and matches_any(settings.system_users, request.user_info.username):
        # A Deployment that does not find its own template in a ReplicaSet makes another, for ever.
        return {}
    return {USER_INFO: _own_stamp(request)}


def _own_stamp(request: Request) -> str:
    return user_info_text(request.user_info.username, request.user_info.groups or ())


def _is_trusted(request: Request, settings: Admission) -> bool:
    user = request.user_info
    return (
        (settings.trust_controllers and matches_any(settings.system_users, user.username))
        or matches_any(settings.external_users, user.username)
        or any(matches_any(settings.external_groups, group) for group in user.groups or ())
    )
