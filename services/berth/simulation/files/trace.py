"""Alibaba's GPU cluster trace of 2023: one CSV file of nodes and one of pods."""

import re
from collections.abc import Iterator
from typing import Any

from berth.model.errors import InputError
from berth.model.nodes import HOSTNAME_LABEL
from berth.simulation.files.entries import ADDED, DELETED, Entry
from berth.simulation.files.table import Row, Table

GPU = "nvidia.com/gpu"
GPU_MODEL_LABEL = "nvidia.com/gpu.product"
PODS_PER_NODE = 110

TELLTALES = ("cpu_milli", "memory_mib")
NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu")
POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
_TOTALS = ("total", "totals", "sum")


def trace_entries(table: Table) -> Iterator[Entry]:
    of_nodes = "sn" in table.columns or "gpu" in table.columns
    table.require(NODE_COLUMNS if of_nodes else POD_COLUMNS)
    named: dict[str, str] = {}
    for row in table.rows:
        where = row.where
        name = row.text("sn" if of_nodes else "name")
        if not _NAME.fullmatch(name) or name.lower() in _TOTALS:
            raise InputError(f"{where}: {name!r:.60} is not the name of a {'node' if of_nodes else 'pod'}")
        if named.setdefault(name, where) != where:
            raise InputError(f"{where}: {name} is also at {named[name]}")
        yield from [_node(name, row)] if of_nodes else _pod(name, row)


def _resources(row: Row, gpu_column: str) -> dict[str, str]:
    amounts = {"cpu": f"{row.number('cpu_milli')}m", "memory": f"{row.number('memory_mib')}Mi"}
    gpus = row.number(gpu_column)
    return amounts | {GPU: str(gpus)} if gpus else amounts


def _node(name: str, row: Row) -> Entry:
    labels = {HOSTNAME_LABEL: name} | ({GPU_MODEL_LABEL: row.text("model")} if row.text("model") else {})
    allocatable = _resources(row, "gpu") | {"pods": str(PODS_PER_NODE)}
    manifest = {"metadata": {"name": name, "labels": labels}, "status": {"allocatable": allocatable}}
    return Entry(0, ADDED, "Node", manifest, row.where)


def _pod(name: str, row: Row) -> Iterator[Entry]:
    spec: dict[str, Any] = {"containers": [{"resources": {"requests": _resources(row, "num_gpu")}}]}
    models = sorted({model.strip() for model in row.text("gpu_spec").split("|")} - {""})
    if models:
        term = {"matchExpressions": [{"key": GPU_MODEL_LABEL, "operator": "In", "values": models}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        spec["affinity"] = {"nodeAffinity": required}
    manifest = {"metadata": {"name": name}, "spec": spec}
    created_ms, deleted_ms = row.time_ms("creation_time") or 0, row.time_ms("deletion_time")
    yield Entry(created_ms, ADDED, "Pod", manifest, row.where)
    if deleted_ms is not None:
        if deleted_ms < created_ms:
            raise InputError(f"{row.where}: deletion_time is before creation_time")
        yield Entry(deleted_ms, DELETED, "Pod", manifest, row.where)
