"""Plays Kueue's part: makes each ProvisioningRequest when it arrives, and holds its pods until it is answered."""

from functools import partial

from msgspec.structs import replace

from gpuscale.model.pods import Gate, Pod
from gpuscale.model.provisioning import ProvisioningRequest, consumed_request
from gpuscale.simulation.cluster.world import World
from gpuscale.simulation.workload.jobs import arrival_of

_GATE = Gate("simulate.gpuscale.dev/provisioning-request")


class Provisioning:
    def __init__(self, world: World) -> None:
        self._world = world
        self._unanswered: set[str] = set()
        self.last_arrival = 0.0
        for request in list(world.snapshot.all(ProvisioningRequest).values()):
            if request.is_ours and request.is_open:
                arrival = arrival_of(request)
                self._unanswered.add(request.key)
                self.last_arrival = max(self.last_arrival, arrival)
                world.snapshot.remove(ProvisioningRequest, request.key)
                world.clock.after(arrival, partial(self.put, request))

    def gated(self, pod: Pod) -> Pod:
        if not self._unanswered or consumed_request(pod) not in self._unanswered:
            return pod
        return replace(pod, spec=replace(pod.spec, scheduling_gates=(*pod.spec.scheduling_gates, _GATE)))

    def put(self, request: ProvisioningRequest) -> None:
        world = self._world
        world.snapshot.put(request)
        world.touched[""], world.nodes_changed = None, True
        if not request.is_open:
            self._unanswered.discard(request.key)
            for pod in world.snapshot.pending_pods():
                if consumed_request(pod) == request.key:
                    gates = tuple(gate for gate in pod.spec.scheduling_gates if gate != _GATE)
                    world.put_pod(replace(pod, spec=replace(pod.spec, scheduling_gates=gates)))
