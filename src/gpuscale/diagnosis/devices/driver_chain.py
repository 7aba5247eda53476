"""Follows the software between a GPU and its being advertised, to the first broken link."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.snippets import kubectl, kubectl_on, tolerations_for, with_paste
from gpuscale.hardware.accelerators import driver_vendor, resource_vendor
from gpuscale.hardware.daemons import daemon_key, daemon_pod
from gpuscale.model.events import Event
from gpuscale.model.pods import ContainerStatus, Pod
from gpuscale.model.wording import counted
from gpuscale.model.workloads import DaemonSet
from gpuscale.scheduling.node_rules import NodeRules

_DISCOVERY, _PLUGIN = "feature discovery", "the device plugin or DRA driver"
_LINKS = {
    _DISCOVERY: re.compile(r"nfd-worker|node-feature-discovery(?!-master|-gc)"),
    "the driver": re.compile(r"(nvidia|amdgpu|gpu)-driver(?!.*(kubelet-plugin|dra))|driver-installer"),
    "the container toolkit": re.compile(r"container-toolkit"),
    "the validator": re.compile(r"operator-validator"),
    _PLUGIN: re.compile(
        r"(nvidia|gpu|amd|intel|habana).*(device-plugin|gpu-plugin|dra.*kubelet-plugin)|dra-driver|gpu-plugin"
    ),
}
NO_RUNTIME = re.compile(
    r"no runtime for|RuntimeHandler .* not supported|runtime handler|RuntimeClass .* not found", re.I
)
_DEPLOY = "nvidia.com/gpu.deploy."
_VALIDATIONS = {
    "driver-validation": "the driver is not loaded",
    "toolkit-validation": "the container toolkit does not work",
    "cuda-validation": "CUDA cannot start; on an NVSwitch machine, check that Fabric Manager runs",
    "plugin-validation": "the device plugin has not registered",
}


class Break(NamedTuple):
    what: str
    fix: str


def plugin_pod(node: NodeState) -> Pod | None:
    return next(iter(_pods_of(_PLUGIN, node)), None)


def read_log(pod: Pod, container: ContainerStatus | None = None) -> str:
    chosen = ("-c", container.name) if container else ("--all-containers",)
    return kubectl_on(pod, "logs", pod.name, *chosen, *["--previous"] * bool(container and container.restart_count))


def restart_plugin(node: NodeState) -> str:
    plugin = plugin_pod(node)
    return with_paste("Restart the DRA driver", kubectl_on(plugin, "delete", "pod", plugin.name)) if plugin else ""


def setup_failure(pod: Pod, context: Context, *reasons: str) -> Event | None:
    """Such events outlive the fault, so they count only until a container has run."""
    containers = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    has_run = any(each.state.running is not None or each.state.terminated or each.restart_count for each in containers)
    return None if has_run else context.last_event(pod, *reasons)


def image_of(pod: Pod, container: ContainerStatus) -> str:
    return next((c.image for c in (*pod.spec.init_containers, *pod.spec.containers) if c.name == container.name), "")


def describe(pod: Pod) -> str:
    return with_paste("See its events", kubectl_on(pod, "describe", "pod", pod.name))


def first_break(node: NodeState, context: Context) -> Break:
    return next(_breaks(node, context))


def _pods_of(link: str, node: NodeState) -> list[Pod]:
    return [
        pod for pod in node.pods if _link_of(daemon_key(pod).partition("/")[2] if pod.belongs_to_node else "") == link
    ]


def _link_of(name: str) -> str:
    return next((link for link in reversed(_LINKS) if _LINKS[link].search(name) and "mps-control" not in name), "")


def _breaks(node: NodeState, context: Context) -> Iterator[Break]:
    labels = node.info.labels
    discovered = any(
        re.fullmatch(r"feature\.node\.kubernetes\.io/pci-.*\.present|nvidia\.com/gpu\.present", k) for k in labels
    )
    if not node.ready:
        yield Break("the node is not ready", with_paste("See why", kubectl("describe", "node", node.info.name)))
    if not discovered:
        yield from _link_breaks(_DISCOVERY, node, context)
    yield from _label_breaks(node)
    for link in list(_LINKS)[1:]:
        yield from _link_breaks(link, node, context)
    yield _last_break(node, context)


def _label_breaks(node: NodeState) -> Iterator[Break]:
    labels, name = node.info.labels, node.info.name
    upgrade = labels.get("nvidia.com/gpu-driver-upgrade-state", "upgrade-done")
    if upgrade not in ("", "upgrade-done"):
        events = kubectl("get", "events", "-A", "--field-selector", f"involvedObject.name={name}")
        yield Break(f"its driver upgrade is at {upgrade}", with_paste("Let the upgrade finish. To follow it", events))
    plugins = [labels[key] for each in ("device-plugin", "dra-driver") if (key := _DEPLOY + each) in labels]
    for key, value in sorted(labels.items()):
        # Turning off the driver, or one of the two plugins, is an ordinary way to set a node up.
        needed = key == f"{_DEPLOY}operands" or (
            key.endswith(("device-plugin", "dra-driver")) and "true" not in plugins
        )
        if key.startswith(_DEPLOY) and (value.startswith("paused") or (needed and value == "false")):
            fix = with_paste(
                "If nothing is at work on the node, turn it on",
                kubectl("label", "node", name, f"{key}=true", "--overwrite"),
            )
            yield Break(f"its label {key}={value} keeps the GPU Operator's pods off it", fix)
    state = labels.get("nvidia.com/mig.config.state", "success")
    if state != "success" or "MIG-INVALID" in labels.get("nvidia.com/gpu.product", ""):
        layout = labels.get("nvidia.com/mig.config", "none")
        fix = kubectl("label", "node", name, "nvidia.com/mig.config=all-disabled", "--overwrite")
        problem = f"is {state}" if state != "success" else "does not suit the single MIG strategy"
        yield Break(f"its MIG layout, {layout}, {problem}", with_paste("Choose a valid layout, or turn MIG off", fix))


def _link_breaks(link: str, node: NodeState, context: Context) -> Iterator[Break]:
    if pods := _pods_of(link, node):
        yield from (_pod_break(link, pod, node, context) for pod in pods if not pod.ready)
        return
    daemon_sets = [each for each in context.snapshot.all(DaemonSet).values() if _link_of(each.name) == link]
    judged = [(each, NodeRules(daemon_pod(each, context.snapshot).spec).refusals(node.info)) for each in daemon_sets]
    for daemon_set, refusals in sorted(judged, key=lambda pair: (any(r.taint is None for r in pair[1]), len(pair[1])))[
        :1
    ]:
        which = f"DaemonSet {daemon_set.key}, which runs {link},"
        unselected = next((refusal for refusal in refusals if refusal.cause == "node-selector"), None)
        if refusals and refusals[0].taint and not unselected:
            tolerations = tolerations_for(node.info.taints, daemon_pod(daemon_set, context.snapshot).spec.tolerations)
            fix = with_paste("Add this to that DaemonSet's pod spec", tolerations)
            yield Break(f"{which} does not tolerate the node's taint {refusals[0].taint}", fix)
        elif unselected and link == _PLUGIN:
            fix = "Install Node Feature Discovery, or give the node the label that the DaemonSet selects."
            yield Break(f"{which} selects {unselected.subject}, which the node lacks", fix)
        elif not refusals and (event := context.last_event(daemon_set, "FailedCreate")):
            yield Break(f"{which} cannot create its pod: {event.message}", "Fix what the message names.")


def _pod_break(link: str, pod: Pod, node: NodeState, context: Context) -> Break:
    status, info = pod.status, node.object.status.node_info
    unfinished = (
        s for s in status.init_container_statuses if not (s.state.terminated and not s.state.terminated.exit_code)
    )
    container = next(unfinished, None) or next((each for each in status.container_statuses if not each.ready), None)
    lead, waiting = f"pod {pod.key}, which runs {link},", container.state.waiting if container else None
    if event := setup_failure(pod, context, "FailedCreatePodSandBox"):
        toolkit = "Set up the container toolkit, and restart containerd."
        return Break(
            f"{lead} cannot start: {event.message}", toolkit if NO_RUNTIME.search(event.message) else describe(pod)
        )
    if container and waiting and waiting.reason in ("ImagePullBackOff", "ErrImagePull"):
        image = image_of(pod, container)
        if link == "the driver":
            fix = (
                "The GPU Operator adds the OS to the image's tag. Use an OS that has an image, or install the "
                "driver on the host."
            )
            return Break(f"{lead} cannot pull {image} for {info.os_image or 'the node OS'}", fix)
        return Break(f"{lead} cannot pull {image}", "Correct the image's name or credentials.")
    if container and container.name in _VALIDATIONS:
        return Break(
            f"{lead} is stuck in {container.name}: {_VALIDATIONS[container.name]}", _only_the_log(pod, container)
        )
    if container and container.restart_count:
        kernel = f" on kernel {info.kernel_version}" if link == "the driver" and info.kernel_version else ""
        what = (
            f"{lead} keeps failing{kernel}: {container.name} has restarted {counted(container.restart_count, 'time')}"
        )
        return Break(what, _only_the_log(pod, container))
    return Break(
        f"{lead} is not ready" + (f", at {container.name}" if container else ""), _only_the_log(pod, container)
    )


def _only_the_log(pod: Pod, container: ContainerStatus | None = None) -> str:
    return with_paste("Only its log can tell why", read_log(pod, container))


def _last_break(node: NodeState, context: Context) -> Break:
    """Every link looks sound. A plugin that is Ready proves nothing: it stays so when it finds no GPU."""
    plugin, node_info = plugin_pod(node), node.info
    fix = _only_the_log(plugin) if plugin else f"Read the kubelet's log, and the device plugin's, on {node_info.name}."
    for name, capacity in node_info.node.status.capacity.items():
        if resource_vendor(name) and capacity.units and not node_info.allocatable.get(name):
            return Break(
                f"its capacity is {capacity} {name} but none is allocatable: the plugin is down or marks all unhealthy",
                fix,
            )
    for pool in (view.pool for view in node_info.views if view.pool.node_name and driver_vendor(view.pool.key[0])):
        problem = pool.problem or "there are no devices, as when the driver starts before the GPU driver is installed"
        return Break(f"in its pool {pool}, {problem}", restart_plugin(node) or fix)
    if plugin:
        runtime = (
            ""
            if plugin.spec.runtime_class_name
            else "it does not run under the GPU runtime (it has no runtimeClassName), "
        )
        suspects = f"{runtime}the node's image lacks a driver, or the driver and its library differ in version"
        return Break(f"pod {plugin.key} is ready but has registered nothing; usually {suspects}", fix)
    if any(_link_of(each.name) == _PLUGIN for each in context.snapshot.all(DaemonSet).values()):
        return Break("no pod of the device plugin or DRA driver is on it", fix)
    return Break(
        "no device plugin or DRA driver was found", "Install the vendor's device plugin, DRA driver or operator."
    )
