"""The EKS managed node group that an Auto Scaling group belongs to, and its updates."""

from typing import TYPE_CHECKING

from gpuscale.providers.aws.api import Aws, tags_of, translated
from gpuscale.providers.interface import PermissionDeniedError

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef
    from mypy_boto3_eks.type_defs import NodegroupTypeDef

_CLUSTER, _NAME = "eks:cluster-name", "eks:nodegroup-name"
_CHANGED_BY_UPDATES = ("DesiredCapacity", "MaxSize", "LaunchTemplate", "MixedInstancesPolicy")


def is_managed(group: "AutoScalingGroupTypeDef") -> bool:
    return tags_of(group).keys() >= {_CLUSTER, _NAME}


def node_group_of(aws: Aws, group: "AutoScalingGroupTypeDef") -> "NodegroupTypeDef | None":
    if not is_managed(group):
        return None
    tags, eks = tags_of(group), aws.eks
    try:
        return eks.describe_nodegroup(clusterName=tags[_CLUSTER], nodegroupName=tags[_NAME])["nodegroup"]
    except eks.exceptions.ResourceNotFoundException:
        return None


class Updates:
    """An update raises the desired capacity, replaces the old instances, and lowers the capacity step by step."""

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self._seen: list[object] = []
        self._running = False

    def running(self, group: "AutoScalingGroupTypeDef") -> bool:
        """EKS describes one node group a call, so it is asked only when there is a sign of an update."""
        return self.ask(group) if self._running or _settings(group) != self._seen else False

    def ask(self, group: "AutoScalingGroupTypeDef") -> bool:
        try:
            with translated():
                node_group = node_group_of(self._aws, group)
        except PermissionDeniedError:  # the group can still be resized, and the template's error names the right
            node_group = None
        self._seen, self._running = _settings(group), node_group is not None and node_group["status"] == "UPDATING"
        return self._running


def _settings(group: "AutoScalingGroupTypeDef") -> list[object]:
    return [group.get(field) for field in _CHANGED_BY_UPDATES]
