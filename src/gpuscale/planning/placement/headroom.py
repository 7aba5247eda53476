"""Room kept free for pods that have not arrived yet."""

from gpuscale.model.admission import admit
from gpuscale.model.meta import ObjectMeta
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot


class HeadroomPod(Pod, frozen=True):
    """It exists only in the scheduler model."""

    entry: str = ""


def headroom_pods(snapshot: Snapshot) -> list[Pod]:
    pods: list[Pod] = []
    for entry in snapshot.policy.headroom:
        labels = {"gpuscale.dev/headroom": entry.name}
        spec = admit(Pod(ObjectMeta(entry.name, entry.namespace), entry.pod_spec), snapshot).spec
        names = (f"{entry.name}:{i}" for i in range(entry.replicas))  # which no real pod can have
        pods += (
            HeadroomPod(ObjectMeta(name, entry.namespace, labels=labels), spec, entry=entry.name) for name in names
        )
    return pods


def headroom_name(pod: Pod) -> str:
    """The entry that this pod stands in for, or '' for a real pod."""
    return pod.entry if isinstance(pod, HeadroomPod) else ""
