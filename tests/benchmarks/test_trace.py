"""A small version of benchmarks/trace.py: three processes, real Kafka, a real API server, then replays."""

from random import Random

from benchmarks.harness.deployment import Deployment
from benchmarks.harness.workloads import from_trace_rows, has_trace, trace
from benchmarks.trace import checks


def synthetic_rows():
    pick = Random(0).choice
    nodes = [
        {"sn": f"n{i}", "cpu_milli": 64_000, "memory_mib": 262_144, "gpu": pick((0, 2, 8))} for i in range(20)
    ]
    pods = [
        {
            "name": f"p{i}",
            "cpu_milli": pick((3152, 12_000)),
            "memory_mib": pick((5600, 49_152)),
            "num_gpu": pick((0, 1, 1, 4)),
        }
        for i in range(120)
    ]
    return from_trace_rows(nodes, pods)


def test_the_trace_is_scheduled_and_replays(api, kafka, tmp_path):
    workload = trace(0.015) if has_trace() else synthetic_rows()
    results = list(checks(api, Deployment(tmp_path, kafka.address, api.kubeconfig), workload))
    assert [what for passed, what in results if not passed] == []
    assert api.list("Pod", fields="spec.nodeName="), "the sample should be more than the nodes can hold"
