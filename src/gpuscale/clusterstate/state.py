"""The cluster's nodes sorted into groups, each node with its phase and each group with its template."""

import hashlib
import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gpuscale.clusterstate.memory import GroupState, State
from gpuscale.clusterstate.nodes import NodeFacts, Phase, phase_of
from gpuscale.clusterstate.template_nodes import Blueprint
from gpuscale.clusterstate.validation import Fault, configuration_faults
from gpuscale.hardware.corrections import corrected
from gpuscale.hardware.daemons import daemon_key, daemon_pods
from gpuscale.hardware.inventory import Stocktaker
from gpuscale.hardware.learning import learn
from gpuscale.hardware.templates import Template, build_template
from gpuscale.model.codec import fingerprint
from gpuscale.model.config import AutoscalingPolicy, NodeGroup, NodeGroupStatus, NodeTemplate, PolicySpec
from gpuscale.model.meta import epoch
from gpuscale.model.nodes import DELETING, INSTANCE_TYPE
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import DaemonSet
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import Host

T = TypeVar("T")
_TEACHERS = 4


@dataclass(eq=False)
class GroupView:
    group: NodeGroup
    state: GroupState
    status: NodeGroupStatus
    """Without what was learned under another template or provider."""
    digest: str
    learned: NodeTemplate | None
    promised: Template
    """The template without any correction."""
    blueprint: Blueprint
    provision_time: float
    nodes: list[NodeFacts]
    """Those that are leaving are not among them."""
    unregistered: int = 0
    """Machines on their way that have no node yet."""
    size: int = 0

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def template(self) -> Template:
        return self.blueprint.template


@dataclass
class Survey:
    policy: PolicySpec
    stocktaker: Stocktaker
    faults: list[Fault]
    now: float
    policy_problem: str
    """Why the policy cannot be used. The defaults would lift its pause and its limits, so nothing is done then."""
    nodes: dict[str, NodeFacts] = field(default_factory=dict)
    groups: dict[str, GroupView] = field(default_factory=dict)


class Surveyor:
    """Keeps what it has worked out for as long as the objects behind it stay the same."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kept: dict[object, tuple[object, Any]] = {}
        self._facts: dict[str, NodeFacts] = {}

    def _memo(self, name: object, inputs: object, compute: Callable[[], T]) -> T:
        kept = self._kept.get(name)
        value: T = kept[1] if kept and kept[0] == inputs else compute()
        self._kept[name] = inputs, value
        return value

    def survey(self, state: State, now: float) -> Survey:
        snapshot = self._cluster.snapshot
        specs = [(group.name, group.spec) for group in snapshot.all(NodeGroup).values()]
        policies = [(policy.name, policy.spec) for policy in snapshot.all(AutoscalingPolicy).values()]
        faults, stocktaker, selectors = self._memo("configuration", (specs, policies), self._configure)
        survey = Survey(snapshot.policy, stocktaker, faults, now, _policy_problem(snapshot, faults))
        members: dict[str, list[NodeFacts]] = {name: [] for name in selectors}
        for name in sorted(self._cluster.hosts):
            host, facts = self._cluster.hosts[name], self._facts.get(name)
            if facts is None or facts.host is not host:
                facts = NodeFacts.of(host, stocktaker.inventory(host), _group_of(host, selectors))
            facts.created = state.appeared.get(name, facts.created)
            survey.nodes[name] = facts
            if facts.group:
                members[facts.group].append(facts)
            else:
                facts.phase = Phase.READY if facts.ready else Phase.UNREADY
        self._facts = survey.nodes
        daemon_sets = [(key, each.spec) for key, each in snapshot.all(DaemonSet).items()]
        daemons = self._memo("daemons", daemon_sets, object)
        for name, nodes in members.items():
            group = snapshot.all(NodeGroup)[name]
            known = state.groups.get(name) or GroupState(group.status)
            survey.groups[name] = self._view(group, known, _staying(nodes, known, state), survey, daemons, now)
        for name in state.unwanted:
            if name in survey.nodes and survey.nodes[name].phase is Phase.STARTING:
                survey.nodes[name].phase = Phase.UNWANTED
        return survey

    def _configure(self) -> tuple[list[Fault], Stocktaker, dict[str, dict[str, str]]]:
        snapshot = self._cluster.snapshot
        self._facts = {}
        self._kept.clear()
        faults = configuration_faults(snapshot)
        faulty = {fault.obj.name for fault in faults if isinstance(fault.obj, NodeGroup)}
        groups = sorted(snapshot.all(NodeGroup).items())
        return faults, Stocktaker(snapshot.policy), {name: g.selector for name, g in groups if name not in faulty}

    def _view(
        self, group: NodeGroup, known: GroupState, nodes: list[NodeFacts], survey: Survey, daemons: object, now: float
    ) -> GroupView:
        cluster, name, spec = self._cluster, group.name, group.spec
        digest = self._memo((name, "digest"), None, lambda: spec_digest(group))
        status = known.status
        if status.spec_digest not in ("", digest):
            status = NodeGroupStatus(status.target_size, last_scale_up=status.last_scale_up)
        deadline = (spec.max_node_provision_time or survey.policy.max_node_provision_time).seconds
        teachers = self._teachers(group, known, status.learned_template, nodes, now - deadline)
        learned = status.learned_template
        if teachers:
            hosts = [facts.host for facts in teachers]
            looks = [(host.node, [view.pool.layout for view in host.views]) for host in hosts]
            own = [spec.unit.label] if spec.unit else []
            learned = self._memo((name, "lesson"), looks, lambda: learn(hosts, spec.startup_taints, own))
        template = promised = self._memo(
            (name, "template"), (learned, known.template), lambda: build_template(group, learned, known.template)
        )
        if (fix := status.template_correction) and (fix.until is None or now < epoch(fix.until)):
            template = self._memo((name, "corrected"), (promised, fix), lambda: corrected(promised, fix))
        running = [pod for pod in teachers[0].pods if pod.belongs_to_node] if teachers else []
        blueprint = self._memo(
            (name, "blueprint"),
            (template, cluster.kinds, daemons, sorted(map(daemon_key, running))),
            lambda: Blueprint(cluster, group, template, daemon_pods(cluster.snapshot, running), survey.stocktaker),
        )
        for facts in nodes:
            facts.phase = phase_of(facts, template, spec.startup_taints, young=now - facts.created < deadline)
        view = GroupView(group, known, status, digest, learned, promised, blueprint, deadline, nodes, size=len(nodes))
        if report := known.report:
            machines = {machine.provider_id for machine in report.machines}
            registered = sum(facts.host.node.spec.provider_id in machines for facts in nodes)
            view.size, view.unregistered = report.target, max(0, report.target - registered - known.overdue)
        elif status.last_scale_up and now - epoch(status.last_scale_up) < deadline and status.target_size > len(nodes):
            view.size, view.unregistered = status.target_size, status.target_size - len(nodes)
        return view

    def _teachers(
        self, group: NodeGroup, known: GroupState, remembered: NodeTemplate | None, nodes: list[NodeFacts], old: float
    ) -> list[NodeFacts]:
        """The healthy nodes to learn from: the newest of those that offer the most."""
        if not nodes:
            return []
        if remembered and all(f.host.labels.get(INSTANCE_TYPE, "") != remembered.instance_type for f in nodes):
            remembered = None  # the provider has changed the machines
        expected = self._memo(
            (group.name, "expected"),
            (remembered, known.template),
            lambda: build_template(group, remembered, known.template),
        )
        healthy = [
            facts
            for facts in nodes
            if facts.ready
            and not (facts.hides_gpus or facts.inventory.broken_pool)
            and (expected.required if facts.created < old else expected.awaited) <= facts.inventory.offered
        ]
        best = heapq.nlargest(_TEACHERS, healthy, key=lambda facts: (len(facts.inventory.offered), facts.created))
        return [facts for facts in best if facts.inventory.offered == best[0].inventory.offered]


def spec_digest(group: NodeGroup) -> str:
    return hashlib.sha256(fingerprint((group.spec.template, group.spec.provider))).hexdigest()[:16]


def _policy_problem(snapshot: Snapshot, faults: list[Fault]) -> str:
    key = AutoscalingPolicy, "default"
    if AutoscalingPolicy in snapshot.unknown and key not in snapshot.origins:
        return f"the AutoscalingPolicy cannot be read ({snapshot.unknown[AutoscalingPolicy]})"
    if key in snapshot.invalid or any((type(fault.obj), fault.obj.name) == key for fault in faults):
        return "the AutoscalingPolicy cannot be used"
    return ""


def _group_of(host: Host, selectors: dict[str, dict[str, str]]) -> str:
    """A node that two groups select, through labels that neither template foresaw, is left alone."""
    labels = host.labels.items()
    matching = [name for name, selector in selectors.items() if selector.items() <= labels]
    return matching[0] if len(matching) == 1 else ""


def _staying(nodes: list[NodeFacts], known: GroupState, state: State) -> list[NodeFacts]:
    machines = {m.provider_id: m.state for m in known.report.machines} if known.report else {}
    staying = []
    for facts in nodes:
        node = facts.host.node
        machine = machines.get(node.spec.provider_id)
        going = machine == "deleting" or (not machine and known.report and DELETING in node.metadata.annotations)
        if going or node.metadata.deletion_timestamp or facts.host.name in state.deleted:
            facts.phase = Phase.LEAVING
        else:
            staying.append(facts)
    return staying
