"""Jobs from a CSV file. Each row stands for a Kubernetes Job."""

import math
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from gpuscale.hardware.catalog import find_model
from gpuscale.hardware.templates import build_template
from gpuscale.model.admission import admit
from gpuscale.model.config import NodeGroup
from gpuscale.model.errors import InputError
from gpuscale.model.meta import NodeSelector, NodeSelectorTerm, ObjectMeta, OwnerReference, Requirement, Toleration
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Affinity, Container, NodeAffinity, Pod, PodSpec, Resources
from gpuscale.model.quantity import Quantity
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import counted, listed, nearest
from gpuscale.simulation.workload import csv_values
from gpuscale.simulation.workload.csv_table import Row, Table, read_table
from gpuscale.simulation.workload.csv_times import RowError, Times, cell, read_times
from gpuscale.simulation.workload.jobs import Job
from gpuscale.sources.new_pods import MAX_REPLICAS

_GPU, _PRODUCT = "nvidia.com/gpu", "nvidia.com/gpu.product"
_TOLERATE_GPU = Toleration(_GPU, "Exists", effect="NoSchedule")
_SUMMARY = re.compile(r"(?i)((grand |sub-?)?totals?|sum|average|mean):?")
_NEEDED = (("arrival", "start"), ("duration", "end"), ("gpus", "cpu", "memory"))


def read_jobs(data: bytes, name: str, snapshot: Snapshot, warn: Callable[[str], None], namespace: str) -> list[Job]:
    """Fails if any row cannot be read, since a result without it would mislead."""
    table = read_table(data, name)
    for fields in _NEEDED:
        if not table.columns.keys() & fields:
            others = f"; these headings are not known: {listed(table.ignored, 6)}" if table.ignored else ""
            raise InputError(f"{name}: it has no column for {' or '.join(fields)}{others}")
    if not table.rows:
        raise InputError(f"{name}: it has a header but no jobs")
    times, errors = read_times(table)
    maker = _Maker(table, snapshot, namespace)
    jobs: list[Job] = []
    misshapen = []
    last_needed = max(column.place for column in table.columns.values())
    for row in table.rows:
        if any(row.cells[table.width :]) or len(row.cells) <= last_needed:
            problem = f"it has {counted(len(row.cells), 'cell')}, and the header has {table.width}"
            misshapen.append(RowError(row, "", problem))
        elif row.line in times:
            try:
                jobs += maker.jobs(row, times[row.line])
            except RowError as error:
                errors.append(error)
    if errors := sorted(misshapen + errors, key=lambda error: error.line):
        lines = list(dict.fromkeys(str(error.line) for error in errors))[1:]
        others = f" (nor can {_lines(lines)} be read)" if lines else ""
        raise InputError(f"{name}, {errors[0]}{others}")
    if table.ignored:
        warn(f"{name}: ignored the {'column' if len(table.ignored) == 1 else 'columns'} {listed(table.ignored, 8)}")
    for field in sorted(table.columns.keys() & {"cpu", "memory"}):
        if blank := [str(row.line) for row in table.rows if not cell(table, row, field)]:
            warn(f"{name}: an empty {table.columns[field].heading} is taken as 0, on {_lines(blank)}")
    if maker.sharing:
        warn(f"{name}: a part of a GPU is taken as a whole one, in {counted(maker.sharing, 'row')}")
    return jobs


class _Maker:
    def __init__(self, table: Table, snapshot: Snapshot, namespace: str) -> None:
        self._table = table
        self._snapshot = snapshot
        self._namespace = namespace
        self._taken = {pod.name for pod in snapshot.all(Pod).values() if pod.namespace == namespace}
        self._templates = {name: build_template(group) for name, group in snapshot.all(NodeGroup).items()}
        labels = [
            *(t.labels for t in self._templates.values()),
            *(n.metadata.labels for n in snapshot.all(Node).values()),
        ]
        self._products = sorted({each[_PRODUCT] for each in labels if _PRODUCT in each})
        self._affinities: dict[str, Affinity | None] = {"": None}
        self._made = 0
        self.sharing = 0

    def jobs(self, row: Row, times: Times) -> Iterator[Job]:
        count = self._whole(row, "pods", 1)
        self._made += count
        if count < 1 or (count > 1 and self._made > MAX_REPLICAS):
            raise self._error(row, "pods", f"it must be at least 1, and a file may stand for {MAX_REPLICAS:,} pods")
        name = cell(self._table, row, "name") or cell(self._table, row, "id") or f"line-{row.line}"
        if _SUMMARY.fullmatch(name):
            raise RowError(row, "", f"{name!r} looks like a summary of the other rows; delete it, or rename the job")
        owner = OwnerReference("batch/v1", "Job", name, controller=True)
        sample = admit(
            Pod(ObjectMeta(name, self._namespace, owner_references=(owner,)), self._spec(row)), self._snapshot
        )
        for index in range(count):
            unique = f"{name}-{index}" if count > 1 else name
            while unique in self._taken:
                unique += f"-line-{row.line}"
            self._taken.add(unique)
            yield Job(replace(sample, metadata=replace(sample.metadata, name=unique)), *times)

    def _spec(self, row: Row) -> PodSpec:
        gpus = self._amount(row, "gpus", {}, 1)
        self.sharing += gpus % 1 > 0 or 0 < self._amount(row, "gpu_milli", {}, 1) < 1000
        amounts = {
            "cpu": f"{round(self._amount(row, 'cpu', csv_values.CORES, 1) * 1000)}m",
            "memory": round(self._amount(row, "memory", csv_values.BYTES, None)),
            _GPU: math.ceil(gpus),
        }
        requests = {name: quantity for name, amount in amounts.items() if (quantity := Quantity(str(amount))).nano}
        spec = PodSpec(
            (Container("main", resources=Resources(requests)),),
            affinity=self._affinity(cell(self._table, row, "gpu_model")) if gpus else None,
            tolerations=(_TOLERATE_GPU,) if gpus else (),
            priority=self._whole(row, "priority", 0) if cell(self._table, row, "priority") else None,
        )
        if group := cell(self._table, row, "node_group"):
            if group not in self._templates:
                close = nearest(group, self._templates)
                hint = f"; the nearest is {close}" if close else ""
                raise self._error(row, "node_group", f"there is no NodeGroup {group[:80]!r}{hint}")
            tolerations = tuple(Toleration(taint.key, "Exists") for taint in self._templates[group].taints)
            selector = self._snapshot.all(NodeGroup)[group].selector
            spec = replace(spec, node_selector=selector, tolerations=spec.tolerations + tolerations)
        return spec

    def _affinity(self, models: str) -> Affinity | None:
        """People write T4 or A100 where the label says Tesla-T4 or NVIDIA-A100-SXM4-40GB."""
        if models not in self._affinities:
            values = set()
            for wanted in filter(None, map(str.strip, models.split("|"))):
                model, words = find_model(wanted), _words(wanted)
                alike = {p for p in self._products if words <= _words(p) or (model and find_model(p) == model)}
                values |= alike or {wanted}
            term = NodeSelectorTerm((Requirement(_PRODUCT, "In", tuple(sorted(values))),))
            self._affinities[models] = Affinity(NodeAffinity(NodeSelector((term,))))
        return self._affinities[models]

    def _amount(self, row: Row, field: str, units: csv_values.Units, unit: float | None) -> float:
        if not (text := cell(self._table, row, field)):
            return 0
        try:
            return csv_values.measure(text, units, self._table.columns[field].unit or unit, commas=self._table.commas)
        except ValueError as error:
            raise self._error(row, field, error) from None

    def _whole(self, row: Row, field: str, default: int) -> int:
        try:
            text = cell(self._table, row, field)
            amount = csv_values.number(text, commas=self._table.commas) if text else default
            if amount % 1:
                raise ValueError(f"{text!r} is not a whole number")
        except ValueError as error:
            raise self._error(row, field, error) from None
        return int(amount)

    def _error(self, row: Row, field: str, problem: object) -> RowError:
        return RowError(row, self._table.columns[field].heading, problem)


def _lines(numbers: list[str]) -> str:
    return f"{'line' if len(numbers) == 1 else 'lines'} {listed(numbers, 8)}"


def _words(name: str) -> set[str]:
    return set(re.split(r"[-_ ]+", name.lower()))
