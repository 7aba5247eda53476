"""How far a probe got, and how what it saw compares with what its node advertises."""

from collections.abc import Iterator, Sequence

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.hardware.catalog import find_model
from gpuscale.hardware.gpu_sets import GpuSet
from gpuscale.model.pods import Pod, StateDetail
from gpuscale.model.quantity import show_bytes
from gpuscale.model.wording import counted, listed
from gpuscale.preflight.filters import version_of
from gpuscale.preflight.results import Result
from gpuscale.probing import nvidia_smi
from gpuscale.probing.attempts import Attempt
from gpuscale.probing.nvidia_smi import SeenGpu

_STUCK = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CrashLoopBackOff", "RunContainerError")


def has_passed(pod: Pod, attempt: Attempt) -> bool:
    """A pod that is meant to run on passes once it is ready."""
    serves = attempt.manifest["spec"].get("restartPolicy", "Always") == "Always"
    return pod.status.phase == "Succeeded" or (serves and pod.status.phase == "Running" and pod.ready)


def is_settled(pod: Pod, attempt: Attempt) -> bool:
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    waits = [each.state.waiting.reason for each in statuses if each.state.waiting]
    return (
        pod.finished or has_passed(pod, attempt) or any(r in _STUCK or r.startswith("CreateContainer") for r in waits)
    )


def ending_of(pod: Pod) -> StateDetail | None:
    """That of the container that failed, or else of the first."""
    endings = [each.state.terminated for each in pod.status.container_statuses if each.state.terminated]
    return min(endings, key=lambda ending: not ending.exit_code, default=None)


def progress_of(pod: Pod) -> str:
    node = pod.spec.node_name
    if not node:
        return "the pod was created and got no node"
    if pod.status.phase == "Running":
        return f"the pod started on {node} and neither ended nor became ready"
    return f"the pod was placed on {node} and did not start"


def about_node(node: NodeState | None, runtime_class: str) -> tuple[str, ...]:
    if node is None:
        return ()
    runtime = node.object.status.node_info.container_runtime_version or "not reported"
    return *map(
        _advertised, node.inventory.gpus
    ), f"container runtime {runtime}; RuntimeClass {runtime_class or 'none'}"


def _advertised(gpus: GpuSet) -> str:
    details = (
        f"{gpus.physical} x {gpus.model or f'{gpus.vendor} GPU'}",
        show_bytes(gpus.memory) if gpus.memory else "",
        gpus.driver_version and f"driver {gpus.driver_version}",
        str(gpus.sharing),
    )
    hardware = ", ".join(filter(None, details))
    if gpus.via == "none":
        return f"the node advertises nothing, and by its labels has {hardware}"
    return f"the node advertises {gpus.allocatable} {listed(gpus.names)}: {hardware}"


def judge_run(pod: Pod, attempt: Attempt, node_state: NodeState | None) -> Result:
    """For a pod whose containers ran."""
    ending, node, request = ending_of(pod) or StateDetail(), pod.spec.node_name, attempt.request
    seen = nvidia_smi.parse(ending.message)
    said = nvidia_smi.complaint(ending.message)
    evidence = [f"nvidia-smi sees {nvidia_smi.describe(seen)}"] if seen else []
    evidence += about_node(node_state, pod.spec.runtime_class_name)
    ran = f"a pod with {request} ran on {node}" if request else f"the pod ran on {node}"
    result = Result("pass", attempt.title, ran, evidence=tuple(evidence))
    if not has_passed(pod, attempt):
        message = f"{ran} and exited with {ending.exit_code}: {said or ending.reason or 'it gave no reason'}"
        if ending.exit_code == 127 and request and request.is_nvidia:
            message += ". NVIDIA's container runtime mounts nvidia-smi, so the pod did not run under it"
            return result._replace(verdict="fail", message=message, cause="runtime-missing")
        return result._replace(verdict="fail", message=message)
    if request is None:
        return result
    if not ending.message.strip():
        return result._replace(notes=("the pod reported nothing, so what it saw is unknown",))
    sets = node_state.inventory.gpus if node_state else ()
    if not seen and not request.is_nvidia:
        return result._replace(evidence=(f"the pod sees {said}", *evidence))
    if len(seen) < (1 if any(each.sharing for each in sets) else request.amount):
        message = f"{ran}, but nvidia-smi sees {counted(len(seen), 'GPU')} there" + (f": {said}" if said else "")
        return result._replace(verdict="fail", message=message)
    if differences := list(_differences(seen, [each for each in sets if each.vendor == "nvidia"])):
        return result._replace(verdict="warn", message=f"{ran}, but {'; '.join(differences)}")
    return result


def _differences(seen: Sequence[SeenGpu], sets: Sequence[GpuSet]) -> Iterator[str]:
    """Stale labels send pods to the wrong nodes. What the node does not say cannot differ."""
    drivers = [each.driver_version for each in sets if each.driver_version]
    if drivers and version_of(seen[0].driver_version) not in map(version_of, drivers):
        yield f"the driver is {seen[0].driver_version} and the node says {drivers[0]}"
    models = [find_model(each.model) for each in sets]
    for name in dict.fromkeys(gpu.model for gpu in seen):
        if models and all(models) and find_model(name) not in (None, *models):
            yield f"the GPU is {name} and the node says {sets[0].model}"
