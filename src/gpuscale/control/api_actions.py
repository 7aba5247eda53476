"""The loop's actions, on a real API server."""

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.model.codec import convert
from gpuscale.model.kinds import KIND_OF
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.sources.live import Unusable, decode_live

_CONFLICTS = 5


class ApiActions:
    def __init__(self, client: Client) -> None:
        self._client = client

    def set_taint(self, node: Node, key: str, present: bool) -> None:
        """Taints are one list, so the write is tied to the version that was read, lest it undo another's."""
        path = path_of("v1", "nodes", node.name)
        for attempt in range(1, _CONFLICTS + 1):
            current = self._client.find(path)
            if current is None or current["metadata"]["uid"] != node.metadata.uid:
                return
            taints = current["spec"].get("taints", [])
            others = [taint for taint in taints if taint["key"] != key]
            if present == (len(others) < len(taints)):
                return
            wanted = [*others, {"key": key, "effect": "NoSchedule"}] if present else others
            meta = {"resourceVersion": current["metadata"]["resourceVersion"]}
            try:
                self._client.patch(path, {"metadata": meta, "spec": {"taints": wanted}})
                return
            except ApiError as error:
                if error.status not in (404, 409) or attempt == _CONFLICTS:
                    raise

    def annotate(self, node: Node, key: str, value: str) -> None:
        self._patch_if_there(path_of("v1", "nodes", node.name), {"metadata": {"annotations": {key: value}}})

    def nominate(self, pod: Pod, node: str) -> None:
        path = path_of("v1", "pods", pod.name, pod.namespace, "status")
        self._patch_if_there(path, {"metadata": {"uid": pod.metadata.uid}, "status": {"nominatedNodeName": node}})

    def _patch_if_there(self, path: str, patch: dict[str, object]) -> None:
        try:
            self._client.patch(path, patch)
        except ApiError as error:
            if error.status not in (404, 409, 422):  # gone, made again, or bound meanwhile
                raise

    def evict(self, pod: Pod) -> bool:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
        }
        try:
            self._client.call("POST", path_of("v1", "pods", pod.name, pod.namespace, "eviction"), eviction, attempts=1)
        except ApiError as error:
            if error.status not in (404, 409, 429):
                raise
            return error.status == 404
        return True

    def read_node(self, name: str) -> tuple[Node | None, list[Pod]]:
        node = self._client.find(path_of("v1", "nodes", name))
        items, _ = self._client.list_raw(path_of("v1", "pods"), fieldSelector=f"spec.nodeName={name}")
        decoded = (decode_live(KIND_OF[Pod], "v1", item) for item in items)
        pods = [each.stand_in if isinstance(each, Unusable) else each for each in decoded]
        return convert(node, Node) if node else None, [pod for pod in pods if isinstance(pod, Pod)]
