"""The second gate: no node that the pod selects has its kind of device. Why not?"""

import re
import shlex

from gpuscale.clusterstate.fit import Fit
from gpuscale.clusterstate.nodes import NodeState
from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.devices.driver_chain import first_break
from gpuscale.diagnosis.devices.values import matches_nothing, of_class
from gpuscale.diagnosis.node_verdicts import NodeVerdict, device_resources, nodes_of
from gpuscale.diagnosis.snippets import with_paste, yaml_text
from gpuscale.hardware.accelerators import driver_vendor, resource_vendor
from gpuscale.hardware.prediction import AFTER_BOOT_LABELS
from gpuscale.model.duration import show_duration
from gpuscale.model.gke import GKE_DRA_LABEL, GkeNodePool
from gpuscale.model.wording import counted, listed, nearest
from gpuscale.scheduling.pod_classes import PodClass


def hidden_gpus(pod_class: PodClass, found: list[NodeVerdict], context: Context) -> Finding | None:
    """Nodes that have the hardware for this pod, and offer none of it."""
    needs = (need for use in pod_class.claims for options in use.claim.requests for need in options)
    words = (
        word
        for need in needs
        for text in (need.class_name, *need.class_selectors)
        for word in re.findall(r"[\w.-]+", text)
    )
    vendors = {
        *map(resource_vendor, device_resources(pod_class)),
        *(driver_vendor(word) for word in words if "." in word),
    }
    dark = [
        node
        for each in found
        if (node := context.state.nodes[each.info.name]).hides_gpus
        and not node.inventory.broken_pool
        and any(gpus.vendor in vendors for gpus in node.inventory.gpus)
        # A label that feature discovery has yet to add is part of the same fault.
        and all(
            r.subject.startswith(AFTER_BOOT_LABELS) and re.split("[= ]", r.subject)[0] not in each.info.labels
            for r in each.refusals
            if r.cause == "node-selector"
        )
    ]
    if old := [node for node in dark if not context.is_young(node)]:
        what, fix = first_break(old[0], context)
        others = f"{listed(node.info.name for node in old[1:])} {'offers' if len(old) == 2 else 'offer'} none either."
        return Finding(
            "gpus-not-advertised", f"{_hardware(old[0])} and offers none: {what}", [others] * (len(old) > 1), fix
        )
    passing = ("node.", "startup-taint.", "gpuscale.dev/")
    for node in dark:
        if not node.group and all(
            r.taint is None or r.taint.key.startswith(passing) for r in pod_class.rules.refusals(node.info)
        ):
            age = show_duration(context.now - node.created)
            return Finding("node-starting", f"{_hardware(node)} and is {age} old; its devices are not advertised yet")
    return None


def _hardware(node: NodeState) -> str:
    models = listed({gpus.model for gpus in node.inventory.gpus if gpus.model})
    return f"node {node.info.name} has GPU hardware" + (f" ({models})" if models else "")


def empty_group(pod_class: PodClass, found: list[NodeVerdict], context: Context) -> Finding | None:
    fitting = [
        group
        for group in context.state.groups.values()
        if not group.nodes
        and group.spec.max_size
        and not group.template.problem
        and isinstance(group.template_node.fit(pod_class, {}), Fit)
    ]
    if not fitting:
        return None
    names = "group" + "s" * (len(fitting) > 1) + f" {listed(group.name for group in fitting)}"
    if any(each.has_devices and each.selected for each in found):
        wants = "is large enough"
    elif any(each.has_devices for each in found) or not (pod_class.claims or device_resources(pod_class)):
        wants = "suits it"
    else:
        wants = f"offers {'the devices that it claims' if pod_class.claims else listed(device_resources(pod_class))}"
    would = "would be" if wants.startswith("is ") else "would"
    return Finding(
        "group-at-zero", f"no node {wants}; a node of the empty {names} {would}", *_on_gke(pod_class, context)
    )


def other_name(pod_class: PodClass, found: list[NodeVerdict], context: Context) -> Finding | None:
    selected = [context.state.nodes[node.name] for node in nodes_of(each for each in found if each.selected)]
    for asked, wanted in device_resources(pod_class).items():
        if not re.search("(?i)gpu|mig-|nvidia", asked) or any(node.info.allocatable.get(asked) for node in selected):
            continue
        sets = [gpus for node in selected for gpus in node.inventory.gpus if gpus.allocatable]
        offered: dict[str, int] = {}
        for node in selected:
            for name, amount in node.info.allocatable.items():
                if amount and resource_vendor(name):
                    offered[name] = offered.get(name, 0) + amount
        evidence = [f"They are shared as {sharing}." for sharing in sorted({str(gpus.sharing) for gpus in sets} - {""})]
        if pod_class.sample.spec.scheduler_name != "default-scheduler":
            evidence.append(
                f"If {pod_class.sample.spec.scheduler_name} hands out {asked} itself, only its log can tell more."
            )
        if offered:
            enough = {n for n in offered if any(f.info.allocatable.get(n, 0) >= wanted for f in selected)}
            best = nearest(asked, sorted(enough or offered), 0) or min(offered)
            amounts = listed(f"{amount} {name}" for name, amount in sorted(offered.items()))
            fix = with_paste(
                f"In place of {asked}, ask for",
                f"resources:\n  limits: {{{yaml_text(best)}: {wanted}}}",
            )
            return Finding(
                "wrong-resource-name", f"it asks for {asked}, but the nodes advertise {amounts}", evidence, fix
            )
        if sets and asked not in pod_class.through_dra:
            summary = f"it asks for {asked}, but the GPUs are offered only through DRA, by {sets[0].names[0]}"
            fix = f"Use a ResourceClaim, or set `extendedResourceName: {yaml_text(asked)}` on the DeviceClass."
            return Finding("wrong-resource-name", summary, evidence, fix)
    return None


def nothing_offers(pod_class: PodClass, found: list[NodeVerdict], context: Context) -> Finding:
    claims = [*(use.claim for use in context.cluster.filters.unallocated(pod_class)), *pod_class.through_dra.values()]
    pools = context.cluster.devices.pools.values()
    wanted = listed(
        name for name in device_resources(pod_class) if not any(each.info.allocatable.get(name) for each in found)
    )
    for options in (options for claim in claims for options in claim.requests):
        if not any(pool.layout.verdicts(need).selected for need in options for pool in pools):
            for need in options:
                if devices := of_class(need, context):
                    return matches_nothing(need, devices)
            wanted = wanted or f"a device of class {listed({need.class_name: None for need in options})}"
            break
    evidence, fix = _on_gke(pod_class, context)
    if pod_class.claims:
        drivers = sorted({pool.key[0] for pool in pools if pool.layout.devices})
        evidence.insert(
            0, f"Devices are published only by {listed(drivers)}." if drivers else "No ResourceSlice has any devices."
        )
        if plugins := sum(
            any(g.via == "device-plugin" for g in n.inventory.gpus) for n in context.state.nodes.values()
        ):
            evidence.append(
                f"GPUs are offered through a device plugin, which claims cannot use, on {counted(plugins, 'node')}."
            )
    summary = f"no node offers {wanted or 'all of its devices together'}, and no known NodeGroup would run it"
    return Finding("no-resource-slices", summary, evidence, fix)


def _on_gke(pod_class: PodClass, context: Context) -> tuple[list[str], str]:
    """GKE's own autoscaler predicts slices only for a pool with one label."""
    listing = context.snapshot.all(GkeNodePool)
    on_gke = listing or any("cloud.google.com/gke-nodepool" in node.labels for node in context.cluster.nodes.values())
    if not (pod_class.claims and on_gke):
        return [], ""
    evidence = [f"GKE's autoscaler wakes a DRA pool from zero only if the pool has the label {GKE_DRA_LABEL}=true."]
    suspects = [pool for pool in listing.values() if pool.cannot_wake_for_claims]
    if not suspects:
        hint = "To find the pool, give the output of `gcloud container node-pools list --format=json` with -f."
        return evidence, "" if listing else f"Add the label {GKE_DRA_LABEL}=true to the GPU node pool. {hint}"
    evidence.append(f"It is missing from pool {listed(pool.name for pool in suspects)}.")
    return evidence, with_paste(
        "Add it; the flag replaces all the pool's labels, so they are repeated", "\n".join(map(_labelling, suspects))
    )


def _labelling(pool: GkeNodePool) -> str:
    link = re.search(r"/(?:zones|locations)/([^/]+)/clusters/([^/]+)", pool.self_link)
    location, cluster = link.groups() if link else ("LOCATION", "CLUSTER")
    labels = ",".join(f"{key}={value}" for key, value in {**pool.config.labels, GKE_DRA_LABEL: "true"}.items())
    flags = f"--cluster={cluster}", f"--location={location}", f"--node-labels={labels}"
    return shlex.join(("gcloud", "container", "node-pools", "update", pool.name, *flags))
