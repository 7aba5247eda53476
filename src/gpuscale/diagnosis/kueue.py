"""Which of Kueue's Workloads stands for a job or a pod, and why it has not been admitted."""

from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from gpuscale.diagnosis.answers import Finding
from gpuscale.diagnosis.provisioning import request_state, with_message
from gpuscale.diagnosis.snippets import kubectl_on, with_paste
from gpuscale.model.kueue import QueuedWorkload
from gpuscale.model.meta import Namespaced
from gpuscale.model.owners import Owner, as_owner, owner_in, owners_of
from gpuscale.model.provisioning import ProvisioningRequest
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import listed

_NAMING = ("kueue.x-k8s.io/workload", "kueue.x-k8s.io/prebuilt-workload-name", "kueue.x-k8s.io/pod-group-name")
"""Labels or annotations, by Kueue's version, whose value is a Workload's name."""
_RESOURCE = "workloads.kueue.x-k8s.io"


class Wait(NamedTuple):
    reason: str
    summary: str
    fix: str


class Queues:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_owner: dict[tuple[str, Owner], list[QueuedWorkload]] = {}
        for queued in snapshot.all(QueuedWorkload).values():
            for owner in map(owner_in, queued.metadata.owner_references):
                self._by_owner.setdefault((queued.namespace, owner), []).append(queued)
        self._requests: dict[str, list[ProvisioningRequest]] = {}
        for request in sorted(snapshot.all(ProvisioningRequest).values(), key=lambda r: (r.metadata.created, r.name)):
            for reference in request.metadata.owner_references:
                if reference.kind == "Workload":
                    self._requests.setdefault(f"{request.namespace}/{reference.name}", []).append(request)

    def waiting(self) -> list[QueuedWorkload]:
        """Those that another Workload controls are its variants, and the same job."""
        every = (each for _, each in sorted(self._snapshot.all(QueuedWorkload).items()) if each.waits)
        return [each for each in every if not (owner := each.metadata.controller) or owner.kind != "Workload"]

    def workload_of(self, obj: Namespaced) -> QueuedWorkload | None:
        if isinstance(obj, QueuedWorkload):
            return obj
        for key in _NAMING:
            name = obj.metadata.annotations.get(key) or obj.metadata.labels.get(key)
            if name and (queued := self._snapshot.get(QueuedWorkload, f"{obj.namespace}/{name}")):
                return queued
        for owner in (as_owner(obj), *owners_of(obj, self._snapshot)):
            if found := [each for each in self._by_owner.get((obj.namespace, owner), ()) if not each.has("Finished")]:
                return max(found, key=lambda each: each.waits)
        return None

    def requests_of(self, queued: QueuedWorkload) -> list[ProvisioningRequest]:
        """Oldest first."""
        return self._requests.get(queued.key, [])

    def finding(self, queued: QueuedWorkload, lead: str) -> Finding:
        wait = wait_of(queued)
        is_checked = wait.reason in ("admission-check", "deactivated", "evicted")
        requests = self.requests_of(queued)[-3:] if is_checked else []
        # Kueue copies a request's message to its check.
        copied = {said.message for each in requests if each.is_open and (said := each.condition("Provisioned"))}
        evidence = [*(f"Kueue says: {each}" for each in _messages(queued)), *_check_states(queued, copied)]
        if is_checked:
            evidence += (f"ProvisioningRequest {each.name} {request_state(each)}" for each in requests)
            if requests and wait.reason == "admission-check":
                describe = kubectl_on(queued, "describe", "provisioningrequest", requests[-1].name)
                wait = wait._replace(fix=with_paste("More quota will not help: it waits for nodes. See", describe))
            elif not requests and (why := self._snapshot.unknown.get(ProvisioningRequest)):
                evidence.append(f"Whether it has a ProvisioningRequest cannot be read ({why}).")
        return Finding("scheduling-gated", f"{lead}: {wait.summary}", evidence, wait.fix)


def wait_of(queued: QueuedWorkload) -> Wait:
    """For one that waits."""
    queue, said = queued.spec.queue_name, queued.condition("QuotaReserved")
    describe = kubectl_on(queued, "describe", _RESOURCE, queued.name)
    if not queued.spec.active:
        patch = kubectl_on(queued, "patch", _RESOURCE, queued.name, "--type=merge", "-p", '{"spec":{"active":true}}')
        fix = with_paste("Mend what stopped it, if anything did, and activate it", patch)
        return Wait("deactivated", f"its Workload {queued.name} is deactivated, so Kueue will not admit it", fix)
    refused = f"Kueue's queue {queue} has not admitted it"
    if not queued.has_quota and said.message.endswith("doesn't exist"):
        listing = kubectl_on(queued, "get", "localqueues" if said.message.startswith("Local") else "clusterqueues")
        fix = with_paste("Create the queue, or name one of those that exist", listing)
        return Wait("queue-missing", f"Kueue cannot queue it, since {said.message}", fix)
    if not queued.has_quota and said.message.endswith((" is inactive", " is stopped")):
        fix = with_paste("See why the queue is not active", kubectl_on(queued, "describe", "localqueue", queue))
        return Wait("queue-inactive", f"{refused}, since {said.message}", fix)
    if queued.has("Evicted"):
        summary = f"Kueue evicted it ({queued.condition('Evicted').reason or 'no reason given'})"
        fix = with_paste("Kueue will try to admit it again. To follow that", describe)
        return Wait("evicted", f"{summary}, and queue {queue} has not admitted it again", fix)
    if queued.has_quota:
        reserved = f"Kueue's queue {queue} has reserved quota for it"
        if checks := [each.name for each in queued.status.admission_checks if each.state != "Ready"]:
            fix = with_paste("More quota will not help. See what the check's controller says", describe)
            return Wait("admission-check", f"{reserved}, and waits for the admission check {listed(checks)}", fix)
        return Wait("not-admitted", f"{reserved}, and has yet to admit it", with_paste("To see more", describe))
    if "quota" in said.message or "unavailable in ClusterQueue" in said.message:
        advice = "Raise the ClusterQueue's quota, or have it cover every resource asked for. To see more"
        return Wait("quota", f"{refused}, for lack of quota", with_paste(advice, describe))
    return Wait("not-admitted", refused, with_paste("It may be behind others in the queue. To see more", describe))


def _messages(queued: QueuedWorkload) -> Iterable[str]:
    telling = {"Evicted": "True", "QuotaReserved": "False", "Requeued": "False"}
    found = [c.message for c in queued.status.conditions if telling.get(c.type) == c.status and c.message]
    admitted = queued.condition("Admitted")
    if not found and admitted.status == "False" and admitted.message and not any(_check_states(queued)):
        found.append(admitted.message)
    return dict.fromkeys(found)


def _check_states(queued: QueuedWorkload, left_out: Container[str] = ()) -> Iterator[str]:
    """Every check is Pending until quota is reserved, which says nothing."""
    for check in queued.status.admission_checks:
        if check.state != "Ready" and (queued.has_quota or check.state != "Pending"):
            message = "" if check.message in left_out else check.message
            yield with_message(f"Admission check {check.name} is in state {check.state or 'Pending'}", message)
