"""Labels that repeat another one's value. Old charts select on some, and volumes on the others."""

from collections.abc import Mapping
from typing import TypeVar

from gpuscale.model.nodes import INSTANCE_TYPE, ZONE

T = TypeVar("T")

_BETA = {
    "beta.kubernetes.io/os": "kubernetes.io/os",
    "beta.kubernetes.io/arch": "kubernetes.io/arch",
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
}
_CSI = dict.fromkeys(
    ("topology.ebs.csi.aws.com/zone", "topology.gke.io/zone", "topology.disk.csi.azure.com/zone"), ZONE
)
"""A volume names one only where that driver runs, so the other clouds' do no harm."""


def implied_labels(labels: Mapping[str, T], *, with_csi: bool) -> dict[str, T]:
    sources = _BETA | _CSI if with_csi else _BETA
    return {key: labels[source] for key, source in sources.items() if source in labels}
