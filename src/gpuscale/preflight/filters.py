"""Which nodes, and which of their GPUs, a check's filters let through."""

import re
from collections.abc import Sequence

from gpuscale.hardware.catalog import find_model
from gpuscale.hardware.gpu_sets import GpuSet
from gpuscale.model.meta import LabelSelector
from gpuscale.model.quantity import NANO, Quantity
from gpuscale.model.wording import listed
from gpuscale.preflight.candidates import GPU_COUNTS, NAMED_PROPERTIES, NODE_PROPERTIES, Candidate
from gpuscale.preflight.results import CheckError
from gpuscale.preflight.spec import Filters, Selector

_VERSIONS = {"gpuDriverVersion": "driver_version", "gpuComputeCapability": "compute_capability"}
_OF_ONE_GPU = ("gpuVendor", "gpuModel", "gpuMemory", *_VERSIONS)


def version_of(text: str) -> tuple[int, ...] | None:
    """535.104.05 and 535.104.5 are one version, as are 8 and 8.0."""
    found = re.fullmatch(r"v?([0-9]{1,9}(?:\.[0-9]{1,9}){0,5})(?:[-+].*)?", text.strip())
    return (*map(int, found[1].split(".")), 0, 0, 0, 0, 0)[:6] if found else None


def is_model(wanted: str, model: str) -> bool:
    """By whole words, so that A100 is any A100, and L4 is not an L40S."""
    known = find_model(model)
    if known and known == find_model(wanted) and re.search(r"(?i)[0-9]gb", wanted):
        return True
    words = _words(f"{model} {known.name} {known.product}" if known else model)
    return bool(_words(wanted)) and _words(wanted) <= words


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z0-9]+", name.lower()))


class Sieve:
    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._set = {name: value for name, value in filters.written().items() if value}
        self._least: dict[str, int] = {}
        self._untold: dict[str, list[str]] = {}
        for name, text in self._set.items():
            if name in (*NODE_PROPERTIES, *NAMED_PROPERTIES, *GPU_COUNTS, "gpuMemory"):
                try:
                    self._least[name] = Quantity(text).nano
                except ValueError as error:
                    raise CheckError(f"filters.{name}: {error}") from None
            elif name in _VERSIONS and version_of(text) is None:
                raise CheckError(f"filters.{name}: {text[:60]!r} is not a version; give the lowest that will do")
        self._selector = _label_selector(filters.selector or Selector())

    def sift(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Those that pass, each left with only the GPUs that pass."""
        passed = []
        for each in candidates:
            if not self._node_passes(each):
                continue
            if any(name in self._set for name in _OF_ONE_GPU):
                each = each._replace(gpus=tuple(gpus for gpus in each.gpus if self._gpus_pass(gpus, each.node.name)))
                if not each.gpus:
                    continue
            if self._has_enough(each, tuple(GPU_COUNTS)):
                passed.append(each)
        return passed

    def notes(self) -> list[str]:
        """Call it after `sift`."""
        filters, notes = self._filters, []
        if filters.selector and filters.selector.match_labels:
            notes.append("selector.matchLabels is ignored, as in Troubleshoot, whose field is matchLabel")
        if filters.taint and (hidden := [name for name in ("cpuArchitecture", *NODE_PROPERTIES) if name in self._set]):
            notes.append(f"beside a taint filter, Troubleshoot ignores {listed(hidden)}, and so does this check")
        if not filters.resource_name and (idle := [name for name in NAMED_PROPERTIES if name in self._set]):
            notes.append(f"with no resourceName, the filter {listed(idle)} is ignored")
        for name, nodes in self._untold.items():
            notes.append(f"nothing tells the {name} of the GPUs on {listed(nodes)}, so they are left out")
        return notes

    def _node_passes(self, candidate: Candidate) -> bool:
        filters, node = self._filters, candidate.node
        if name := filters.resource_name:
            present = name in node.status.capacity or name in node.allocatable
            if not present or not self._has_enough(candidate, NAMED_PROPERTIES):
                return False
        if not self._selector.matches(node.metadata.labels):
            return False
        if wanted := filters.taint:
            return any((taint.key, taint.effect) == (wanted.key, wanted.effect) for taint in node.spec.taints)
        architectures = ("", node.status.node_info.architecture.lower())
        return filters.cpu_architecture.lower() in architectures and self._has_enough(candidate, NODE_PROPERTIES)

    def _has_enough(self, candidate: Candidate, names: Sequence[str]) -> bool:
        return all(
            sum(amount for amount, _ in candidate.amounts(name, self._filters.resource_name)) >= self._least[name]
            for name in names
            if name in self._least
        )

    def _gpus_pass(self, gpus: GpuSet, node: str) -> bool:
        for name in _OF_ONE_GPU:
            verdict = self._gpu_verdict(name, gpus) if name in self._set else True
            if verdict is None:
                self._untold.setdefault(name, []).append(node)
            if not verdict:
                return False
        return True

    def _gpu_verdict(self, name: str, gpus: GpuSet) -> bool | None:
        """None if the node does not tell."""
        choices = [choice.strip() for choice in self._set[name].split(",")]
        if name == "gpuVendor":
            return gpus.vendor.lower() in map(str.lower, choices)
        if name == "gpuModel":
            return any(is_model(choice, gpus.model) for choice in choices) if gpus.model else None
        if name == "gpuMemory":
            return None if gpus.memory is None else gpus.memory * NANO >= self._least[name]
        version = version_of(getattr(gpus, _VERSIONS[name]))
        return None if version is None else version >= (version_of(self._set[name]) or ())


def _label_selector(selector: Selector) -> LabelSelector:
    for i, rule in enumerate(selector.match_expressions):
        where = f"filters.selector.matchExpressions[{i}]"
        if rule.operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
            raise CheckError(f"{where}: the operator {rule.operator!r} is not In, NotIn, Exists or DoesNotExist")
        if not rule.key or bool(rule.values) != rule.operator.endswith("In"):
            raise CheckError(f"{where}: it needs a key, and values with In and NotIn only")
    return LabelSelector(selector.match_label, selector.match_expressions)
