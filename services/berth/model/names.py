"""What the API server accepts as a label's key and value."""

import re

MAX_LABEL_VALUE = 63
_MAX_PREFIX = 253
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")


def is_label_value(text: str) -> bool:
    return not text or _NAME.fullmatch(text) is not None


def is_qualified_name(text: str) -> bool:
    """The form of label keys and resource names: an optional DNS prefix, a slash and a name."""
    prefix, slash, name = text.rpartition("/")
    if slash and (len(prefix) > _MAX_PREFIX or not all(map(_DNS_LABEL.fullmatch, prefix.split(".")))):
        return False
    return _NAME.fullmatch(name) is not None
