"""Who may use which queue: the placement rules, filters and ACLs of a queues.yaml."""

import re

from berth.config.blocks import Block
from berth.config.hints import choices_hint
from berth.config.values import Pattern, parse_pattern
from berth.model.base import Frozen
from berth.model.errors import located

ROOT = "root"
QUEUE_NAME = re.compile(r"[a-zA-Z0-9_:#/@-]{1,64}")
QUEUE_NAME_RULE = "1 to 64 letters, digits or _:#/@-"
NAMESPACE_TAG = "namespace"
PARENT_QUEUE_TAG = "namespace.parentqueue"

_RULES = ("provided", "user", "fixed", "tag")
_PATTERN_SIGNS = re.compile(r"[\^$*+?()\[{}|]")
_ANYONE = Pattern("")


class User(Frozen, frozen=True):
    name: str
    groups: tuple[str, ...]


class Names(Frozen, frozen=True):
    """Users or groups, listed or given by one regular expression."""

    listed: frozenset[str] = frozenset()
    pattern: Pattern | None = None

    def has(self, name: str) -> bool:
        return name in self.listed or (self.pattern is not None and self.pattern.finds(name))


class People(Frozen, frozen=True):
    users: Names = Names()
    groups: Names = Names()

    def include(self, user: User) -> bool:
        return self.users.has(user.name) or any(map(self.groups.has, user.groups))


NOBODY = People()
EVERYONE = People(Names(pattern=_ANYONE))


class Rule(Frozen, frozen=True, kw_only=True):
    name: str
    value: str = ""
    create: bool = False
    parent: "Rule | None" = None
    people: People = EVERYONE
    allow: bool = True
    """Whether the rule is for those people or for everyone else."""


def parse_acl(block: Block, name: str) -> People:
    """Users, then a space and groups, each separated by commas."""
    text = block.text(name).rstrip()
    users, _, groups = text.partition(" ")
    if text.strip() == "*" or "*" in (users, groups):
        return EVERYONE
    if " " in groups:
        raise block.fault(name, f"must be 'user,user group,group' with one space, not {text!r:.60}")
    return People(*(Names(frozenset(filter(None, part.split(",")))) for part in (users, groups)))


def parse_rule(block: Block) -> Rule:
    block.expect("name", "value", "create", "parent", "filter")
    name, value = block.text("name").lower(), block.text("value").lower()
    if name not in _RULES:
        raise block.fault("name", f"is not a placement rule; {choices_hint(name, _RULES)}")
    if name in ("fixed", "tag") and not value:
        raise block.fault("value", f"is missing; a {name} rule needs one")
    if name == "fixed" and not all(map(QUEUE_NAME.fullmatch, value.split("."))):
        raise block.fault("value", f"must be queue names of {QUEUE_NAME_RULE}, joined by dots")
    if name == "tag" and value not in (NAMESPACE_TAG, PARENT_QUEUE_TAG):
        block.warn(
            "value", f"{value} is not honoured; pods have the tags {NAMESPACE_TAG} and {PARENT_QUEUE_TAG}"
        )
    people, allow = _filter(block.block("filter"))
    parent = parse_rule(block.block("parent")) if "parent" in block.entries else None
    return Rule(
        name=name, value=value, create=block.flag("create"), parent=parent, people=people, allow=allow
    )


def _filter(block: Block) -> tuple[People, bool]:
    block.expect("type", "users", "groups")
    kind = block.text("type").lower()
    if kind not in ("", "allow", "deny"):
        raise block.fault("type", f"must be allow or deny, not {kind!r:.40}")
    people = People(_names(block, "users"), _names(block, "groups"))
    return EVERYONE if people == NOBODY else people, kind != "deny"


def _names(block: Block, name: str) -> Names:
    listed = block.texts(name)
    if len(listed) == 1 and _PATTERN_SIGNS.search(listed[0]):
        with located(f"{block.key}.{name}"):
            return Names(pattern=parse_pattern(listed[0]))
    return Names(frozenset(listed))
