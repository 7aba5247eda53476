"""The second gate: no node that the pod selects has its kind of device. Why not?"""

import re
import shlex

from gpuscale.clusterstate.fit import Fit
from gpuscale.clusterstate.nodes import NodeFacts
from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.context import Context
from gpuscale.diagnosis.devices.driver_chain import first_break
from gpuscale.diagnosis.devices.values import matches_nothing, of_class
from gpuscale.diagnosis.node_verdicts import Standing, device_resources
from gpuscale.diagnosis.snippets import with_paste, yaml_text
from gpuscale.hardware.accelerators import driver_vendor, resource_vendor
from gpuscale.hardware.prediction import AFTER_BOOT_LABELS
from gpuscale.model.duration import show_duration
from gpuscale.model.gke import GKE_DRA_LABEL, GkeNodePool
from gpuscale.model.wording import counted, listed, nearest
from gpuscale.scheduling.pod_classes import PodKind


def hidden_gpus(kind: PodKind, found: list[Standing], context: Context) -> Finding | None:
    """Nodes that have the hardware for this pod, and offer none of it."""
    needs = (need for use in kind.claims for options in use.claim.requests for need in options)
    words = (
        word
        for need in needs
        for text in (need.class_name, *need.class_selectors)
        for word in re.findall(r"[\w.-]+", text)
    )
    vendors = {*map(resource_vendor, kind.requests), *(driver_vendor(word) for word in words if "." in word)}
    dark = [
        facts
        for each in found
        if (facts := context.survey.nodes[each.host.name]).hides_gpus
        and not facts.inventory.broken_pool
        and any(gpus.vendor in vendors for gpus in facts.inventory.gpus)
        # A label that feature discovery has yet to add is part of the same fault.
        and all(
            r.subject.startswith(AFTER_BOOT_LABELS) and re.split("[= ]", r.subject)[0] not in each.host.labels
            for r in each.refusals
            if r.cause == "node-selector"
        )
    ]
    if old := [facts for facts in dark if not context.is_young(facts)]:
        what, fix = first_break(old[0], context)
        others = f"{listed(facts.host.name for facts in old[1:])} {'offers' if len(old) == 2 else 'offer'} none either."
        return Finding(
            "gpus-not-advertised", f"{_hardware(old[0])} and offers none: {what}", [others] * (len(old) > 1), fix
        )
    passing = ("node.", "startup-taint.", "gpuscale.dev/")
    for facts in dark:
        if not facts.group and all(
            r.taint is None or r.taint.key.startswith(passing) for r in kind.rules.refusals(facts.host)
        ):
            age = show_duration(context.now - facts.created)
            return Finding("node-starting", f"{_hardware(facts)} and is {age} old; its devices are not advertised yet")
    return None


def _hardware(facts: NodeFacts) -> str:
    models = listed({gpus.model for gpus in facts.inventory.gpus if gpus.model})
    return f"node {facts.host.name} has GPU hardware" + (f" ({models})" if models else "")


def empty_group(kind: PodKind, found: list[Standing], context: Context) -> Finding | None:
    fitting = [
        view
        for view in context.survey.groups.values()
        if not view.nodes
        and view.group.spec.max_size
        and not view.template.problem
        and isinstance(view.blueprint.fit(kind, {}), Fit)
    ]
    if not fitting:
        return None
    names = listed(view.name for view in fitting)
    if any(each.has_devices and each.selected for each in found):
        wants = "is large enough"
    elif any(each.has_devices for each in found) or not (kind.claims or device_resources(kind)):
        wants = "suits it"
    else:
        wants = f"offers {'the devices that it claims' if kind.claims else listed(device_resources(kind))}"
    would = "would be" if wants.startswith("is ") else "would"
    return Finding(
        "group-at-zero", f"no node {wants}; a node of the empty group {names} {would}", *_on_gke(kind, context)
    )


def other_name(kind: PodKind, found: list[Standing], context: Context) -> Finding | None:
    selected = [context.survey.nodes[each.host.name] for each in found if each.selected]
    for asked in device_resources(kind):
        if not re.search("(?i)gpu|mig-|nvidia", asked) or any(facts.host.allocatable.get(asked) for facts in selected):
            continue
        sets = [gpus for facts in selected for gpus in facts.inventory.gpus if gpus.allocatable]
        offered: dict[str, int] = {}
        for facts in selected:
            for name, amount in facts.host.allocatable.items():
                if amount and resource_vendor(name):
                    offered[name] = offered.get(name, 0) + amount
        evidence = [f"They are shared as {sharing}." for sharing in sorted({gpus.sharing for gpus in sets} - {""})]
        if kind.sample.spec.scheduler_name != "default-scheduler":
            evidence.append(
                f"If {kind.sample.spec.scheduler_name} hands out {asked} itself, only its log can tell more."
            )
        if offered:
            enough = {n for n in offered if any(f.host.allocatable.get(n, 0) >= kind.requests[asked] for f in selected)}
            best = nearest(asked, sorted(enough or offered), 0) or min(offered)
            amounts = listed(f"{amount} {name}" for name, amount in sorted(offered.items()))
            fix = with_paste(
                f"In place of {asked}, ask for", f"resources:\n  limits: {{{yaml_text(best)}: {kind.requests[asked]}}}"
            )
            return Finding(
                "wrong-resource-name", f"it asks for {asked}, but the nodes advertise {amounts}", evidence, fix
            )
        if sets and asked not in kind.through_dra:
            summary = f"it asks for {asked}, but the GPUs are offered only through DRA, by {sets[0].names[0]}"
            fix = f"Use a ResourceClaim, or set `extendedResourceName: {yaml_text(asked)}` on the DeviceClass."
            return Finding("wrong-resource-name", summary, evidence, fix)
    return None


def nothing_offers(kind: PodKind, found: list[Standing], context: Context) -> Finding:
    claims = [*(use.claim for use in context.cluster.filters.unallocated(kind)), *kind.through_dra.values()]
    pools = context.cluster.devices.pools.values()
    wanted = listed(
        name for name in device_resources(kind) if not any(each.host.allocatable.get(name) for each in found)
    )
    for options in (options for claim in claims for options in claim.requests):
        if not any(pool.layout.verdicts(need).selected for need in options for pool in pools):
            for need in options:
                if devices := of_class(need, context):
                    return matches_nothing(need, devices)
            wanted = wanted or f"a device of class {listed({need.class_name: None for need in options})}"
            break
    evidence, fix = _on_gke(kind, context)
    if kind.claims:
        drivers = sorted({pool.key[0] for pool in pools if pool.layout.devices})
        evidence.insert(
            0, f"Devices are published only by {listed(drivers)}." if drivers else "No ResourceSlice has any devices."
        )
        if plugins := sum(
            any(g.via == "device-plugin" for g in f.inventory.gpus) for f in context.survey.nodes.values()
        ):
            evidence.append(
                f"GPUs are offered through a device plugin, which claims cannot use, on {counted(plugins, 'node')}."
            )
    summary = f"no node offers {wanted or 'all of its devices together'}, and no NodeGroup is known that would"
    return Finding("no-resource-slices", summary, evidence, fix)


def _on_gke(kind: PodKind, context: Context) -> tuple[list[str], str]:
    """GKE's own autoscaler predicts slices only for a pool with one label."""
    listing = context.snapshot.all(GkeNodePool)
    on_gke = listing or any("cloud.google.com/gke-nodepool" in host.labels for host in context.cluster.hosts.values())
    if not (kind.claims and on_gke):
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
