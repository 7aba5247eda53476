"""The one thing to fix first, for a pod that fits no node."""

import shlex
from collections.abc import Sequence
from functools import partial

from gpuscale.clusterstate.nodes import NodeState
from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.devices import supply
from gpuscale.diagnosis.devices.unusable import is_about_devices, removable_cause
from gpuscale.diagnosis.holders import blame_holders
from gpuscale.diagnosis.node_devices import fails_when_idle
from gpuscale.diagnosis.node_verdicts import NodeVerdict, device_resources, in_words, nodes_of, requests_on
from gpuscale.diagnosis.rollouts import rollout_deadlock
from gpuscale.diagnosis.shortage import in_use
from gpuscale.diagnosis.snippets import kubectl, tolerations_for, with_paste, yaml_text
from gpuscale.diagnosis.volumes import lost_volume, tied_to_its_node
from gpuscale.hardware.taints import is_transient_taint
from gpuscale.model.nodes import CORDONED, HOSTNAME
from gpuscale.model.pods import Pod
from gpuscale.model.quantity import scheduler_units, show_amount
from gpuscale.model.wording import listed, nearest
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import CLAIMS, INSUFFICIENT, UNKNOWN
from gpuscale.scheduling.unmet_clauses import unmet_requirements

_STAGES = ("node-selector", "cordoned", "untolerated-taint", "volume-zone", "host-port", INSUFFICIENT)


def placement_finding(pod: Pod, pod_class: PodClass, found: list[NodeVerdict], context: Context) -> Finding:
    return lost_volume(pod, found, context) or tied_to_its_node(
        _closest(pod, pod_class, found, context), pod, found, context
    )


def _closest(pod: Pod, pod_class: PodClass, found: list[NodeVerdict], context: Context) -> Finding:
    suited = [each for each in found if each.has_devices and each.selected]
    if not suited:
        finding = supply.hidden_gpus(pod_class, found, context) or supply.empty_group(pod_class, found, context)
        finding = finding or supply.other_name(pod_class, found, context)
        suited = [each for each in found if each.has_devices]
        if finding is None and not suited:
            wants_devices = pod_class.claims or device_resources(pod_class)
            finding = (
                supply.nothing_offers(pod_class, found, context)
                if wants_devices
                else Finding("no-nodes", "the cluster has no nodes")
            )
        if finding:
            return finding
    too_small = {each.info: _too_small(pod_class, each.info, context) for each in suited}
    closest = min(suited, key=lambda each: _distance(each, bool(too_small[each.info])))
    first = closest.refusals[0]
    if first.cause == "cordoned" and closest.info.node.is_closed and not too_small[closest.info]:
        return _closed_finding(context.state.nodes[closest.info.name])
    if first.cause not in (INSUFFICIENT, CLAIMS) and not (closest.selected and all(too_small.values())):
        finding = _rule_finding(pod, closest, found, context)
        if first.cause in ("host-port", "pod-affinity", "topology-spread"):
            nodes = nodes_of(suited)
            return rollout_deadlock(pod, pod_class, nodes, context) or blame_holders(finding, pod_class, nodes, context)
        return finding

    open_to_it = [each for each in suited if not pod_class.rules.refusals(each.info)]
    nodes = nodes_of(open_to_it) or [closest.info]
    if finding := removable_cause(pod_class, open_to_it or [closest], context) or rollout_deadlock(
        pod, pod_class, nodes, context
    ):
        return finding
    if too_small[closest.info]:
        finding = supply.hidden_gpus(pod_class, found, context) or supply.empty_group(pod_class, found, context)
        largest = max(
            suited, key=lambda each: [each.info.allocatable.get(name, 0) for name in reversed(pod_class.requests)]
        )
        return finding or Finding("larger-than-any-node", f"no node could ever hold it: {too_small[largest.info]}")
    short = next((refusal for refusal in closest.refusals if is_about_devices(refusal, pod_class)), None)
    if short and not (short.cause == CLAIMS and short.subject):
        # Hardware that offers nothing is worth more than any advice about the GPUs that work.
        return supply.hidden_gpus(pod_class, found, context) or blame_holders(
            in_use(pod_class, short, closest.info, nodes, context), pod_class, nodes, context
        )
    return blame_holders(_rule_finding(pod, closest, found, context), pod_class, nodes, context)


def _closed_finding(node: NodeState) -> Finding:
    fix = with_paste(
        "Do not uncordon it. To see when it is replaced", f"gpuscale why {shlex.quote('node/' + node.name)}"
    )
    if node.fault:
        return Finding(
            "gpus-unhealthy", f"the closest node, {node.name}, is cordoned, since {node.fault.summary}", fix=fix
        )
    reason = node.object.metadata.annotations[CORDONED][:40]
    return Finding(
        "cordoned", f"the closest node, {node.name}, is cordoned, since it is to be replaced ({reason})", fix=fix
    )


def _distance(verdict: NodeVerdict, too_small: bool) -> tuple[object, ...]:
    """Fewest things in the way; then furthest through the filters; then short by the least."""
    causes = {CLAIMS if refusal.cause == INSUFFICIENT else refusal.cause for refusal in verdict.refusals}
    first = verdict.refusals[0]
    stage = _STAGES.index(first.cause) if first.cause in _STAGES else len(_STAGES)
    lacking = sum(1 - max(r.have, 0) / r.wanted for r in verdict.refusals if r.cause == INSUFFICIENT)
    short_of_devices = any(
        r.cause == CLAIMS or "/" in r.subject for r in verdict.refusals if r.cause in (CLAIMS, INSUFFICIENT)
    )
    return too_small, len(causes), -min(stage, len(_STAGES) - 1), short_of_devices, lacking


def _too_small(pod_class: PodClass, node: NodeInfo, context: Context) -> str:
    """Why the node could not hold the pod even if it were empty and healthy."""
    if refusal := node.shared_gpus.idle().refusal(pod_class.pod_requests):
        return f"even on an idle {node.name}, {refusal}"
    capacity = node.node.status.capacity
    for name, wanted in reversed(pod_class.requests.items()):
        whole = node.allocatable.get(name, 0)
        if "/" in name and name in capacity:
            whole = max(whole, scheduler_units(name, capacity[name].nano))
        if wanted > whole and (whole or name not in pod_class.through_dra):
            return (
                f"it needs {show_amount(name, wanted)} {name}, and the largest, {node.name}, has "
                f"{show_amount(name, whole)}"
            )
    claims = context.cluster.filters.claims_to_allocate(pod_class, node)
    if not fails_when_idle(claims, node):
        return ""
    needs = [options[0] for options in requests_on(pod_class, node, context)]
    matches = [sum((v.pool.layout.verdicts(n).sized & v.visible).bit_count() for v in node.views) for n in needs]
    wants = (f"{n.name} needs {n.count or 'all'} and {m} match" for n, m in zip(needs, matches, strict=True))
    return f"its claims cannot be met on {node.name} even when idle: request {listed(wants)}"


def _rule_finding(pod: Pod, closest: NodeVerdict, found: list[NodeVerdict], context: Context) -> Finding:
    node, (first, *others) = closest.info, closest.refusals
    evidence = [f"Also there, {in_words(other, node, pod)}." for other in others]
    fix = ""
    if first.taint and is_transient_taint(first.taint):
        advice = "Do not tolerate it: it marks a node that is starting, failing or being removed. To see which"
        fix = with_paste(advice, kubectl("describe", "node", node.name))
    elif first.taint:
        lasting = (taint for taint in node.taints if not is_transient_taint(taint))
        fix = with_paste(
            "If the pod belongs there, add this to its spec", tolerations_for(lasting, pod.spec.tolerations)
        )
    elif first.cause == "cordoned":
        fix = with_paste("If its maintenance is over", kubectl("uncordon", node.name))
    elif first.cause == "node-selector":
        lines, fix = _labels_on_offer(pod, node, [each for each in found if each.has_devices], context)
        evidence = lines + evidence
    elif first.cause == INSUFFICIENT and (first.subject == "pods" or first.subject.endswith(" attachments")):
        fix = "The node is at its limit, so smaller requests will not help. Add a node, or move other pods off it."
    elif first.cause == INSUFFICIENT and first.have > 0 and first.subject in ("cpu", "memory"):
        short = (
            r for r in closest.refusals if r.cause == INSUFFICIENT and r.subject in ("cpu", "memory") and r.have > 0
        )
        amounts = ", ".join(f"cpu: {r.have}m" if r.subject == "cpu" else f"memory: {r.have >> 20}Mi" for r in short)
        advice = "Add a node, or if it can do with less, cut its total requests to"
        fix = with_paste(advice, f"resources:\n  requests: {{{amounts}}}")
    lead = f"on node {node.name}" if first.cause == UNKNOWN else f"on the closest node, {node.name},"
    summary = (
        f"the closest node, {node.name}, is cordoned"
        if first.cause == "cordoned"
        else f"{lead} {in_words(first, node, pod)}"
    )
    return Finding(first.cause, summary, evidence, fix)


def _labels_on_offer(pod: Pod, closest: NodeInfo, found: list[NodeVerdict], context: Context) -> tuple[list[str], str]:
    nodes = tuple(nodes_of(found))
    keys = [each.key for each in unmet_requirements(pod.spec, closest.name, closest.labels)]
    selector = pod.spec.node_selector or {}
    labels = (key for key in dict.fromkeys(keys) if key != "metadata.name")
    lines = [context.once(("label", key, nodes), partial(_values_of_label, key, nodes)) for key in labels]
    # The whole selector comes from one node, so that the paste selects something. The likeliest typo wins.
    candidates = nodes if HOSTNAME in selector else [each.info for each in found]
    able = [node for node in candidates if selector.keys() <= node.labels.keys()]
    if not able or all(closest.labels.get(key) == value for key, value in selector.items()):
        return lines, ""
    offered = {" ".join(node.labels[key] for key in selector): node for node in reversed(able)}
    like = offered[nearest(" ".join(selector.values()), offered, 0) or next(iter(offered))]
    pairs = "".join(f"\n  {yaml_text(key)}: {yaml_text(like.labels[key])}" for key in selector)
    return lines, with_paste(f"Select what node {like.name} has, if that will do", f"nodeSelector:{pairs}")


def _values_of_label(key: str, nodes: Sequence[NodeInfo]) -> str:
    if values := sorted({node.labels[key] for node in nodes if key in node.labels}):
        return f"Nodes have {key}: {listed(values, 6)}."
    close = nearest(key, {name for node in nodes for name in node.labels}, 0.8)
    return f"No node has the label {key}" + (f"; the nearest is {close}." if close else ".")
