"""Seeded settings for Hypothesis, and strategies that make and damage JSON."""

import copy

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=4,
)


def paths(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from paths(child, (*path, key))


@st.composite
def damaged(draw, document):
    """The document with one value replaced or removed."""
    *parents, last = draw(st.sampled_from(list(paths(document))))
    result = container = copy.deepcopy(document)
    for key in parents:
        container = container[key]
    if draw(st.integers(0, 4)):
        container[last] = draw(json_values)
    else:
        del container[last]
    return result
