from gpuscale.model.pods import Pod
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.refusal import Refusal
from tests.builders import snapshot_of


def answers(*objects, of="default/it"):
    """What the model says of one pod on each node: a Grant or a Refusal, and the host."""
    cluster = Cluster(snapshot_of(*objects))
    pod_class = cluster.pod_classes.class_of(cluster.snapshot.get(Pod, of))
    return {name: (cluster.filters.check(pod_class, host), host) for name, host in cluster.nodes.items()}


def causes(*objects):
    return {
        name: answer.cause if isinstance(answer, Refusal) else "fits" for name, (answer, _) in answers(*objects).items()
    }


def granted(*objects):
    """On the only node: the devices that the pod gets, or the cause of its refusal."""
    ((answer, host),) = answers(*objects).values()
    if isinstance(answer, Refusal):
        return answer.cause
    return [host.views[pick.view].pool.layout.devices[pick.device].name for pick in answer.picks]
