"""Who submitted a pod, as the admission webhook stamped it."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from berth.config.placement_rules import User
from berth.model import keys
from berth.model.pods import Pod

_NOBODY = User("nobody", ("nobody",))


class _UserInfo(msgspec.Struct, omit_defaults=True):
    user: str = ""
    groups: tuple[str, ...] | None = None


def user_info_text(user: str, groups: Sequence[str]) -> str:
    return msgspec.json.encode(_UserInfo(user, tuple(groups) or None)).decode()


@lru_cache(maxsize=256)
def parse_user_info(text: str) -> User | None:
    """None if it is malformed. A user without groups is in the group of that name, as in YuniKorn."""
    try:
        info = msgspec.json.decode(text, type=_UserInfo)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return User(info.user, info.groups or (info.user,)) if info.user else _NOBODY


def user_of(pod: Pod) -> User:
    return parse_user_info(pod.annotations.get(keys.USER_INFO, "")) or _NOBODY
