"""Room kept free for pods that have not arrived yet."""

from gpuscale.model.admission import admit
from gpuscale.model.meta import ObjectMeta
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot

_MARK = "gpuscale.dev/headroom"


def headroom_pods(snapshot: Snapshot) -> list[Pod]:
    """They exist only in the scheduler model. The colon keeps their names apart from those of real pods."""
    pods = []
    for entry in snapshot.policy.headroom:
        labels = {_MARK: entry.name}
        spec = admit(Pod(ObjectMeta(entry.name, entry.namespace), entry.pod_spec), snapshot).spec
        pods += [
            Pod(ObjectMeta(f"{entry.name}:{i}", entry.namespace, labels=labels), spec) for i in range(entry.replicas)
        ]
    return pods


def headroom_name(pod: Pod) -> str:
    """The entry that this pod stands in for, or '' for a real pod."""
    return pod.metadata.labels.get(_MARK, "") if ":" in pod.metadata.name else ""
