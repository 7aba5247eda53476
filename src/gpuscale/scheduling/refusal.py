"""Why a pod cannot go somewhere."""

from typing import NamedTuple

from gpuscale.model.meta import Taint
from gpuscale.model.quantity import show_amount

UNKNOWN = "unknown"
CLAIMS = "cannot-allocate-claims"
INSUFFICIENT = "insufficient-resources"


class Refusal(NamedTuple):
    cause: str
    subject: str = ""
    """The resource, selector, port or object at fault; or, for a cause with no numbers, the whole reason."""
    wanted: int = 0
    have: int = 0
    taint: Taint | None = None
    fatal: bool = False
    """The scheduler abandons the whole attempt, so the pod gets no other node either."""
    cut_off: bool = False
    """Working out the answer took too long."""
    compile_error: str = ""
    """Set, in words that name no device, if a selector does not compile."""
    detail: str = ""
    """Set for a share of a GPU, which the numbers alone do not describe."""

    def __str__(self) -> str:
        match self.cause:
            case "insufficient-resources" if self.detail:
                return self.detail
            case "insufficient-resources":
                wanted, have = (show_amount(self.subject, max(amount, 0)) for amount in (self.wanted, self.have))
                return f"it needs {wanted} {self.subject} and {have} is free"
            case "untolerated-taint":
                return f"it does not tolerate the taint {self.taint}"
            case "cordoned":
                return "the node is cordoned"
            case "node-selector":
                return f"it selects {self.subject}"
            case "host-port":
                return f"host port {self.subject} is taken"
            case "topology-spread" if self.wanted:
                return f"it would skew {self.subject} by {self.have}, and {self.wanted} is allowed"
        return self.subject or "its claims cannot be allocated"
