"""What the control loop needs from whatever makes a group's machines."""

from typing import ClassVar, Protocol

from gpuscale.model.config import NodeTemplate
from gpuscale.model.errors import ClusterError
from gpuscale.model.machines import FailureKind, GroupReport


class ProviderError(ClusterError):
    """The message is the provider's error message; it ends up on the pods that wait."""

    kind: ClassVar[FailureKind] = "other"


class StockOutError(ProviderError):
    kind = "stock-out"


class QuotaError(ProviderError):
    kind = "quota"


class SubnetFullError(ProviderError):
    kind = "subnet-full"


class NotOfferedError(ProviderError):
    kind = "not-offered"


class ThrottledError(ProviderError):
    kind = "throttled"


class PermissionDeniedError(ProviderError):
    kind = "permission"


class Provider(Protocol):
    """One group's machines. Every method is safe to repeat after a lost reply, and fails only with ProviderError.

    Methods return once the provider has accepted the request. They never wait for a machine to boot or to go.
    """

    def report(self) -> GroupReport:
        """The group as it is now, with the effect of every earlier call."""

    def grow(self, target: int) -> None:
        """Raise the target to this size. Does nothing if it is there or higher already."""

    def delete(self, provider_id: str) -> None:
        """Delete this very machine and lower the target by one.

        Does nothing to a machine that is already being deleted, is gone, or is not in this group.
        """

    def take_back(self) -> None:
        """Withdraw the part of the target that has no machine. Never ends a running one."""

    def template(self) -> NodeTemplate | None:
        """What the provider knows of a new node."""
