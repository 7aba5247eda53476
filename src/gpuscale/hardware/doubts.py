"""What a template may have wrong, to a pod's disadvantage. One new node will show."""

from collections.abc import Collection
from dataclasses import replace

from gpuscale.hardware.accelerators import is_accelerator
from gpuscale.hardware.templates import Template
from gpuscale.model.meta import Taint
from gpuscale.model.quantity import Quantity

_DISK = "ephemeral-storage"
_SET_BY_CLOUDS = ("kubernetes.azure.com/scalesetpriority", "cloud.google.com/gke-", "kubernetes.io/arch", "sku")


def at_best(template: Template, lasting: Collection[str]) -> Template | None:
    """The template with each doubt settled in the pods' favour; None if it has none.

    `lasting` are the taints that are known to be a pool's own. Any other may have been put on one node by hand.
    """
    taints = tuple(taint for taint in template.taints if str(taint) in lasting or _is_usual(taint))
    disk = {} if template.learned or _DISK in template.allocatable else {_DISK: Quantity("1Pi")}
    if taints == template.taints and not disk:
        return None
    return replace(template, taints=taints, allocatable=template.allocatable | disk)


def _is_usual(taint: Taint) -> bool:
    return is_accelerator(taint.key) or taint.key.startswith(_SET_BY_CLOUDS)
