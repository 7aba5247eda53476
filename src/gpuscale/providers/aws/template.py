"""A new instance's node, from its launch settings, its EKS node group and Cluster Autoscaler's template tags."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuscale.hardware.catalog import find_instance_type
from gpuscale.model.config import NodeTemplate
from gpuscale.model.nodes import ZONE
from gpuscale.model.quantity import is_extended
from gpuscale.providers.aws.api import Aws, tags_of
from gpuscale.providers.aws.eks import node_group_of
from gpuscale.providers.aws.hardware import hardware_of
from gpuscale.providers.aws.launches import launches_of
from gpuscale.providers.template_tags import amounts_in, below, taints_in

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

TEMPLATE_TAG = "k8s.io/cluster-autoscaler/node-template/"


def template_of(aws: Aws, group: "AutoScalingGroupTypeDef", *, to_declare: bool = False) -> NodeTemplate:
    tags, zones = tags_of(group), group["AvailabilityZones"]
    labels = {"topology.kubernetes.io/region": aws.reader.meta.region_name}
    varying = {ZONE: tuple(sorted(zones))} if len(zones) > 1 else {}
    if len(zones) == 1:
        labels |= {ZONE: zones[0], "topology.ebs.csi.aws.com/zone": zones[0]}
    taints = []
    if managed := node_group_of(aws, group):
        labels |= {**managed.get("labels", {}), "eks.amazonaws.com/nodegroup": managed["nodegroupName"]}
        labels |= {"eks.amazonaws.com/capacityType": managed.get("capacityType", "ON_DEMAND")}
        taints = [f"{each['key']}={each.get('value', '')}:{each['effect']}" for each in managed.get("taints", ())]
        tags = managed.get("tags", {}) | tags
    labels |= below(f"{TEMPLATE_TAG}label/", tags)
    taints += (f"{key}={value}" for key, value in below(f"{TEMPLATE_TAG}taint/", tags).items())
    resources = amounts_in(below(f"{TEMPLATE_TAG}resources/", tags), f"the tags of {group['AutoScalingGroupName']}")

    hardware = hardware_of(aws, launches_of(aws, group))
    estimates = hardware.allocatable
    if to_declare:  # that outranks what nodes show, so it gets only the estimates that a plan cannot do without
        needed = () if find_instance_type(hardware.instance_type) else ("cpu", "memory")
        estimates = {name: amount for name, amount in estimates.items() if name in needed or is_extended(name)}
    return replace(
        hardware,
        allocatable=estimates | resources,
        labels=hardware.labels | labels,
        taints=taints_in(taints) or None,
        varying_labels=varying,
    )
