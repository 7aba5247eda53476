"""Volcano leaves a PodGroup Pending both when its queue is full and when the cluster is too small. This tells which."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping

from gpuscale.model.operators import KUBEFLOW_JOBS, VolcanoJob
from gpuscale.model.pods import Pod, PodTemplate
from gpuscale.model.quantity import Quantity, scheduler_units, show_amount
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.volcano import VolcanoQueue
from gpuscale.model.workloads import VolcanoGroup
from gpuscale.scheduling.gangs.declared import group_key
from gpuscale.scheduling.requests import pod_requests_of


class VolcanoQuotas:
    def __init__(self, snapshot: Snapshot, unplaced: Container[str]) -> None:
        """`unplaced` are the pods that can get no node. Those not made yet go by their group's key and a colon."""
        self._snapshot = snapshot
        self._unplaced = unplaced
        self.held_groups: dict[str, str] = {}
        self.held_pods: dict[str, str] = {}
        self.pods: dict[str, list[Pod]] = {}
        """Of each group, those that have not ended."""
        for pod in snapshot.all(Pod).values():
            if pod.metadata.annotations and not pod.finished and (key := group_key(pod, VolcanoGroup)):
                self.pods.setdefault(key, []).append(pod)
        groups = sorted(
            snapshot.all(VolcanoGroup).values(),
            key=lambda each: (each.status.phase == "Pending", each.metadata.created, each.key),
        )
        self._used = {name: Counter[str]() for name in snapshot.all(VolcanoQueue)}
        for group in groups:
            self._charge(group, _total(pod for pod in self.pods.get(group.key, ()) if pod.spec.node_name))
        for name, queue in snapshot.all(VolcanoQueue).items():
            self._used[name] |= _amounts(queue.status.allocated or {})
        for group in groups:
            self._admit(group)

    def _admit(self, group: VolcanoGroup) -> None:
        name, phase = group.spec.queue or "default", group.status.phase
        pods = self.pods.get(group.key, ())
        waiting = sorted((pod for pod in pods if pod.pending), key=lambda pod: (pod.metadata.created, pod.key))
        promised = Counter[str]()
        if phase in ("Pending", "Inqueue") and not any(pod.spec.node_name for pod in pods):
            promised = _amounts(group.spec.min_resources or {}) | _total(waiting[: max(group.spec.min_member, 0)])
            promised |= Counter() if pods else _total_of_job(group, self._snapshot)
        if phase == "Pending" and (refusal := self._closed(name) or self._excess(group, promised)):
            self.held_groups[group.key] = f"Volcano's queue {name} has not admitted PodGroup {group.name}: {refusal}"
            return
        # Volcano passes over a group that the cluster is too small for.
        needed = [pod.key for pod in waiting[: max(group.spec.min_member, 1)]] or [f"{group.key}:"]
        if phase == "Pending" and all(key in self._unplaced for key in needed):
            return
        self._charge(group, promised)
        for pod in waiting:
            asked = _total([pod])
            if refusal := self._excess(group, asked - promised):
                self.held_pods[pod.key] = f"Volcano's queue {name} has no quota for it: {refusal}"
            else:
                self._charge(group, asked - promised)
                promised -= asked

    def _closed(self, name: str) -> str:
        queue = self._snapshot.get(VolcanoQueue, name)
        if queue is None:
            return "the Queue cannot be seen, so a full queue cannot be told from a full cluster"
        return "" if queue.status.state in ("", "Open") else f"it is {queue.status.state}"

    def _charge(self, group: VolcanoGroup, amounts: Counter[str]) -> None:
        for queue in queues_of(group, self._snapshot) if amounts else ():
            self._used[queue.name] += amounts

    def _excess(self, group: VolcanoGroup, amounts: Counter[str]) -> str:
        for queue in queues_of(group, self._snapshot):
            for name, most in queue.spec.capability.items():
                used, limit = self._used[queue.name][name], scheduler_units(name, most.nano)
                if amounts[name] and used + amounts[name] > limit and (limit or name not in ("cpu", "memory")):
                    taken, more = show_amount(name, used), show_amount(name, amounts[name])
                    return (
                        f"the capability of {queue.name} is {most} {name}; {taken} is taken, and it needs {more} more"
                    )
        return ""


def queues_of(group: VolcanoGroup, snapshot: Snapshot) -> list[VolcanoQueue]:
    """Its own, and those above."""
    chain: list[VolcanoQueue] = []
    queue = snapshot.get(VolcanoQueue, group.spec.queue or "default")
    # Volcano keeps the root's capability at the size of the cluster.
    while queue and queue not in chain and queue.name != "root":
        chain.append(queue)
        queue = snapshot.get(VolcanoQueue, queue.spec.parent)
    return chain


def first_members(group: VolcanoGroup, snapshot: Snapshot) -> Iterator[tuple[str, PodTemplate, int]]:
    """By role, the `minMember` pods that its job will make once it is admitted. None if the job cannot be seen."""
    owner, roles = group.metadata.controller, []
    key = f"{group.namespace}/{owner.name}" if owner else ""
    if owner and owner.kind == "Job" and (job := snapshot.get(VolcanoJob, key)):
        roles = [(task.name, task.template, task.replicas) for task in job.spec.tasks]
    elif owner and owner.kind in KUBEFLOW_JOBS and (training := snapshot.get(KUBEFLOW_JOBS[owner.kind], key)):
        roles = [(name, each.template, each.count) for name, each in training.roles.items()]
        roles.sort(key=lambda role: role[0] == "worker")
    left = max(group.spec.min_member, 1)
    for name, template, count in roles:
        if template.spec.containers and (taken := min(count, left)) > 0:
            left -= taken
            yield name, template, taken


def _total_of_job(group: VolcanoGroup, snapshot: Snapshot) -> Counter[str]:
    """The training operator leaves a GPU out of `minResources` if it is given only as a limit."""
    total = Counter[str]()
    for _, template, count in first_members(group, snapshot):
        total.update({k: n * count for k, n in pod_requests_of(Pod(template.metadata, template.spec)).requests.items()})
    return total


def _amounts(resources: Mapping[str, Quantity]) -> Counter[str]:
    return +Counter({name: scheduler_units(name, amount.nano) for name, amount in resources.items()})


def _total(pods: Iterable[Pod]) -> Counter[str]:
    total = Counter[str]()
    for pod in pods:
        total.update(pod_requests_of(pod).requests)
    return total
