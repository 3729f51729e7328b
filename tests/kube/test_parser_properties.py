import json
from contextlib import suppress
from decimal import ROUND_CEILING, Decimal, localcontext

from hypothesis import given
from hypothesis import strategies as st

from berth.kube.decode.objects import decode_object, decode_raw
from berth.model.errors import InputError
from berth.model.quantities import MAX_QUANTITY, format_amount, parse_amount, parse_quantity
from tests.support.manifests import pod
from tests.support.strategies import seeded

FACTORS = {"": 1, "n": "1e-9", "m": "1e-3", "k": 1000, "G": "1e9", "E": "1e18", "E3": 1000, "e-2": "0.01"}
FACTORS |= {"Ki": 2**10, "Gi": 2**30, "Ei": 2**60}
words = st.sampled_from(["a", "b", "c"])
labels = st.dictionaries(words, words)
expressions = st.one_of(
    st.fixed_dictionaries(
        {"key": words, "operator": st.sampled_from(["In", "NotIn"]), "values": st.lists(words, min_size=1)}
    ),
    st.fixed_dictionaries({"key": words, "operator": st.sampled_from(["Exists", "DoesNotExist"])}),
)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["name", "cpu", "resources", "requests", "key", "maxSkew"]), inner)
    ),
    max_leaves=6,
)


@seeded
@given(
    st.integers(0, 10**20), st.integers(0, 10**6), st.sampled_from(list(FACTORS)), st.sampled_from([1, 1000])
)
def test_a_quantity_is_exact_rounded_up_and_saturated(whole, fraction, suffix, scale):
    with localcontext(prec=100):
        exact = Decimal(f"{whole}.{fraction}") * Decimal(FACTORS[suffix]) * scale
        expected = min(int(exact.to_integral_value(ROUND_CEILING)), MAX_QUANTITY)
    assert parse_quantity(f"{whole}.{fraction}{suffix}", scale) == expected


@seeded
@given(st.sampled_from(["cpu", "memory", "a.io/gpu"]), st.integers(0, 2**22), st.integers(0, 40))
def test_a_formatted_amount_parses_back(resource, number, shift):
    assert parse_amount(resource, format_amount(resource, number << shift)) == number << shift


@seeded
@given(st.text("0123456789.+-eEKMGimk _", max_size=12) | st.text(max_size=5))
def test_any_text_is_a_quantity_in_range_or_a_clear_refusal(text):
    with suppress(InputError):
        assert 0 <= parse_quantity(text) <= MAX_QUANTITY


@seeded
@given(labels, st.lists(expressions, max_size=3), labels)
def test_a_decoded_selector_matches_as_its_manifest_says(equal, tests, of_pod):
    def passes(test):
        found = of_pod.get(test["key"]) in test["values"] if "values" in test else test["key"] in of_pod
        return found == (test["operator"] in ("In", "Exists"))

    manifest = {"spec": {"selector": {"matchLabels": equal, "matchExpressions": tests}}}
    selector = decode_object("PodDisruptionBudget", manifest).selector
    assert selector.matches(of_pod) == (equal.items() <= of_pod.items() and all(map(passes, tests)))


@seeded
@given(
    st.sampled_from(
        ["containers", "overhead", "priority", "tolerations", "topologySpreadConstraints", "nodeSelector"]
    ),
    anything,
)
def test_a_live_pod_decodes_as_its_manifest_does_or_is_refused(field, value):
    manifest = pod("p", **{field: value})
    live = decode_raw("Pod", json.dumps(manifest).encode())
    try:
        expected = decode_object("Pod", manifest)
    except InputError:
        assert live.uid == "p" and live.spec.unsupported
    else:
        assert live == expected
