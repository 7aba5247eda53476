"""Providers make and delete machines. These names are the supported interface for writing one."""

from gpuscale.model.config import Gpus, NodeGroup, NodeTemplate
from gpuscale.model.machines import Failure, GroupReport, Machine
from gpuscale.model.meta import Taint
from gpuscale.model.quantity import Quantity
from gpuscale.providers.interface import (
    PermissionDeniedError,
    Provider,
    ProviderError,
    QuotaError,
    StockOutError,
    ThrottledError,
)

__all__ = [
    "Failure",
    "Gpus",
    "GroupReport",
    "Machine",
    "NodeGroup",
    "NodeTemplate",
    "PermissionDeniedError",
    "Provider",
    "ProviderError",
    "Quantity",
    "QuotaError",
    "StockOutError",
    "Taint",
    "ThrottledError",
]
