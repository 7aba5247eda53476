"""Why a Machine will not become a node. Such a one stands for a request that was not filled."""

from collections.abc import Iterator

from gpuscale.kube.client import Client
from gpuscale.model.codec import Json
from gpuscale.model.machines import Failure
from gpuscale.providers.cluster_api.objects import false_conditions, has_node, infrastructure_of
from gpuscale.providers.failures import failure_from


def failure_of(client: Client, machine: Json) -> Failure | None:
    if has_node(machine):
        return None
    status = machine.get("status", {})
    older = status.get("deprecated", {}).get("v1beta1") or status
    if older.get("failureMessage") or status.get("phase") == "Failed":
        words = ": ".join(filter(None, (older.get("failureReason"), older.get("failureMessage"))))
        return failure_from(words or f"Machine {machine['metadata']['name']} has failed")
    # v1beta2 has no final failures. Conditions are false during every boot, so only the wording tells.
    for condition in () if machine["spec"].get("providerID") else _complaints(client, machine):
        failure = failure_from(f"{condition.get('reason', '')}: {condition.get('message', '')}")
        if failure.kind not in ("throttled", "other"):
            return failure
    return None


def _complaints(client: Client, machine: Json) -> Iterator[Json]:
    """A Machine mirrors only its infrastructure's Ready condition. On AWS that has the reason, and not the words."""
    for condition in false_conditions(machine):
        if condition.get("type") == "InfrastructureReady":
            yield condition
            if "Failed" in condition.get("reason", ""):
                yield from false_conditions(
                    infrastructure_of(client, machine["spec"], machine["metadata"]["namespace"])
                )
