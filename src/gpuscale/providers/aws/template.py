"""A new instance's node, from its launch settings, its EKS node group and Cluster Autoscaler's template tags."""

from typing import TYPE_CHECKING, Any

from gpuscale.hardware.catalog import find_instance_type
from gpuscale.model.config import Gpus, NodeTemplate
from gpuscale.model.nodes import ZONE
from gpuscale.providers.aws.api import Aws, tags_of
from gpuscale.providers.template_tags import amounts_in, below, estimated_allocatable, taints_in

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

TEMPLATE_TAG = "k8s.io/cluster-autoscaler/node-template/"


def template_of(aws: Aws, group: "AutoScalingGroupTypeDef") -> NodeTemplate:
    tags, zones = tags_of(group), group["AvailabilityZones"]
    labels = {"topology.kubernetes.io/region": aws.reader.meta.region_name}
    if len(zones) == 1:  # with more, nobody can say where the next instance lands
        labels |= {ZONE: zones[0], "topology.ebs.csi.aws.com/zone": zones[0]}
    taints = []
    if "eks:cluster-name" in tags and "eks:nodegroup-name" in tags:
        name = tags["eks:nodegroup-name"]
        managed = aws.eks.describe_nodegroup(clusterName=tags["eks:cluster-name"], nodegroupName=name)["nodegroup"]
        labels |= {**managed.get("labels", {}), "eks.amazonaws.com/nodegroup": name}
        labels |= {"eks.amazonaws.com/capacityType": managed.get("capacityType", "ON_DEMAND")}
        taints = [f"{each['key']}={each.get('value', '')}:{each['effect']}" for each in managed.get("taints", ())]
        tags = managed.get("tags", {}) | tags
    labels |= below(f"{TEMPLATE_TAG}label/", tags)
    taints += (f"{key}={value}" for key, value in below(f"{TEMPLATE_TAG}taint/", tags).items())
    resources = amounts_in(below(f"{TEMPLATE_TAG}resources/", tags), f"the tags of {group['AutoScalingGroupName']}")

    type_name, gpus = _instance_type(aws, group), None
    if type_name and not find_instance_type(type_name):
        wanted: list[Any] = [type_name]  # the SDK's types list every name that it knows of
        for described in aws.ec2.describe_instance_types(InstanceTypes=wanted)["InstanceTypes"]:
            cpus, mebibytes = described["VCpuInfo"]["DefaultVCpus"], described["MemoryInfo"]["SizeInMiB"]
            resources = estimated_allocatable(cpus, mebibytes) | resources
            if "arm64" in described["ProcessorInfo"]["SupportedArchitectures"]:
                labels.setdefault("kubernetes.io/arch", "arm64")
            for gpu in described.get("GpuInfo", {}).get("Gpus", ()):
                if gpu.get("Manufacturer") == "NVIDIA" and gpu.get("Count"):
                    gpus = Gpus(gpu["Name"], gpu["Count"])
    return NodeTemplate(type_name, resources, labels, taints_in(taints) or None, gpus)


def _instance_type(aws: Aws, group: "AutoScalingGroupTypeDef") -> str:
    """The first, where the group mixes several."""
    mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    for override in mixed.get("Overrides", ()):
        return override.get("InstanceType", "")
    if launch := group.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification"):
        versions = aws.ec2.describe_launch_template_versions(
            LaunchTemplateId=launch["LaunchTemplateId"], Versions=[launch.get("Version") or "$Default"]
        )
        for version in versions["LaunchTemplateVersions"]:
            return version["LaunchTemplateData"].get("InstanceType", "")
    if name := group.get("LaunchConfigurationName"):
        for each in aws.reader.describe_launch_configurations(LaunchConfigurationNames=[name])["LaunchConfigurations"]:
            return each["InstanceType"]
    return ""
