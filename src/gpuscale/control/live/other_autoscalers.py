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
_LEFTOVER_AFTER = 1800.0
"""By its defaults, Cluster Autoscaler waits ten minutes for a candidate, and drains it in at most twelve more."""


class OtherAutoscalers:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._read_at = -_READ_EVERY
        self._claimed: list[str] = []
        self._first_seen: dict[str, dict[tuple[str, str, str], float]] = {}
        """By group, and then by node and the taint's key and value."""

    def of(self, group: GroupInfo) -> str:
        if sign := self._recent_taint(group):
            return sign
        for node_state in group.nodes:
            if "karpenter.sh/nodepool" in node_state.info.labels:
                return f"Karpenter owns its node {node_state.name}"
        name = name_at_provider(group.group)
        if name and any(
            claimed == name or claimed.endswith(f"/{name}") for claimed in self._cluster_autoscaler_groups()
        ):
            return "Cluster Autoscaler lists it in kube-system/cluster-autoscaler-status"
        return ""

    def _recent_taint(self, group: GroupInfo) -> str:
        """An autoscaler that is stopped leaves its taints behind. Cluster Autoscaler's say when they were put on."""
        now, earlier = time.time(), self._first_seen.get(group.name, {})
        taints = [
            (node.name, taint.key, taint.value)
            for node in group.nodes
            for taint in node.object.spec.taints
            if taint.key in _TAINTS
        ]
        self._first_seen[group.name] = {each: earlier.get(each, now) for each in taints}
        for (node, key, value), seen in self._first_seen[group.name].items():
            since = min(seen, int(value)) if re.fullmatch("[0-9]{1,12}", value) else seen
            if now - since < _LEFTOVER_AFTER:
                return f"{_TAINTS[key]} has tainted its node {node}"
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
