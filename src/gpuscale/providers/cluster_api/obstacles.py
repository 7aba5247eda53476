"""States in which Cluster API would not carry out a change of replicas at once, or not on the Machine we chose.

Each function gives the reason in words, or an empty string.
"""

from collections.abc import Iterable

from gpuscale.model.codec import Json
from gpuscale.providers.cluster_api.objects import annotations_of, is_going, name_of, replicas_of
from gpuscale.providers.cluster_api.pool import DELETE_MACHINE, Pool

_PAUSED = "cluster.x-k8s.io/paused"


def stopped(pool: Pool) -> str:
    """Why it can be neither grown nor shrunk."""
    if is_going(pool.obj):
        return f"{name_of(pool.obj)} is being deleted"
    return _first(map(_paused, filter(None, (pool.cluster, pool.obj, *pool.sets))))


def unfit_to_shrink(pool: Pool) -> str:
    """Unlike `behind`, no write of ours brings these about."""
    return stopped(pool) or _first(map(_paused, pool.staying))


def unobserved(obj: Json) -> str:
    generation = obj["metadata"].get("generation")
    if obj.get("status", {}).get("observedGeneration", generation) != generation:
        return f"Cluster API has not yet acted on the last change to {name_of(obj)}"
    return ""


def unobserved_in(pool: Pool) -> str:
    return _first(map(unobserved, (pool.obj, *pool.sets)))


def sets_behind(pool: Pool) -> str:
    """Until this is empty, a MachineSet may replace a Machine that we delete, and later delete another."""
    total = sum(map(replicas_of, pool.sets))
    if total != pool.replicas:
        return f"{name_of(pool.obj)} has {pool.replicas} replicas, and its MachineSets have {total}"
    return unobserved_in(pool)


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
