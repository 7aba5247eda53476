"""Picks the reader for a manifest's kind, and searches any other kind for pod templates."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from gpuscale.model.codec import Json
from gpuscale.model.operators import KUBEFLOW_JOBS
from gpuscale.model.pod_sets import batch, kserve, kserve_llm, leader_worker, ray, trainer
from gpuscale.model.pod_sets.expansion import Expansion, PodSet, Referents
from gpuscale.model.pod_sets.parts import Part, part_of
from gpuscale.model.pod_sets.podless import RUNTIMES

UNREAD = "it may make pods, but gpuscale finds no pod template in it"
_READERS: dict[tuple[str, str], Callable[[Part], Expansion]] = {
    ("batch", "CronJob"): batch.cron_job,
    ("jobset.x-k8s.io", "JobSet"): batch.job_set,
    ("batch.volcano.sh", "Job"): batch.volcano_job,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): leader_worker.leader_worker_set,
    **{("kubeflow.org", kind): batch.kubeflow_job for kind in KUBEFLOW_JOBS},
    **{("ray.io", kind): ray.ray_workload for kind in ("RayCluster", "RayJob", "RayCronJob", "RayService")},
}
_COMPOSERS: dict[tuple[str, str], Callable[[Part, Referents], Expansion]] = {
    ("trainer.kubeflow.org", "TrainJob"): trainer.train_job,
    ("serving.kserve.io", "InferenceService"): kserve.inference_service,
    ("serving.kserve.io", "LLMInferenceService"): kserve_llm.llm_inference_service,
}
_COUNT_FIELDS = ("replicas", "parallelism", "numOfHosts")
_TEMPLATE_FIELDS = ("template", "leaderTemplate", "workerTemplate", "podTemplate")


def is_composed(api_version: str, kind: str) -> bool:
    """Whether its pods are put together from pieces, so that no pod template is written out in it."""
    return (api_version.rpartition("/")[0], kind) in _COMPOSERS


def has_reader(api_version: str, kind: str) -> bool:
    return is_composed(api_version, kind) or (api_version.rpartition("/")[0], kind) in _READERS


class ManifestReader:
    """Reads workloads in the light of the runtimes that come with them."""

    def __init__(self, manifests: Iterable[tuple[str, str, Json]], namespace: str) -> None:
        """Each manifest is its file, kind and data. `namespace` is for those that name none."""
        self._namespace = namespace
        self._runtimes = [each for each in manifests if each[1] in RUNTIMES]
        self._parts: dict[tuple[str, str], list[Part]] = {}

    def namespace_of(self, data: Json) -> str:
        meta = data.get("metadata")
        return str((isinstance(meta, dict) and meta.get("namespace")) or self._namespace)

    def read(self, api_version: str, kind: str, data: Json) -> Expansion:
        manifest = part_of({field: data.get(field) for field in ("metadata", "spec")})
        manifest.update(apiVersion=api_version, kind=kind)
        referents = partial(self._referents, self.namespace_of(data))
        if expansion := _by_kind(manifest, referents):
            return expansion
        found = list(_search(manifest.get("spec"), (), referents))
        pod_sets, notes = [s for each in found for s in each.pod_sets], [n for each in found for n in each.notes]
        return Expansion(pod_sets, notes if found else [UNREAD], any(each.open_ended for each in found))

    def _referents(self, namespace: str, kind: str) -> list[Part]:
        # A config that the namespace lacks is looked for in KServe's own, which may have any name.
        anywhere = kind.startswith("Cluster") or kind == "LLMInferenceServiceConfig"
        if (namespace, kind) not in self._parts:
            found = [(file, data) for file, each, data in self._runtimes if each == kind]
            found.sort(key=lambda each: self.namespace_of(each[1]) == namespace)
            self._parts[namespace, kind] = [
                part_of(data, f"its {kind} in {file}: ")
                for file, data in found
                if anywhere or self.namespace_of(data) == namespace
            ]
        return self._parts[namespace, kind]


def _by_kind(manifest: Part, referents: Referents) -> Expansion | None:
    key = str(manifest.get("apiVersion")).rpartition("/")[0], str(manifest.get("kind"))
    if key in _COMPOSERS:
        return _COMPOSERS[key](manifest, referents)
    return _READERS[key](manifest) if key in _READERS else None


def _search(data: Any, above: tuple[Part, ...], referents: Referents) -> Iterator[Expansion]:
    if isinstance(data, list):
        for item in data:
            yield from _search(item, above, referents)
    elif isinstance(data, Part):
        if embedded := _by_kind(data, referents):  # as in an AppWrapper
            yield embedded
            return
        above = (*above, data)
        for name, value in data.items():
            spec = value.get("spec") if name in _TEMPLATE_FIELDS and isinstance(value, Part) else None
            if isinstance(spec, Part) and "containers" in spec:
                count = math.prod(_multiplier(holder, field) for holder in above for field in _COUNT_FIELDS)
                if name == "workerTemplate":
                    count *= max(_multiplier(data, "size") - ("leaderTemplate" in data), 0)
                yield Expansion([PodSet("", value, count)])
            elif name not in ("status", "metadata"):
                yield from _search(value, above, referents)


def _multiplier(holder: Part, field: str) -> int:
    """Some kinds keep their templates under `replicas`."""
    return 1 if isinstance(holder.get(field), dict | list) else holder.count(field, 1)
