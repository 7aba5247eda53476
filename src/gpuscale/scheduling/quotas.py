"""Whether a namespace's ResourceQuotas would let a pod be created."""

from collections.abc import Iterable

from gpuscale.model.pods import Pod
from gpuscale.model.policies import ResourceQuota
from gpuscale.model.quantity import scheduler_units, show_amount
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.requests import pod_requests_of


class Quotas:
    """Quotas with scopes are left out, so this can miss a refusal but never invents one."""

    def __init__(self, snapshot: Snapshot, existing: Iterable[Pod]) -> None:
        every = snapshot.all(ResourceQuota).values()
        self._quotas = [quota for quota in every if not quota.spec.scopes and quota.spec.scope_selector is None]
        self._used = {
            (quota.key, name): scheduler_units(_resource(name), amount.nano)
            for quota in self._quotas
            for name, amount in quota.status.used.items()
        }
        # A manifest has no status, so its use is counted from the pods.
        fresh = [quota for quota in self._quotas if not quota.status.used]
        for pod in existing if fresh else ():
            self._charge(pod, 1, fresh)

    def release(self, pod: Pod) -> None:
        self._charge(pod, -1, self._quotas)

    def admit(self, pod: Pod) -> str:
        """Charge the pod, or say why it is refused."""
        for quota in self._quotas:
            for name, hard in quota.spec.hard.items() if quota.namespace == pod.namespace else ():
                resource, asked, used = _resource(name), _asked(pod, name), self._used.get((quota.key, name), 0)
                if asked and used + asked > scheduler_units(resource, hard.nano):
                    have, more = show_amount(resource, used), show_amount(resource, asked)
                    return f"ResourceQuota {quota.name} allows {hard} {name}; {have} is used, and it needs {more} more"
        self._charge(pod, 1, self._quotas)
        return ""

    def _charge(self, pod: Pod, sign: int, quotas: list[ResourceQuota]) -> None:
        for quota in quotas:
            for name in quota.spec.hard if quota.namespace == pod.namespace and not pod.finished else ():
                self._used[quota.key, name] = self._used.get((quota.key, name), 0) + sign * _asked(pod, name)


def _resource(name: str) -> str:
    return name.removeprefix("requests.").removeprefix("limits.").removeprefix("count/")


def _asked(pod: Pod, name: str) -> int:
    resource = _resource(name)
    if "/" in resource and not name.startswith("requests."):
        return 0  # extended resources are limited only under `requests.`
    if name.startswith("limits."):
        limits = (each.resources.limits.get(resource) for each in pod.spec.containers if each.resources)
        return scheduler_units(resource, sum(limit.nano for limit in limits if limit))
    return pod_requests_of(pod).requests.get(resource, 0)
