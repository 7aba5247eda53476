"""The kinds that a dump lacks, where an answer rests on their being empty."""

from gpuscale.model.config import NodeGroup
from gpuscale.model.dra import DeviceClass, ResourceSlice
from gpuscale.model.kinds import KIND_OF
from gpuscale.model.meta import Object
from gpuscale.model.nodes import Node
from gpuscale.model.policies import PodDisruptionBudget
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.storage import PersistentVolumeClaim


def absences(snapshot: Snapshot, *, scaling: bool = True, removing: bool = False) -> list[str]:
    notes = []
    if scaling and not snapshot.all(NodeGroup):
        notes.append(
            "no NodeGroup is known, so nothing can be added or removed; `gpuscale discover` prints some for -f"
        )
    if snapshot.from_dump and snapshot.taken_at is None:
        pending = snapshot.pending_pods()
        claims = any(pod.spec.resource_claims for pod in pending)
        resting: dict[type[Object], bool] = {
            Node: True,
            DeviceClass: claims,
            ResourceSlice: claims,
            PersistentVolumeClaim: any(v.persistent_volume_claim for pod in pending for v in pod.spec.volumes),
            PodDisruptionBudget: removing,
        }
        absent = [s for s, rests in resting.items() if rests and not snapshot.all(s) and s not in snapshot.unknown]
        if absent:
            notes.append(
                f"the dump has no {' or '.join(KIND_OF[s].plural for s in absent)}; the answer assumes none exist"
            )
    return notes
