"""States in which Cluster API would not carry out a change of replicas at once, or not on the Machine we chose.

Each function gives the reason in words, or an empty string.
"""

import time
from collections.abc import Iterable
from datetime import datetime

from gpuscale.model.codec import Json
from gpuscale.providers.cluster_api.objects import annotations_of, is_going, name_of, owner_of, replicas_of
from gpuscale.providers.cluster_api.pool import DELETE_MACHINE, Pool

_PAUSED = "cluster.x-k8s.io/paused"


def stopped(pool: Pool) -> str:
    """Why it can be neither grown nor shrunk."""
    if is_going(pool.obj):
        return f"{name_of(pool.obj)} is being deleted"
    return _first(map(_paused, filter(None, (pool.cluster, pool.obj, *pool.sets))))


def unfit_to_shrink(pool: Pool) -> str:
    """Unlike `behind`, no write of ours brings these about."""
    return stopped(pool) or _first(map(_paused, pool.staying)) or _rollout(pool)


def unobserved(obj: Json) -> str:
    generation = obj["metadata"].get("generation")
    if obj.get("status", {}).get("observedGeneration", generation) != generation:
        return f"Cluster API has not yet acted on the last change to {name_of(obj)}"
    return ""


def sets_behind(pool: Pool) -> str:
    """Until this is empty, a MachineSet may replace a Machine that we delete, and later delete another."""
    total = sum(map(replicas_of, pool.sets))
    if total != pool.replicas:
        return f"{name_of(pool.obj)} has {pool.replicas} replicas, and its MachineSets have {total}"
    return _first(map(unobserved, (pool.obj, *pool.sets)))


def behind(pool: Pool) -> str:
    if len(pool.staying) > pool.replicas:
        return f"{name_of(pool.obj)} has {len(pool.staying)} Machines for {pool.replicas} replicas"
    return sets_behind(pool)


def marked(machines: Iterable[Json]) -> str:
    return _first(
        f"{name_of(machine)} is annotated {DELETE_MACHINE}, and would go first; remove that"
        for machine in machines
        if DELETE_MACHINE in annotations_of(machine)
    )


def _first(reasons: Iterable[str]) -> str:
    return next(filter(None, reasons), "")


def _paused(obj: Json) -> str:
    if _PAUSED in annotations_of(obj):  # with any value
        return f"{name_of(obj)} is paused by the annotation {_PAUSED}"
    if obj["spec"].get("paused"):
        return f"{name_of(obj)} is paused by spec.paused"
    status = obj.get("status", {})
    for condition in status.get("v1beta2", status).get("conditions", ()):
        if (condition.get("type"), condition.get("status")) == ("Paused", "True"):
            return f"{name_of(obj)} is paused: {condition.get('message') or 'its Paused condition is true'}"
    return ""


def _rollout(pool: Pool) -> str:
    """The MachineDeployment chooses which MachineSet to shrink, and takes no notice of marks."""
    owners = {owner_of(machine)["uid"] for machine in pool.staying}
    active = [each for each in pool.sets if replicas_of(each) or each["metadata"]["uid"] in owners]
    if len(active) > 1:
        return f"{name_of(pool.obj)} is in a rollout, during which shrinking it could end any machine"
    if active and _is_outdated(active[0], pool.obj):
        return f"{name_of(pool.obj)} is due for a rollout, during which shrinking it could end any machine"
    return ""


def _is_outdated(machine_set: Json, deployment: Json) -> bool:
    spec = deployment["spec"]
    if after := spec.get("rollout", {}).get("after") or spec.get("rolloutAfter"):
        created = datetime.fromisoformat(machine_set["metadata"]["creationTimestamp"]).timestamp()
        if created < datetime.fromisoformat(after).timestamp() <= time.time():
            return True
    return _rollout_fields(machine_set) != _rollout_fields(deployment)


def _rollout_fields(obj: Json) -> list[object]:
    """The rest of a template is changed in place. So is the API version in a v1beta1 reference."""
    spec = obj["spec"].get("template", {}).get("spec", {})
    bootstrap = spec.get("bootstrap", {})
    references = (spec.get("infrastructureRef", {}), bootstrap.get("configRef", {}))
    plain = (spec.get("version"), spec.get("failureDomain"), bootstrap.get("dataSecretName"))
    return [*(value or "" for value in plain), *((each.get("kind"), each.get("name")) for each in references)]
