"""A gang of over 100 pods is not planned anew for each pod that ends, and loses no room by that."""

from collections import Counter

from benchmarks.backlogs import large_group
from benchmarks.tenfold import ending, nodes
from tests.scheduler.stories import gang
from tests.support.manifests import event, pod
from tests.support.offline import simulate

SIZE = 160


def running(count, **fields):
    return [pod(f"r{at}", node=f"n{at}", **fields) for at in range(count)]


def binds(commands, prefix):
    return [c["at"] for c in commands if c["type"] == "Bind" and c["pod"].startswith(f"default/{prefix}")]


def test_a_group_keeps_whichever_nodes_come_free_first(tmp_path):
    full, small = running(2 * SIZE), [pod(f"p{at}") for at in range(5)]
    story = [*nodes(2 * SIZE, 1), *full, *large_group(SIZE), *small, *ending(full[::-1], start=61)]
    commands = simulate(tmp_path, *story)
    assert binds(commands, "g") == [60 + SIZE] * SIZE
    assert binds(commands, "p") == [61 + SIZE + at for at in range(5)]


def test_a_group_keeps_nothing_on_a_node_that_a_service_spoils(tmp_path):
    full = running(SIZE, cpu="2")
    shared = [pod("service", node=f"n{SIZE}", owner="app"), pod("brief", node=f"n{SIZE}")]
    story = [*nodes(SIZE + 1, 2), *full, *shared, *large_group(SIZE, "2"), pod("small")]
    story += [*ending(full[:3], start=61), event(64, "DELETED", shared[1])]
    assert binds(simulate(tmp_path, *story), "small") == [64]


def test_a_start_moves_up_at_once_when_the_last_pod_in_the_way_ends_early(tmp_path):
    brief, late = (
        running(SIZE - 1, activeDeadlineSeconds=1000),
        pod("late", node=f"n{SIZE - 1}", activeDeadlineSeconds=9000),
    )
    story = [*nodes(SIZE, 1), *brief, late, *large_group(SIZE), pod("long", activeDeadlineSeconds=5000)]
    commands = simulate(tmp_path, *story, event(100, "DELETED", late), *ending(brief, start=900, every=0))
    assert binds(commands, "g") == [900] * SIZE


def test_a_task_group_binds_its_placeholders_in_batches_and_starts_no_later(tmp_path):
    full, members = running(SIZE), gang("g", SIZE, cpu="1", timeout=900)
    commands = simulate(tmp_path, *nodes(SIZE, 1), *full, *members, pod("small"), *ending(full, start=61))
    batches = Counter(binds(commands, "tg-"))
    assert (min(batches), max(batches), batches.total()) == (61, 60 + SIZE, SIZE)
    assert len(batches) < 25
    assert binds(commands, "g") == [60 + SIZE] * SIZE
    assert not binds(commands, "small")


def test_a_task_group_preempts_as_soon_as_victims_would_be_enough(tmp_path):
    full = [*running(40), *(pod(f"low{at}", node=f"n{at}", priority=-1) for at in range(40, SIZE))]
    members = gang("g", SIZE, cpu="1", timeout=900)
    commands = simulate(tmp_path, *nodes(SIZE, 1), *full, *members, *ending(full[:40], start=61))
    assert Counter(c["at"] for c in commands if c["type"] == "Evict") == {100: SIZE - 40}
