"""Alibaba's GPU cluster trace of 2023: one CSV file of nodes and one of pods."""

import csv
import io
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from berth.model.errors import InputError
from berth.model.nodes import HOSTNAME_LABEL
from berth.simulation.files.entries import ADDED, DELETED, MAX_SECONDS, Entry

GPU = "nvidia.com/gpu"
GPU_MODEL_LABEL = "nvidia.com/gpu.product"
PODS_PER_NODE = 110

_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu")
_POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu")
_HEADER_SEARCH_LINES = 20
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
_TOTALS = ("total", "totals", "sum")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[\s'][0-9]{3})+|[1-9][0-9]{0,2}(?:[.,][0-9]{3}){2,}")
_GROUPED_BY_COMMA = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
# Spreadsheets add fractions and exponents. A bare fraction of three digits could as well be thousands.
_NUMBER = re.compile(r"(?![0-9]+[.,][0-9]{3}$)[0-9]{1,19}(?:[.,][0-9]{1,19})?(?:[eE]\+?[0-9]{1,2})?")


def find_header(text: str) -> tuple[int, str] | None:
    """The header's index among the lines, and its delimiter. Title rows may stand above it."""
    for index, line in enumerate(text[:65536].split("\n")[:_HEADER_SEARCH_LINES]):
        for delimiter in ",;\t|":
            if {"cpu_milli", "memory_mib"} <= {_column(cell) for cell in line.split(delimiter)}:
                return index, delimiter
    return None


def trace_entries(text: str, source: str) -> Iterator[Entry]:
    header = find_header(text)
    if header is None:
        raise InputError(
            f"{source}:1: no header row; nodes need the columns {', '.join(_NODE_COLUMNS)}, "
            f"and pods {', '.join(_POD_COLUMNS)}"
        )
    rows = _rows(text, source, *header)
    where, headings = next(rows, (source, []))
    columns = [_column(cell) for cell in headings]
    of_nodes = "sn" in columns or "gpu" in columns
    for column in _NODE_COLUMNS if of_nodes else _POD_COLUMNS:
        if columns.count(column) != 1:
            raise InputError(
                f"{where}: the header needs one column {column}, and has {columns.count(column)}"
            )
    named: dict[str, str] = {}
    for where, cells in rows:
        if cells == headings:
            continue
        row = _Row(where, columns, cells, header[1])
        name = row.text("sn" if of_nodes else "name")
        if not _NAME.fullmatch(name) or name.lower() in _TOTALS:
            raise InputError(f"{where}: {name!r:.60} is not the name of a {'node' if of_nodes else 'pod'}")
        if named.setdefault(name, where) != where:
            raise InputError(f"{where}: {name} is also at {named[name]}")
        yield from [_node(name, row)] if of_nodes else _pod(name, row)


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())


def _rows(text: str, source: str, skipped: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    body = io.StringIO(text.split("\n", skipped)[-1])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if "".join(cells).strip() and not cells[0].startswith("#"):
                yield f"{source}:{skipped + reader.line_num}", cells
    except csv.Error as error:
        raise InputError(f"{source}:{skipped + reader.line_num}: not valid CSV: {error}") from None


class _Row:
    def __init__(self, where: str, columns: list[str], cells: list[str], delimiter: str) -> None:
        if any(cell.strip() for cell in cells[len(columns) :]):
            raise InputError(f"{where}: {len(cells)} cells under a header of {len(columns)}")
        self.where = where
        self._has_decimal_point = delimiter == ","
        self._cells = dict(zip(columns, cells, strict=False))

    def text(self, column: str) -> str:
        return self._cells.get(column, "").strip()

    def number(self, column: str) -> int:
        text = self.text(column)
        if len(text) < 20 and text.isdecimal():
            return int(text)
        grouped = _GROUPED.fullmatch(text) or (self._has_decimal_point and _GROUPED_BY_COMMA.fullmatch(text))
        if grouped and len(text) < 26:
            return int(re.sub(r"[^0-9]", "", text))
        if _NUMBER.fullmatch(text) and (number := Fraction(text.replace(",", "."))).denominator == 1:
            return int(number)
        raise InputError(f"{self.where}: {column} is {text!r:.40}; write a whole number in plain digits")

    def time_ms(self, column: str) -> int | None:
        if not self.text(column):
            return None
        seconds = self.number(column)
        if seconds > MAX_SECONDS:
            raise InputError(f"{self.where}: {column} is over the limit of {MAX_SECONDS:,} seconds")
        return 1000 * seconds

    def resources(self, gpu_column: str) -> dict[str, str]:
        amounts = {"cpu": f"{self.number('cpu_milli')}m", "memory": f"{self.number('memory_mib')}Mi"}
        gpus = self.number(gpu_column)
        return amounts | {GPU: str(gpus)} if gpus else amounts


def _node(name: str, row: _Row) -> Entry:
    labels = {HOSTNAME_LABEL: name} | ({GPU_MODEL_LABEL: row.text("model")} if row.text("model") else {})
    allocatable = row.resources("gpu") | {"pods": str(PODS_PER_NODE)}
    manifest = {"metadata": {"name": name, "labels": labels}, "status": {"allocatable": allocatable}}
    return Entry(0, ADDED, "Node", manifest, row.where)


def _pod(name: str, row: _Row) -> Iterator[Entry]:
    spec: dict[str, Any] = {"containers": [{"resources": {"requests": row.resources("num_gpu")}}]}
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
