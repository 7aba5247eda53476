"""Signs that another autoscaler resizes a group."""

import re
import time

from gpuscale.clusterstate.state import GroupInfo
from gpuscale.kube.client import Client, path_of
from gpuscale.model.errors import ClusterError
from gpuscale.providers.registry import name_at_provider

_TAINTS = {
    "ToBeDeletedByClusterAutoscaler": "Cluster Autoscaler",
    "DeletionCandidateOfClusterAutoscaler": "Cluster Autoscaler",
    "karpenter.sh/disrupted": "Karpenter",
}
_READ_EVERY = 30.0
_ALIVE_FOR = 600.0


class OtherAutoscalers:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._read_at = -_READ_EVERY
        self._claimed: list[str] = []

    def of(self, group: GroupInfo) -> str:
        for node_state in group.nodes:
            node = node_state.object
            for taint in node.spec.taints:
                if taint.key in _TAINTS:
                    return f"{_TAINTS[taint.key]} has tainted its node {node.name}"
            if "karpenter.sh/nodepool" in node_state.info.labels:
                return f"Karpenter owns its node {node.name}"
        name = name_at_provider(group.group)
        if name and any(
            claimed == name or claimed.endswith(f"/{name}") for claimed in self._cluster_autoscaler_groups()
        ):
            return "Cluster Autoscaler lists it in kube-system/cluster-autoscaler-status"
        return ""

    def _cluster_autoscaler_groups(self) -> list[str]:
        """Cluster Autoscaler rewrites its status on every loop, so an old one is a leftover."""
        if time.monotonic() - self._read_at >= _READ_EVERY:
            self._read_at = time.monotonic()
            try:
                found = self._client.find(path_of("v1", "configmaps", "cluster-autoscaler-status", "kube-system")) or {}
            except ClusterError:
                return self._claimed
            updated = (
                found.get("metadata", {})
                .get("annotations", {})
                .get("cluster-autoscaler.kubernetes.io/last-updated", "")
            )
            recent = updated[:19] >= time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() - _ALIVE_FOR))
            status = found.get("data", {}).get("status", "") if recent else ""
            self._claimed = re.findall(r"""(?mi)^[ -]*name: +["']?([^\s"']+)""", status)
        return self._claimed
