"""Runs analyzers against a snapshot."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.dra import ResourceClaim, ResourceSlice
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import counted, listed
from gpuscale.planning.planner import Planner
from gpuscale.preflight.candidates import Candidate, future_nodes, real_nodes
from gpuscale.preflight.conditions import evaluate
from gpuscale.preflight.filters import Sieve
from gpuscale.preflight.messages import UnsupportedError, render
from gpuscale.preflight.results import NO_NODES, CheckError, Result
from gpuscale.preflight.spec import NODE_RESOURCES, Analyzer, Filters, ignored_fields

_FIELDS = ("checkName", "exclude", "strict", "annotations", "ignoreIfNoFiles", "filters", "outcomes")
_OPT_IN = "includeNodeGroups"


def reason_to_skip(analyzer: Analyzer) -> str:
    if analyzer.passed_over:
        return analyzer.passed_over
    if analyzer.type != NODE_RESOURCES:
        return f"gpuscale runs {NODE_RESOURCES} analyzers, and this one is {analyzer.type}"
    try:
        return "it is excluded" if analyzer.switch("exclude") else ""
    except CheckError:
        return ""  # running it reports this


def needs_only_nodes(analyzers: Sequence[Analyzer]) -> bool:
    return not any(each.mentions_gpus or each.body.get(_OPT_IN) for each in analyzers if not reason_to_skip(each))


class Checker:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot = snapshot
        self._now = now

    @cached_property
    def _state(self) -> ClusterState:
        return Planner(self._snapshot).cluster_state(ControllerMemory(), self._now)

    def run(self, analyzer: Analyzer) -> Result:
        if reason := reason_to_skip(analyzer):
            return Result("skipped", analyzer.title, reason)
        notes = ignored_fields(analyzer.body, (*_FIELDS, _OPT_IN))
        try:
            result = self._evaluate(analyzer, notes)
        except CheckError as error:
            result = Result("fail", analyzer.title, f"it cannot be evaluated: {error}", evidence=(analyzer.place,))
        return result._replace(strict=analyzer.strict, notes=tuple(dict.fromkeys(filter(None, notes))))

    def _evaluate(self, analyzer: Analyzer, notes: list[str]) -> Result:
        analyzer.switch("exclude")
        written, outcomes = analyzer.filters(), analyzer.outcomes(notes)
        filters = written or Filters()
        if (reason := self._snapshot.unknown.get(Node)) == NO_NODES:
            return Result("skipped" if analyzer.switch("ignoreIfNoFiles") else "warn", analyzer.title, NO_NODES)
        if reason:
            raise CheckError(f"nodes cannot be read ({reason})")
        if filters.gpu_free or any("(gpuFree)" in outcome.when for _, outcome in outcomes):
            notes += self._about_use()
        sieve = Sieve(filters)
        nodes = sieve.sift(self._candidates(analyzer, notes))
        notes += sieve.notes()
        if analyzer.mentions_gpus:
            notes += self._about_gpus(nodes)
        measured = [f"{counted(each.copies, 'node')} counted from NodeGroup {name}" for name, each in self._new(nodes)]
        for i, (verdict, outcome) in enumerate(outcomes):
            where = f"outcomes[{i}].{verdict}"
            try:
                answer = evaluate(outcome.when, nodes, filters.resource_name)
            except CheckError as error:
                raise CheckError(f"{where}.when: {outcome.when[:100]}: {error}") from None
            measured += filter(None, [answer.measured])
            notes.append(answer.note)
            if answer.holds:
                message = _message(outcome.message, written, nodes, where, notes)
                return Result(verdict, analyzer.title, message, outcome.uri, evidence=tuple(dict.fromkeys(measured)))
        return Result("skipped", analyzer.title, "none of its outcomes holds", evidence=tuple(dict.fromkeys(measured)))

    def _candidates(self, analyzer: Analyzer, notes: list[str]) -> list[Candidate]:
        nodes = self._snapshot.all(Node)
        if not nodes and self._snapshot.from_dump:
            notes.append("the dump holds no nodes")
        if analyzer.switch(_OPT_IN):
            return [*real_nodes(self._state), *future_nodes(self._state, notes)]
        return real_nodes(self._state) if analyzer.mentions_gpus else [Candidate(node) for node in nodes.values()]

    def _new(self, nodes: Sequence[Candidate]) -> Iterator[tuple[str, Candidate]]:
        real = self._snapshot.all(Node)
        return ((each.node.name.partition(" ")[0], each) for each in nodes if each.node.name not in real)

    def _about_use(self) -> Iterator[str]:
        snapshot = self._snapshot
        for struct in (Pod, ResourceClaim) if snapshot.all(ResourceSlice) else (Pod,):
            if reason := snapshot.unknown.get(struct):
                raise CheckError(f"gpuFree needs {struct.__name__} objects, which cannot be read ({reason})")
        if snapshot.from_dump and not snapshot.all(Pod) and not snapshot.all(ResourceClaim):
            yield "the dump holds no pods, so every healthy GPU counts as free"

    def _about_gpus(self, nodes: Sequence[Candidate]) -> Iterator[str]:
        if reason := self._snapshot.unknown.get(ResourceSlice):
            yield f"ResourceSlices are unknown ({reason}), so GPUs that are offered through DRA may be missed"
        idle = {e.node.name: count for e in nodes if (count := sum(g.physical for g in e.gpus if g.via == "none"))}
        if idle:
            yield (
                f"present but not schedulable, and counted in gpuCapacity only: {counted(sum(idle.values()), 'GPU')} "
                f"on {listed(idle)}, known from labels or the instance type"
            )
        if closed := [e.node.name for e in nodes if e.gpus and (e.node.spec.unschedulable or not e.node.ready)]:
            yield f"counted though cordoned or not ready: {listed(closed)}"


def _message(template: str, filters: Filters | None, nodes: Sequence[Candidate], where: str, notes: list[str]) -> str:
    try:
        return render(template, {"NodeCount": sum(each.copies for each in nodes), **_variables(filters)})
    except UnsupportedError as error:
        notes.append(f"the message is shown as written: {error}, which gpuscale does not render")
        return template
    except CheckError as error:
        raise CheckError(f"{where}.message: {error}") from None


def _variables(filters: Filters | None) -> dict[str, Any]:
    """The filters under their names in Go."""
    if filters is None:
        return {}
    named = {re.sub("^(cpu|gpu|.)", lambda start: start[0].upper(), k): v for k, v in filters.written().items()}
    if selector := filters.selector:
        named["Selector"] = {"MatchLabel": selector.match_label}
    if taint := filters.taint:
        named["Taint"] = {"Key": taint.key, "Value": taint.value, "Effect": taint.effect}
    return named
