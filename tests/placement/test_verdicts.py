import pytest

from berth.placement.verdicts import causes_in

SPREAD = "node(s) didn't match pod topology spread constraints"
AFFINITY = (
    "1 node(s) didn't match pod affinity rules, 1 node(s) didn't satisfy existing pods anti-affinity rules"
)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("1 Too many pods, 2 Insufficient cpu", "2 Insufficient cpu, 30 Too many pods", True),
        ('persistentvolumeclaim "data-0" not found', 'persistentvolumeclaim "data-59" not found', True),
        ("2 Insufficient cpu", "2 Insufficient memory", False),
        ("2 Insufficient nvidia.com/mig-1g.5gb", "2 Insufficient nvidia.com/mig-7g.40gb", False),
        (f"1 {SPREAD} (missing required label)", f"1 {SPREAD}, 1 {SPREAD} (missing required label)", False),
        (AFFINITY, f"{AFFINITY}, 1 node(s) didn't match pod anti-affinity rules", False),
    ],
)
def test_only_numbers_and_order_leave_the_causes_the_same(one, other, same):
    causes = [causes_in(f"0/3 nodes are available: {parts}.") for parts in (one, other)]
    assert (causes[0] == causes[1]) == same
