"""KServe's LLMInferenceService."""

from gpuscale.model.pod_sets.expansion import Expansion, PodSet, Referents, named
from gpuscale.model.pod_sets.kserve import STOP, STOPPED
from gpuscale.model.pod_sets.leader_worker import groups_of
from gpuscale.model.pod_sets.parts import Part

_PRESET = Part(containers=[Part(name="main")])
"""KServe's own presets add this container, and ask for no resources for it."""


def llm_inference_service(manifest: Part, referents: Referents) -> Expansion:
    if manifest.part("metadata", "annotations").flag(STOP):
        return Expansion(notes=[STOPPED])
    expansion, spec = Expansion(open_ended=True), Part()
    for name in (each.text("name") for each in manifest.part("spec").parts("baseRefs")):
        if config := named(referents("LLMInferenceServiceConfig"), name):
            spec = spec.merged(config.part("spec"))
        else:
            expansion.notes.append(f"LLMInferenceServiceConfig {name} is not among the files, and is left out")
    spec = spec.merged(manifest.part("spec"))
    expansion.pod_sets += _stage(manifest, "", spec)
    if spec.get("prefill") is not None:
        expansion.pod_sets += _stage(manifest, "prefill", spec.part("prefill"))
    scheduler = spec.part("router", "scheduler")
    if scheduler.part("template"):
        expansion.pod_sets.append(PodSet("scheduler", _template(scheduler, "template"), scheduler.count("replicas", 1)))
    return expansion


def _stage(manifest: Part, stage: str, spec: Part) -> list[PodSet]:
    replicas = spec.count("replicas", spec.part("scaling").count("minReplicas", 1))
    if spec.get("worker") is None:
        return [PodSet(stage or "main", _template(spec, "template"), replicas)]
    leader = _template(spec, "template") if spec.part("template") else Part()
    return groups_of(manifest, stage, leader, _template(spec, "worker"), _size(spec.part("parallelism")), replicas)


def _template(spec: Part, field: str) -> Part:
    pod = spec.part(field)
    return Part(metadata=spec.only("labels", "annotations"), spec=pod if pod.get("containers") else pod.merged(_PRESET))


def _size(parallelism: Part) -> int:
    data, local = parallelism.count("data", 0), parallelism.count("dataLocal", 0)
    return max(data // max(local, 1) if data or local else parallelism.count("pipeline", 1), 1)
