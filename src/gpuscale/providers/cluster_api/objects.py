"""Reads Cluster API's objects, in v1beta2 and v1beta1."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.kube.discovery import Discovery
from gpuscale.model.codec import Json
from gpuscale.model.errors import ClusterError
from gpuscale.model.machines import Failure, Machine
from gpuscale.providers.failures import error_from, failure_from
from gpuscale.providers.interface import ProviderError

GROUP = "cluster.x-k8s.io"


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except ProviderError:
        raise
    except ClusterError as error:
        raise error_from(str(error), error.status if isinstance(error, ApiError) else 0) from None


def served_version(client: Client) -> str:
    version = Discovery(client).api_version(GROUP, "machines", ("v1beta2", "v1beta1"))
    if version is None:
        raise ProviderError(f"the cluster does not serve {GROUP}; if another manages it, give --management-kubeconfig")
    return version


def owner_of(obj: Json) -> Json:
    return next((owner for owner in obj["metadata"].get("ownerReferences", ()) if owner.get("controller")), {})


def annotations_of(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def name_of(obj: Json) -> str:
    return f"{obj['kind']} {obj['metadata']['namespace']}/{obj['metadata']['name']}"


def replicas_of(obj: Json) -> int:
    return int(obj["spec"].get("replicas") or 0)


def owned_by(client: Client, pool: Json, plural: str, owners: list[Json]) -> list[Json]:
    """Labels only narrow the listing. Ownership decides, since anyone can copy a label."""
    labels = pool["spec"].get("selector", {}).get("matchLabels", {})
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    path = path_of(pool["apiVersion"], plural, namespace=pool["metadata"]["namespace"])
    uids = {owner["metadata"]["uid"] for owner in owners}
    return [item for item in client.items(path, labelSelector=selector) if owner_of(item).get("uid") in uids]


def machine_sets_of(client: Client, pool: Json) -> list[Json]:
    return [pool] if pool["kind"] == "MachineSet" else owned_by(client, pool, "machinesets", [pool])


def machines_of(client: Client, pool: Json) -> list[Json]:
    return owned_by(client, pool, "machines", machine_sets_of(client, pool))


def is_going(machine: Json) -> bool:
    return "deletionTimestamp" in machine["metadata"]


def has_node(machine: Json) -> bool:
    return bool(machine.get("status", {}).get("nodeRef"))


def stand_in_id(machine: Json) -> str:
    return f"clusterapi://{machine['metadata']['namespace']}/{machine['metadata']['name']}"


def provider_id_of(machine: Json) -> str:
    return str(machine["spec"].get("providerID") or stand_in_id(machine))


def describe(machine: Json, stays: bool) -> Machine:
    return Machine(
        provider_id_of(machine),
        "deleting" if not stays else "running" if has_node(machine) else "creating",
        datetime.fromisoformat(machine["metadata"]["creationTimestamp"]).timestamp(),
    )


def failure_of(machine: Json) -> Failure | None:
    """Why a Machine will not become a node."""
    if has_node(machine) or is_going(machine):
        return None
    status = machine.get("status", {})
    older = status.get("deprecated", {}).get("v1beta1") or status
    if older.get("failureMessage") or status.get("phase") == "Failed":
        words = ": ".join(filter(None, (older.get("failureReason"), older.get("failureMessage"))))
        return failure_from(words or f"Machine {machine['metadata']['name']} has failed")
    # v1beta2 has no final failures. This condition is false during every boot, so only the wording tells.
    for condition in () if machine["spec"].get("providerID") else status.get("conditions", ()):
        if condition.get("type") == "InfrastructureReady" and condition.get("status") == "False":
            failure = failure_from(f"{condition.get('reason', '')}: {condition.get('message', '')}")
            if failure.kind in ("stock-out", "quota", "permission"):
                return failure
    return None


def failed_before_node(machine: Json) -> bool:
    """It stands for a request that was not filled, and so does not count as a machine."""
    return failure_of(machine) is not None
