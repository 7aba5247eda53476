"""Objects that govern pods: budgets, quotas, defaults and classes."""

from gpuscale.model.meta import LabelSelector, Namespaced, Object, Struct, Toleration
from gpuscale.model.pods import Present
from gpuscale.model.quantity import Quantity


class Namespace(Object, frozen=True):
    pass


class BudgetSpec(Struct, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Struct, frozen=True):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    observed_generation: int = 0


class PodDisruptionBudget(Namespaced, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus | None = None


class QuotaSpec(Struct, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: Present | None = None


class QuotaStatus(Struct, frozen=True):
    used: dict[str, Quantity] = {}


class ResourceQuota(Namespaced, frozen=True):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()


class LimitItem(Struct, frozen=True):
    type: str = ""
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}


class LimitRangeSpec(Struct, frozen=True):
    limits: tuple[LimitItem, ...] = ()


class LimitRange(Namespaced, frozen=True):
    spec: LimitRangeSpec = LimitRangeSpec()


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class Overhead(Struct, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class RuntimeScheduling(Struct, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    handler: str = ""
    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()
