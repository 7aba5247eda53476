"""Decides which pods to try, and where, before anything is created."""

import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import NodeState
from gpuscale.hardware.gpu_sets import GpuSet, Sharing
from gpuscale.hardware.taints import is_transient_taint
from gpuscale.model.admission import admit
from gpuscale.model.codec import Json, convert, decode
from gpuscale.model.dra import DeviceClass, ResourceClaimTemplate
from gpuscale.model.kinds import KIND_OF
from gpuscale.model.meta import Taint
from gpuscale.model.pods import Pod
from gpuscale.model.policies import RuntimeClass
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.planner import Planner
from gpuscale.probing import probe_pods
from gpuscale.probing.probe_pods import DEFAULT_IMAGE, RUN_LABEL, Request
from gpuscale.scheduling.refusal import UNKNOWN, Refusal

_USUAL = Request("nvidia.com/gpu")


@dataclass(frozen=True)
class Wishes:
    namespace: str
    seconds: float
    request: Request | None = None
    """None takes whatever the nodes offer."""
    pod_spec: Json | None = None
    image: str = DEFAULT_IMAGE
    every_node: bool = False
    allow_scale_up: bool = False


@dataclass
class Attempt:
    title: str
    manifest: Json
    request: Request | None
    """None for the user's own pod."""
    template: Json | None = None
    """The ResourceClaimTemplate that it needs."""
    target: str = ""
    """The node that it is about, if every node is probed."""
    hopeless: Pod | None = None
    """Set if no node has room and none may come. It is then explained without being created."""

    @property
    def name(self) -> str:
        return str(self.manifest["metadata"]["name"])


class AttemptPlanner:
    """It adds the claim templates of its attempts to the snapshot, where a diagnosis will look for them."""

    def __init__(self, snapshot: Snapshot, wishes: Wishes, dra_version: str, now: float) -> None:
        self.run_id = secrets.token_hex(4)
        self._snapshot = snapshot
        self._wishes = wishes
        self._dra_version = dra_version
        self._planner = Planner(snapshot)
        self.state = self._planner.cluster_state(ControllerMemory(), now)
        self._with_gpus = [node for node in self.state.nodes.values() if node.inventory.gpus]

    def attempts(self) -> Iterator[Attempt]:
        if self._wishes.every_node and self._with_gpus:
            for i, node in enumerate(self._with_gpus):
                gpus = max(node.inventory.gpus, key=lambda each: each.allocatable - each.used)
                # nvidia-smi sees only what its pod was given. A sharing plugin may refuse more than one replica.
                count = 1 if gpus.sharing else max(gpus.free, 1)
                request = self._wishes.request or self._request_for(gpus, node.info.free)._replace(amount=count)
                yield self._attempt(f"{self.run_id}-{i}", request, node)
        else:
            yield self._attempt(self.run_id, self._wishes.request or self._most_offered(), None)

    def _request_for(self, gpus: GpuSet, free: Mapping[str, int]) -> Request:
        if gpus.via == "dra":
            partitioned = gpus.sharing == Sharing("mig") and "mig.nvidia.com" in self._snapshot.all(DeviceClass)
            return Request(device_class="mig.nvidia.com" if partitioned else gpus.names[0])
        if gpus.names:  # several where MIG profiles are mixed
            return Request(max(gpus.names, key=lambda name: free.get(name, 0)))
        return Request("amd.com/gpu") if gpus.vendor == "amd" else _USUAL

    def _most_offered(self) -> Request:
        real = [(gpus, node.info.free) for node in self._with_gpus for gpus in node.inventory.gpus]
        with_room = [(gpus, free) for gpus, free in real if gpus.allocatable > gpus.used]
        template_nodes = [group.template_node for group in self.state.groups.values()]
        planned = [(gpus, each.allocatable) for each in template_nodes for gpus in each.inventory.gpus]
        offers = Counter(self._request_for(gpus, free) for gpus, free in with_room or real or planned)
        return offers.most_common(1)[0][0] if offers else _USUAL

    def _taints(self, target: NodeState | None) -> list[Taint]:
        """Those that mark a GPU node. One that tells of its state should keep a probe off too."""
        taints = [Taint("nvidia.com/gpu")]
        taints += (taint for node in ([target] if target else self._with_gpus) for taint in node.info.taints)
        if self._wishes.allow_scale_up:
            taints += (
                t for v in self.state.groups.values() if v.template_node.inventory.gpus for t in v.template.taints
            )
        return [taint for taint in taints if not is_transient_taint(taint)]

    def _attempt(self, suffix: str, request: Request, target: NodeState | None) -> Attempt:
        wishes, name = self._wishes, f"gpuscale-probe-{suffix}"
        meta = {"name": name, "namespace": wishes.namespace, "labels": {RUN_LABEL: self.run_id}}
        needs_runtime = request.resource and request.is_nvidia and "nvidia" in self._snapshot.all(RuntimeClass)
        runtime = "nvidia" if needs_runtime else ""
        spec = wishes.pod_spec or probe_pods.own_spec(name, request, wishes.image, self._taints(target), runtime)
        attempt = Attempt(
            f"GPU probe on {target.info.name}" if target else "GPU probe",
            probe_pods.pod(meta, spec, wishes.seconds, allow_scale_up=wishes.allow_scale_up),
            None if wishes.pod_spec else request,
            target=target.info.name if target else "",
        )
        if request.device_class and not wishes.pod_spec:
            attempt.template = probe_pods.claim_template(meta, request, self._dra_version)
            self._snapshot.put(decode(KIND_OF[ResourceClaimTemplate], self._dra_version, attempt.template))
        if target or not wishes.allow_scale_up:
            node = self._node_with_room(attempt.manifest, [target] if target else list(self.state.nodes.values()))
            if node or target:
                attempt.manifest = probe_pods.pinned(attempt.manifest, node or attempt.target)
            attempt.hopeless = None if node else self._modelled(attempt.manifest)
        return attempt

    def _modelled(self, manifest: Json) -> Pod:
        return admit(convert({**manifest, "status": {"phase": "Pending"}}, Pod), self._snapshot)

    def _node_with_room(self, manifest: Json, nodes: list[NodeState]) -> str:
        """Or else one of which the model cannot tell."""
        cluster = self._planner.cluster
        pod_class, doubtful = cluster.pod_classes.class_of(self._modelled(manifest)), ""
        for node in sorted(nodes, key=lambda each: not each.inventory.gpus):
            answer = cluster.filters.check(pod_class, node.info)
            if not isinstance(answer, Refusal):
                return node.name
            if answer.cause == UNKNOWN:
                doubtful = doubtful or node.name
        return doubtful
