"""KServe's InferenceService."""

from gpuscale.model.pod_sets.expansion import Expansion, Membership, PodSet, Referents, gang_name, named
from gpuscale.model.pod_sets.parts import Part
from gpuscale.model.pods import Resources

STOP = "serving.kserve.io/stop"
STOPPED = f"it makes no pods while it is annotated {STOP}"
_MAIN, _WORKER = "kserve-container", "worker-container"
_SERVERS = (
    "model",
    "sklearn",
    "xgboost",
    "tensorflow",
    "pytorch",
    "triton",
    "onnx",
    "huggingface",
    "pmml",
    "lightgbm",
    "paddle",
    "art",
)
_GPUS = ("nvidia.com/gpu", "amd.com/gpu", "intel.com/gpu", "habana.ai/gaudi")
_USUAL_REQUESTS = {"cpu": "1", "memory": "2Gi"}
"""KServe's defaults as it is installed."""


def inference_service(manifest: Part, referents: Referents) -> Expansion:
    spec, annotations = manifest.part("spec"), manifest.part("metadata", "annotations")
    if annotations.flag(STOP):
        return Expansion(notes=[STOPPED])
    if annotations.text("serving.kserve.io/deploymentMode") == "ModelMesh":
        return Expansion(notes=["ModelMesh serves it from shared pods, which are not counted"])
    expansion = Expansion(open_ended=True)
    for role in ("predictor", "transformer", "explainer"):
        if component := spec.part(role):
            _add_component(expansion, manifest, role, component, referents)
    if spec.get("canary"):
        expansion.notes.append("the pods of spec.canary are not counted")
    return expansion


def _add_component(expansion: Expansion, manifest: Part, role: str, component: Part, referents: Referents) -> None:
    server = next((key for key in _SERVERS if component.get(key) is not None), "")
    runtime = _runtime(component, server, referents) if server and role == "predictor" else Part()
    if runtime is None:
        expansion.notes.append("its ServingRuntime is not among the files, so only what it states itself is counted")
        runtime = Part()
    base = runtime.part("spec")
    pod = base.without("workerSpec").merged(component.without("workerSpec", *_SERVERS))
    if server:
        main = component.part(server).without("name").merged(Part(name=_MAIN))
        pod = pod.merged(Part(containers=[main]))
    replicas = component.count("minReplicas", 1)
    if not replicas:
        expansion.notes.append(f"its {role} can scale to zero, and is counted as one replica")
    pods, membership = [(role, pod, replicas or 1)], None
    if component.get("workerSpec") is not None:
        head, worker, nodes = _multi_node(pod, component.part("workerSpec"), runtime)
        pods = [(role, head, replicas or 1), ("worker", worker, nodes - 1)]
        membership = Membership(gang_name(manifest)) if nodes > 1 else None
    meta = Part()
    for holder in (base, manifest.part("metadata"), component):
        meta = meta.merged(holder.only("labels", "annotations"))
    for name, each, count in pods:
        template = Part(metadata=meta, spec=_with_usual_requests(each))
        expansion.pod_sets.append(PodSet(name, template, count, 1, membership))


def _runtime(component: Part, server: str, referents: Referents) -> Part | None:
    """The one that is named, or else the highest in priority that offers itself for the model's format."""
    model = component.part(server)
    wanted = model.part("modelFormat").text("name") or server
    for kind in ("ServingRuntime", "ClusterServingRuntime"):
        if name := model.text("runtime"):
            found = named(referents(kind), name)
        else:
            offers = [
                (offer.count("priority", 0), runtime)
                for runtime in referents(kind)
                if _suits(runtime.part("spec"), component)
                for offer in runtime.part("spec").parts("supportedModelFormats")
                if offer.text("name") == wanted and offer.flag("autoSelect")
            ]
            found = max(offers, key=lambda offer: offer[0])[1] if offers else None
        if found:
            return found
    return None


def _suits(runtime: Part, component: Part) -> bool:
    alike = (runtime.get("workerSpec") is None) == (component.get("workerSpec") is None)
    return alike and not runtime.flag("disabled") and not runtime.flag("multiModel")


def _multi_node(head: Part, own: Part, runtime: Part) -> tuple[Part, Part, int]:
    """The head's spec and the workers', each with its share of the GPUs, and how many pods there are in all."""
    first = next(iter(own.parts("containers")), Part()).without("name").merged(Part(name=_WORKER))
    worker = runtime.part("spec", "workerSpec").merged(own.without("containers")).merged(Part(containers=[first]))
    pipeline, tensor = (max(worker.count(f"{way}ParallelSize", 1), 1) for way in ("pipeline", "tensor"))
    total, on_head, on_worker = pipeline * tensor, _requested_gpus(head), _requested_gpus(worker)
    if runtime.part("metadata", "annotations").text("multinode/executor-backend") == "mp":
        nodes, on_head, on_worker = pipeline, tensor, tensor
    elif on_worker and max(on_head, on_worker) >= total:
        nodes, on_head = 1, total
    elif on_worker:
        nodes = -(-total // on_worker)
        on_head = on_head or total - on_worker * (nodes - 1)
    else:
        on_head, on_worker = on_head or 1, 1
        nodes = 1 + max(total - on_head, 0)
    return _with_gpus(head, on_head), _with_gpus(worker, on_worker), nodes


def _resources(pod: Part) -> Resources:
    return next(iter(pod.parts("containers")), Part()).part("resources").decoded(Resources)


def _requested_gpus(pod: Part) -> int:
    """KServe does not look at limits here."""
    requests = _resources(pod).requests
    return next((max(requests[name].units, 0) for name in _GPUS if name in requests), 0)


def _with_gpus(pod: Part, count: int) -> Part:
    resources = _resources(pod)
    name = next((name for name in _GPUS if name in resources.limits or name in resources.requests), _GPUS[0])
    amounts = Part(**{name: count})
    return _with_resources(pod, Part(requests=amounts, limits=amounts))


def _with_usual_requests(pod: Part) -> Part:
    resources = next(iter(pod.parts("containers")), Part()).part("resources")
    stated = {*resources.part("requests"), *resources.part("limits")}
    return _with_resources(pod, Part(requests=Part(**{k: v for k, v in _USUAL_REQUESTS.items() if k not in stated})))


def _with_resources(pod: Part, resources: Part) -> Part:
    if not (containers := pod.parts("containers")):
        return pod
    changed = pod.without()
    changed["containers"] = [containers[0].merged(Part(resources=resources)), *containers[1:]]
    return changed
