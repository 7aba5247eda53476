"""Tells kinds of failure apart by the clouds' codes and wording. Cluster API passes on those of any cloud."""

import re
from collections.abc import Callable

from gpuscale.model.errors import ClusterError
from gpuscale.model.machines import Failure
from gpuscale.providers.interface import (
    NotOfferedError,
    PermissionDeniedError,
    ProviderError,
    QuotaError,
    StockOutError,
    SubnetFullError,
    ThrottledError,
)

# In this order: a rate limit is often worded as a quota, and a full subnet as a lack of capacity.
_WORDINGS: dict[type[ProviderError], str] = {
    ThrottledError: r"throttl|RequestLimitExceeded|rate.?(limit.?)?exceeded|queries per|TooManyRequests",
    QuotaError: r"quota|LimitExceeded|CountExceeded|vCPU limit|instance limit",
    SubnetFullError: r"InsufficientFreeAddresses|enough free addresses|IP_SPACE_EXHAUSTED|IP space of .* is exhausted"
    r"|SubnetIsFull",
    NotOfferedError: r"not supported in your requested Availability Zone|type with name \S+ does not exist in zone"
    r"|resource sku with name .* not found in location",
    StockOutError: r"insufficient.{0,20}capacity|(not have|no) (sufficient|enough|Spot) .{0,40}(capacity|resources)"
    r"|RESOURCE_POOL_EXHAUSTED|STOCKOUT|UnfulfillableCapacity|AllocationFailed|SkuNotAvailable|out of stock"
    r"|Overconstrained(Zonal)?AllocationRequest"
    # A full reservation.
    r"|ReservationCapacityExceeded|reservation .* does not have available resources"
    r"|No available resources in specified reservations|reservations .* are fully consumed",
    PermissionDeniedError: r"AccessDenied|Unauthorized|not authorized|PERMISSION|AuthFailure|AuthorizationFailed"
    r"|ExpiredToken|InvalidClientTokenId|SignatureDoesNotMatch",
}
BY_STATUS: dict[int, type[ProviderError]] = {
    401: PermissionDeniedError,
    403: PermissionDeniedError,
    429: ThrottledError,
}


def error_from(message: str, status: int = 0) -> ProviderError:
    """Wording comes before the HTTP status, since a quota or a rate limit can be a 403."""
    worded = (error for error, wording in _WORDINGS.items() if re.search(wording, message, re.IGNORECASE))
    return next(worded, BY_STATUS.get(status, ProviderError))(" ".join(message.split()))


def pass_fence(fence: Callable[[], None]) -> None:
    """A refusal by the leader's fence is a failure like any other to the provider's caller."""
    try:
        fence()
    except ClusterError as error:
        raise ProviderError(str(error)) from None


def failure_from(message: str) -> Failure:
    error = error_from(message)
    return Failure(error.kind, str(error))
