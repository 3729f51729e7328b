import re
import resource
import signal
from contextlib import closing, contextmanager

import pytest

from berth.bus import frames
from berth.bus.files import FileStore
from berth.bus.log import DamagedLogError
from berth.bus.marks import read_marks
from berth.bus.topics import EVENTS
from berth.model.errors import InputError, UnavailableError
from tests.support.toy_decider import pod_seen


def writer(directory):
    return closing(FileStore(directory, writable=True, durable=False))


def names(directory):
    with closing(FileStore(directory)) as store:
        return [entry.record.pod.name for entry in store.read(EVENTS, store.bounds(EVENTS).start)]


def three_frames(directory):
    """The file, and where its second and third frames begin."""
    path, places = directory / "events.log", []
    with writer(directory) as store:
        for batch in ("a", "bc", "de"):
            places.append(path.stat().st_size)
            store.append(EVENTS, [pod_seen(name) for name in batch])
    return path, places[1], places[2]


@pytest.mark.parametrize("filler", [b"", bytes(500)], ids=["cut", "zeroed"])
def test_a_write_torn_at_any_byte_loses_only_itself(tmp_path, filler):
    path, _, third = three_frames(tmp_path)
    whole = path.read_bytes()
    for length in range(third, len(whole.rstrip(b"\0"))):
        path.write_bytes(whole[:length] + filler)
        assert names(tmp_path) == [*"abc"], length
        with writer(tmp_path) as store:
            assert store.append(EVENTS, [pod_seen("x")]) == 3
        assert names(tmp_path) == [*"abcx"], length


def test_damage_at_any_byte_before_the_end_is_reported_and_nothing_is_cut_off(tmp_path):
    path, second, third = three_frames(tmp_path)
    whole = path.read_bytes()
    for place in range(third):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        with writer(tmp_path) as store:
            with pytest.raises(DamagedLogError, match="berth log reset"):
                store.read(EVENTS, int(place >= second))
            assert [entry.record.pod.name for entry in store.read(EVENTS, 3)] == [*"de"]
        assert path.stat().st_size == len(whole)


@contextmanager
def room_for(size):
    """The system takes part of a write and refuses the rest, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_fails_one_append_and_the_next_works(tmp_path):
    path, _, _ = three_frames(tmp_path)
    size = path.stat().st_size
    with writer(tmp_path) as store:
        with pytest.raises(UnavailableError, match="cannot write the log"), room_for(size + 40):
            store.append(EVENTS, [pod_seen("lost")])
        assert path.stat().st_size == size
        assert store.append(EVENTS, [pod_seen("f")]) == 5
    assert names(tmp_path) == [*"abcdef"]


def test_a_full_disk_fails_a_trim_and_leaves_the_log_whole(tmp_path):
    three_frames(tmp_path)
    with writer(tmp_path) as store, pytest.raises(UnavailableError, match="cannot trim"), room_for(40):
        store.trim(EVENTS, 1)
    assert names(tmp_path) == [*"abcde"]
    assert [path.name for path in tmp_path.iterdir()] == ["events.log"]


def test_a_second_writer_is_refused_until_the_first_has_gone(tmp_path):
    with writer(tmp_path), pytest.raises(InputError, match="another process is writing"):
        writer(tmp_path)
    with writer(tmp_path) as store:
        assert store.append(EVENTS, [pod_seen("a")]) == 0


def test_a_reader_keeps_up_with_appends_and_trims(tmp_path):
    with writer(tmp_path) as store, closing(FileStore(tmp_path)) as reader:
        assert reader.bounds(EVENTS) == (0, 0)
        store.append(EVENTS, [pod_seen("a"), pod_seen("b")])
        assert reader.bounds(EVENTS) == (0, 2)
        store.trim(EVENTS, 2)
        assert reader.bounds(EVENTS) == (2, 2)
        store.append(EVENTS, [pod_seen("c")])
        assert reader.read(EVENTS, 2) == [(2, pod_seen("c"))]


def test_reading_creates_nothing(tmp_path):
    with pytest.raises(InputError, match="holds no Berth log"):
        FileStore(tmp_path / "typo")
    assert [*tmp_path.iterdir()] == []


@pytest.fixture
def marked(tmp_path, monkeypatch):
    """Forty frames, every few of which have a mark."""
    monkeypatch.setattr(frames, "_MARK_EVERY_BYTES", 500)
    with writer(tmp_path) as store:
        for number in range(40):
            store.append(EVENTS, [pod_seen(str(2 * number)), pod_seen(str(2 * number + 1))])
    return tmp_path / "events.marks"


def assert_holds(directory, first, end):
    for offset in range(first, end):
        with closing(FileStore(directory)) as store:
            assert store.bounds(EVENTS) == (first, end)
            assert [int(entry.record.pod.name) for entry in store.read(EVENTS, offset)] == [
                *range(offset, end)
            ]


def test_every_offset_is_found_from_the_marks_also_after_a_trim(tmp_path, marked):
    assert_holds(tmp_path, 0, 80)
    with writer(tmp_path) as store:
        store.trim(EVENTS, 25)
        store.append(EVENTS, [pod_seen("80")])
    assert marked.exists()
    assert_holds(tmp_path, 25, 81)


@pytest.mark.parametrize("harm", ["missing", "cut", "damaged", "from before a trim", "beyond the end"])
def test_marks_that_do_not_fit_the_file_are_ignored_and_written_again(tmp_path, marked, harm):
    whole, first, end = marked.read_bytes(), 0, 80
    if harm == "from before a trim":
        with writer(tmp_path) as store:
            store.trim(EVENTS, first := 25)
    elif harm == "beyond the end":
        path, end = tmp_path / "events.log", 40
        path.write_bytes(path.read_bytes()[: read_place(path, 40) + 5])
    marked.write_bytes({"cut": whole[:-1], "damaged": whole[:15] + b"!" + whole[16:]}.get(harm, whole))
    if harm == "missing":
        marked.unlink()
    assert_holds(tmp_path, first, end)
    with writer(tmp_path) as store:
        store.append(EVENTS, [pod_seen(str(end))])
    assert read_marks(marked)
    assert_holds(tmp_path, first, end + 1)


def read_place(path, offset):
    return [found.start() for found in re.finditer(b"BRTH", path.read_bytes())][offset // 2]


def test_damage_between_marks_costs_only_its_own_frame(tmp_path, marked):
    path = tmp_path / "events.log"
    whole = path.read_bytes()
    for offset in range(20, 40, 2):
        place = read_place(path, offset)
        path.write_bytes(whole[:place] + b"X" + whole[place + 1 :])
        with closing(FileStore(tmp_path)) as store:
            assert store.read(EVENTS, offset + 2)[0].record.pod.name == str(offset + 2)
            with pytest.raises(DamagedLogError):
                store.read(EVENTS, offset)
        path.write_bytes(whole)
