"""The cluster's nodes sorted into groups, each node with its phase and each group with its template."""

import hashlib
import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gpuscale.clusterstate.memory import ControllerMemory, GroupMemory
from gpuscale.clusterstate.nodes import NodeState, Phase, phase_of
from gpuscale.clusterstate.template_nodes import TemplateNode
from gpuscale.clusterstate.validation import ConfigError, configuration_errors
from gpuscale.hardware.corrections import corrected
from gpuscale.hardware.daemons import daemon_key, daemon_pods
from gpuscale.hardware.inventory import InventoryCache
from gpuscale.hardware.learning import learn
from gpuscale.hardware.templates import Template, build_template
from gpuscale.model.codec import fingerprint
from gpuscale.model.config import AutoscalingPolicy, NodeGroup, NodeGroupStatus, NodeTemplate, PolicySpec
from gpuscale.model.meta import epoch
from gpuscale.model.nodes import DELETING, INSTANCE_TYPE
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import DaemonSet
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo

T = TypeVar("T")
_SAMPLE_NODES = 4


@dataclass(eq=False)
class GroupInfo:
    group: NodeGroup
    memory: GroupMemory
    status: NodeGroupStatus
    """Without what was learned under another template or provider."""
    digest: str
    learned: NodeTemplate | None
    uncorrected: Template
    """The template without any correction."""
    template_node: TemplateNode
    provision_time: float
    nodes: list[NodeState]
    """Those that are leaving are not among them."""
    unregistered: int = 0
    """Machines on their way that have no node yet."""
    size: int = 0

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def template(self) -> Template:
        return self.template_node.template


@dataclass
class ClusterState:
    policy: PolicySpec
    inventories: InventoryCache
    errors: list[ConfigError]
    now: float
    policy_problem: str
    """Why the policy cannot be used. The defaults would lift its pause and its limits, so nothing is done then."""
    nodes: dict[str, NodeState] = field(default_factory=dict)
    groups: dict[str, GroupInfo] = field(default_factory=dict)


class ClusterStateBuilder:
    """Keeps what it has worked out for as long as the objects behind it stay the same."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._kept: dict[object, tuple[object, Any]] = {}
        self._facts: dict[str, NodeState] = {}

    def _memo(self, name: object, inputs: object, compute: Callable[[], T]) -> T:
        kept = self._kept.get(name)
        value: T = kept[1] if kept and kept[0] == inputs else compute()
        self._kept[name] = inputs, value
        return value

    def build(self, memory: ControllerMemory, now: float) -> ClusterState:
        snapshot = self._cluster.snapshot
        specs = [(group.name, group.spec) for group in snapshot.all(NodeGroup).values()]
        policies = [(policy.name, policy.spec) for policy in snapshot.all(AutoscalingPolicy).values()]
        errors, inventories, selectors = self._memo("configuration", (specs, policies), self._configure)
        state = ClusterState(snapshot.policy, inventories, errors, now, _policy_problem(snapshot, errors))
        members: dict[str, list[NodeState]] = {name: [] for name in selectors}
        for name in sorted(self._cluster.nodes):
            node_info, node = self._cluster.nodes[name], self._facts.get(name)
            if node is None or node.info is not node_info:
                node = NodeState.of(node_info, inventories.inventory(node_info), _group_of(node_info, selectors))
            node.created = memory.appeared.get(name, node.created)
            state.nodes[name] = node
            if node.group:
                members[node.group].append(node)
            else:
                node.phase = Phase.READY if node.ready else Phase.UNREADY
        self._facts = state.nodes
        daemon_sets = [(key, each.spec) for key, each in snapshot.all(DaemonSet).items()]
        daemons = self._memo("daemons", daemon_sets, object)
        for name, nodes in members.items():
            group = snapshot.all(NodeGroup)[name]
            known = memory.groups.get(name) or GroupMemory(group.status)
            state.groups[name] = self._view(group, known, _staying(nodes, known, memory), state, daemons, now)
        for name in memory.surplus:
            if name in state.nodes and state.nodes[name].phase is Phase.STARTING:
                state.nodes[name].phase = Phase.SURPLUS
        return state

    def _configure(self) -> tuple[list[ConfigError], InventoryCache, dict[str, dict[str, str]]]:
        snapshot = self._cluster.snapshot
        self._facts = {}
        self._kept.clear()
        errors = configuration_errors(snapshot)
        faulty = {error.obj.name for error in errors if isinstance(error.obj, NodeGroup)}
        groups = sorted(snapshot.all(NodeGroup).items())
        return errors, InventoryCache(snapshot.policy), {name: g.selector for name, g in groups if name not in faulty}

    def _view(
        self,
        group: NodeGroup,
        known: GroupMemory,
        nodes: list[NodeState],
        state: ClusterState,
        daemons: object,
        now: float,
    ) -> GroupInfo:
        cluster, name, spec = self._cluster, group.name, group.spec
        digest = self._memo((name, "digest"), None, lambda: spec_digest(group))
        status = known.status
        if status.spec_digest not in ("", digest):
            status = NodeGroupStatus(status.target_size, last_scale_up=status.last_scale_up)
        deadline = (spec.max_node_provision_time or state.policy.max_node_provision_time).seconds
        samples = self._sample_nodes(group, known, status.learned_template, nodes, now - deadline)
        learned = status.learned_template
        if samples:
            node_infos = [node.info for node in samples]
            looks = [(node_info.node, [view.pool.layout for view in node_info.views]) for node_info in node_infos]
            own = [spec.unit.label] if spec.unit else []
            learned = self._memo((name, "lesson"), looks, lambda: learn(node_infos, spec.startup_taints, own))
        template = uncorrected = self._memo(
            (name, "template"), (learned, known.template), lambda: build_template(group, learned, known.template)
        )
        if (fix := status.template_correction) and (fix.until is None or now < epoch(fix.until)):
            template = self._memo((name, "corrected"), (uncorrected, fix), lambda: corrected(uncorrected, fix))
        running = [pod for pod in samples[0].pods if pod.belongs_to_node] if samples else []
        template_node = self._memo(
            (name, "blueprint"),
            (template, cluster.pod_classes, daemons, sorted(map(daemon_key, running))),
            lambda: TemplateNode(cluster, group, template, daemon_pods(cluster.snapshot, running), state.inventories),
        )
        for node in nodes:
            node.phase = phase_of(node, template, spec.startup_taints, young=now - node.created < deadline)
        view = GroupInfo(
            group, known, status, digest, learned, uncorrected, template_node, deadline, nodes, size=len(nodes)
        )
        if report := known.report:
            machines = {machine.provider_id for machine in report.machines}
            registered = sum(node.info.node.spec.provider_id in machines for node in nodes)
            view.size, view.unregistered = report.target, max(0, report.target - registered - known.overdue)
        elif status.last_scale_up and now - epoch(status.last_scale_up) < deadline and status.target_size > len(nodes):
            view.size, view.unregistered = status.target_size, status.target_size - len(nodes)
        return view

    def _sample_nodes(
        self, group: NodeGroup, known: GroupMemory, remembered: NodeTemplate | None, nodes: list[NodeState], old: float
    ) -> list[NodeState]:
        """The healthy nodes to learn from: the newest of those that offer the most."""
        if not nodes:
            return []
        if remembered and all(each.info.labels.get(INSTANCE_TYPE, "") != remembered.instance_type for each in nodes):
            remembered = None  # the provider has changed the machines
        expected = self._memo(
            (group.name, "expected"),
            (remembered, known.template),
            lambda: build_template(group, remembered, known.template),
        )
        healthy = [
            node
            for node in nodes
            if node.ready
            and not (node.hides_gpus or node.inventory.broken_pool)
            and (expected.required if node.created < old else expected.awaited) <= node.inventory.offered
        ]
        best = heapq.nlargest(_SAMPLE_NODES, healthy, key=lambda node: (len(node.inventory.offered), node.created))
        return [node for node in best if node.inventory.offered == best[0].inventory.offered]


def spec_digest(group: NodeGroup) -> str:
    return hashlib.sha256(fingerprint((group.spec.template, group.spec.provider))).hexdigest()[:16]


def _policy_problem(snapshot: Snapshot, errors: list[ConfigError]) -> str:
    key = AutoscalingPolicy, "default"
    if AutoscalingPolicy in snapshot.unknown and key not in snapshot.origins:
        return f"the AutoscalingPolicy cannot be read ({snapshot.unknown[AutoscalingPolicy]})"
    if key in snapshot.invalid or any((type(error.obj), error.obj.name) == key for error in errors):
        return "the AutoscalingPolicy cannot be used"
    return ""


def _group_of(node: NodeInfo, selectors: dict[str, dict[str, str]]) -> str:
    """A node that two groups select, through labels that neither template foresaw, is left alone."""
    labels = node.labels.items()
    matching = [name for name, selector in selectors.items() if selector.items() <= labels]
    return matching[0] if len(matching) == 1 else ""


def _staying(nodes: list[NodeState], known: GroupMemory, memory: ControllerMemory) -> list[NodeState]:
    machines = {m.provider_id: m.state for m in known.report.machines} if known.report else {}
    staying = []
    for node_state in nodes:
        node = node_state.info.node
        machine = machines.get(node.spec.provider_id)
        going = machine == "deleting" or (not machine and known.report and DELETING in node.metadata.annotations)
        if going or node.metadata.deletion_timestamp or node_state.info.name in memory.deleted:
            node_state.phase = Phase.LEAVING
        else:
            staying.append(node_state)
    return staying
