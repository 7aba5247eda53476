"""What a template may have wrong, to a pod's disadvantage. One new node will show."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuscale.hardware.accelerators import is_accelerator
from gpuscale.hardware.gpu_sets import GpuSet
from gpuscale.hardware.prediction import predict
from gpuscale.hardware.templates import Template
from gpuscale.model.config import Gpus
from gpuscale.model.meta import Taint
from gpuscale.model.quantity import Quantity
from gpuscale.scheduling.gpu_shares import GPU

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


def with_hami(template: Template, gpus: Sequence[GpuSet]) -> Template | None:
    """The template as it is if HAMi turns out to run on it; None if that is known either way."""
    whole = [each for each in gpus if each.names == (GPU,) and each.memory and not each.sharing.partitions]
    if template.learned or template.annotations or not whole:
        return None
    cards = predict(Gpus(whole[0].model, whole[0].physical, shared_by="hami", memory=Quantity(whole[0].memory or 0)))
    return replace(template, allocatable=template.allocatable | cards.resources, annotations=cards.annotations)


def _is_usual(taint: Taint) -> bool:
    return is_accelerator(taint.key) or taint.key.startswith(_SET_BY_CLOUDS)
