from benchmarks import core


def test_a_backlog_too_long_for_one_pass_gets_all_its_nodes(monkeypatch):
    found = {}
    monkeypatch.setattr(core, "NODES", 10)
    monkeypatch.setattr(core, "expect", lambda what, count, _: found.update({what: count}))
    core.scale_up_seconds()
    assert found == {"nodes": 1000}
