"""Turns each workload under -f into pods, or says why it has none."""

from collections.abc import Sequence

from gpuscale.model.admission import admit
from gpuscale.model.meta import Object, OwnerReference
from gpuscale.model.operators import OperatedWorkload
from gpuscale.model.pod_sets.expansion import name_of
from gpuscale.model.pod_sets.parts import part_of
from gpuscale.model.pod_sets.podless import is_podless
from gpuscale.model.pod_sets.readers import UNREAD, ManifestReader
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.workloads import Job, Workload
from gpuscale.sources.built_in_pods import Expander
from gpuscale.sources.documents import Document
from gpuscale.sources.new_pods import PodMaker
from gpuscale.sources.operator_pods import expand_custom

_FINISHED = "it has finished, and makes no more pods"


class WorkloadExpander:
    def __init__(self, snapshot: Snapshot, overlay: Sequence[tuple[str, Document]], namespace: str) -> None:
        self._snapshot = snapshot
        self._maker = PodMaker(snapshot)
        self._reader = ManifestReader(((origin, each.kind, each.data) for origin, each in overlay), namespace)
        self._given = {self._identity(each) for _, each in overlay}
        self.marked = self._maker.marked

    def expand(self, document: Document, obj: Object | None) -> list[str]:
        """Returns notes about it."""
        if isinstance(obj, Pod):
            existing = self._snapshot.get(Pod, obj.key)
            if existing is None or not existing.spec.node_name or existing.finished:
                self._snapshot.put(admit(obj, self._snapshot))
            return []
        if is_podless(document.api_version, document.kind) or self._owner_is_given(document):
            return []
        if isinstance(obj, Job | OperatedWorkload) and _has_ended(obj):
            return [_FINISHED]
        if isinstance(obj, Workload):
            return Expander(self._maker).expand(obj)
        return self._expand_custom(document)

    def _expand_custom(self, document: Document) -> list[str]:
        expansion = self._reader.read(document.api_version, document.kind, document.data)
        name = name_of(part_of({"metadata": document.data.get("metadata")}))
        owner = OwnerReference(document.api_version, document.kind, name, controller=True)
        hollow = [each for each in expansion.pod_sets if not each.template.part("spec").get("containers")]
        expansion.pod_sets = [each for each in expansion.pod_sets if each not in hollow]
        expansion.notes += (f"its {each.role or 'job'} has no containers, and is not counted" for each in hollow)
        if not expansion.notes and not any(each.size and each.groups for each in expansion.pod_sets):
            expansion.notes.append("it asks for no pods" if expansion.pod_sets else UNREAD)
        if expansion.pod_sets:
            expand_custom(self._maker, owner, self._reader.namespace_of(document.data), expansion)
        return expansion.notes

    def _identity(self, document: Document) -> tuple[str, str, str]:
        meta = document.data.get("metadata")
        name = meta.get("name") if isinstance(meta, dict) else ""
        return self._reader.namespace_of(document.data), document.kind, str(name)

    def _owner_is_given(self, document: Document) -> bool:
        """Then its pods are the owner's, as in a dump."""
        meta = part_of({"metadata": document.data.get("metadata")}).part("metadata")
        namespace = self._reader.namespace_of(document.data)
        owners = (each for each in meta.parts("ownerReferences") if each.flag("controller"))
        return any((namespace, each.text("kind"), each.text("name")) in self._given for each in owners)


def _has_ended(workload: Job | OperatedWorkload) -> bool:
    """By the manifest's own status. One without a status is taken as a new run."""
    ends = ("Complete", "Completed", "Succeeded", "Failed")
    return any(each.type in ends and each.status == "True" for each in workload.status.conditions)
