"""Devices that are there and idle, and still cannot be had."""

from dataclasses import replace as altered

from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.devices.driver_chain import plugin_pod, read_log, restart_plugin
from gpuscale.diagnosis.devices.values import values_of
from gpuscale.diagnosis.node_devices import allocates, dead_claims_on, has_tainted_devices
from gpuscale.diagnosis.node_verdicts import NodeVerdict, device_resources, requests_on
from gpuscale.diagnosis.snippets import kubectl_on, with_paste
from gpuscale.model.codec import fingerprint
from gpuscale.model.meta import Toleration
from gpuscale.model.wording import counted, listed
from gpuscale.scheduling.dra.claims import ResolvedRequest
from gpuscale.scheduling.dra.layout import indexes
from gpuscale.scheduling.dra.pools import View
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import CLAIMS, INSUFFICIENT, Refusal


def is_about_devices(refusal: Refusal, pod_class: PodClass) -> bool:
    return refusal.cause == CLAIMS or (refusal.cause == INSUFFICIENT and refusal.subject in device_resources(pod_class))


def removable_cause(pod_class: PodClass, nearby: list[NodeVerdict], context: Context) -> Finding | None:
    """A reason other than honest use, on a node where only devices are in the way."""
    nodes = [each.info for each in nearby if all(is_about_devices(refusal, pod_class) for refusal in each.refusals)]
    checks = (_incomplete, _unhealthy_resources, _unhealthy_cards, _tainted_devices, _stale_claims, _constraints)
    return next((finding for check in checks for node in nodes if (finding := check(pod_class, node, context))), None)


def _incomplete(pod_class: PodClass, node: NodeInfo, context: Context) -> Finding | None:
    needs = [need for options in requests_on(pod_class, node, context) for need in options]
    for pool in (view.pool for view in node.views if view.pool.problem):
        if any(pool.layout.verdicts(need).usable & ~pool.usage.taken for need in needs):
            summary = f"the scheduler ignores pool {pool} on {node.name}: {pool.problem}"
            return Finding("pool-incomplete", summary, fix=restart_plugin(context.state.nodes[node.name]))
    return None


def _log_fix(node: NodeInfo, context: Context, advice: str) -> str:
    plugin = plugin_pod(context.state.nodes[node.name])
    return with_paste(advice, read_log(plugin)) if plugin else f"{advice}."


def _unhealthy_resources(pod_class: PodClass, node: NodeInfo, context: Context) -> Finding | None:
    capacity = node.node.status.capacity
    asked = device_resources(pod_class)
    short = [name for name in asked if node.allocatable.get(name) and asked[name] > node.free[name] and not node.cards]
    lost = {name: capacity[name].units - node.allocatable[name] for name in short if name in capacity}
    if not short or any(asked[name] > node.free[name] + lost.get(name, 0) for name in short):
        return None
    name = short[0]
    summary = (
        f"{lost[name]} of the {capacity[name]} {name} on {node.name} {'is' if lost[name] == 1 else 'are'} "
        f"unhealthy, which leaves {max(node.free[name], 0)} free of the {asked[name]} it needs"
    )
    warning = "Restarting the plugin clears the mark without testing the GPU."
    return Finding(
        "gpus-unhealthy",
        summary,
        [warning],
        _log_fix(node, context, "Look for an Xid error in the plugin's log, then reboot or replace the node"),
    )


def _unhealthy_cards(pod_class: PodClass, node: NodeInfo, context: Context) -> Finding | None:
    sick = [card.id for card in node.cards if not card.healthy]
    mended = node.shared_gpus._replace(cards=tuple(card._replace(healthy=True) for card in node.cards))
    if not sick or mended.refusal(pod_class.pod_requests):
        return None
    summary = f"it would fit on {node.name}, but HAMi reports {listed(sick)} as unhealthy"
    return Finding("gpus-unhealthy", summary, fix=_log_fix(node, context, "Look for an Xid error in the plugin's log"))


def _tainted_devices(pod_class: PodClass, node: NodeInfo, context: Context) -> Finding | None:
    if not has_tainted_devices(node):
        return None
    anything = (Toleration(operator="Exists"),)

    def tolerant(need: ResolvedRequest) -> ResolvedRequest:
        return altered(need, tolerations=anything, key=need.key + fingerprint(anything))

    claims = context.cluster.filters.claims_to_allocate(pod_class, node)
    allocation = allocates(
        tuple(altered(c, requests=tuple(tuple(map(tolerant, o)) for o in c.requests)) for c in claims), node
    )
    devices = (
        [node.views[pick.view].pool.layout.devices[pick.device] for pick in allocation.picks] if allocation else []
    )
    if tainted := [f"{device.name} ({taint})" for device in devices for taint in device.taints if taint.blocks]:
        fix = _log_fix(
            node, context, "Fix the device, or tolerate the taint in the request. The driver's log has the fault"
        )
        return Finding("gpus-unhealthy", f"it would fit on {node.name} but for the taint on {listed(tainted)}", fix=fix)
    return None


def _stale_claims(pod_class: PodClass, node: NodeInfo, context: Context) -> Finding | None:
    cluster = context.cluster
    dead = dead_claims_on(node, cluster)
    with cluster.trial():
        for claim in dead:
            cluster.release_claim(claim)
        if not dead or isinstance(cluster.filters.check(pod_class, node), Refusal):
            return None
    held = listed(result.device for claim in dead for result in claim.results)
    summary = f"claim {listed(claim.key for claim in dead)}, whose pods are gone, still holds {held} on {node.name}"
    unblock = '{"metadata":{"finalizers":null}}'
    commands = (
        kubectl_on(c, "patch", "resourceclaim", c.name, "--type=merge", "-p", unblock)
        if c.metadata.deletion_timestamp
        else kubectl_on(c, "delete", "resourceclaim", c.name)
        for c in dead
    )
    return Finding(
        "stale-claim", summary, fix=with_paste("Once sure that nothing still uses the device", "\n".join(commands))
    )


def _constraints(pod_class: PodClass, node: NodeInfo, context: Context) -> Finding | None:
    claims = context.cluster.filters.claims_to_allocate(pod_class, node)
    if (
        not any(claim.constraints for claim in claims)
        or allocates(claims, node)
        or not allocates(claims, node, constrained=False)
    ):
        return None
    rules = [
        (c.match_attribute or c.distinct_attribute, bool(c.match_attribute))
        for claim in claims
        for c in claim.constraints
    ]
    evidence = []
    for need in (need for options in requests_on(pod_class, node, context) for need in options if need.constraints):
        free = [(v.pool.layout, v.pool.layout.devices[p]) for v in node.views for p in indexes(free_places(need, v))]
        names = {name.rpartition("/")[2] for name, _ in rules}
        evidence += [
            f"Request {need.name} has {counted(len(free), 'free device')}. {line}" for line in values_of(names, free)
        ]
    wanted = listed(f"{'the same' if same else 'a different'} {name}" for name, same in rules)
    return Finding(
        "constraint-unsatisfied", f"enough devices are free on {node.name}, but no set of them has {wanted}", evidence
    )


def free_places(need: ResolvedRequest, view: View) -> int:
    return view.pool.layout.verdicts(need).usable & view.visible & ~view.pool.usage.taken
