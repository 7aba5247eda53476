"""Reads a live cluster once."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.kube.discovery import Discovery
from gpuscale.model.codec import convert, decode
from gpuscale.model.config import STATUS_LABEL, StatusRecord
from gpuscale.model.errors import InputError
from gpuscale.model.kinds import ALL_KINDS, KINDS, Kind
from gpuscale.model.meta import Object, ObjectMeta
from gpuscale.model.pods import Gate, Pod, PodSpec
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.protections import SAFE_TO_EVICT

PLANNING_KINDS = tuple(kind for kind in KINDS if kind.planning or kind.struct is StatusRecord)


class Unusable(NamedTuple):
    """An object that could not be decoded. It must not stop the others from being read."""

    struct: type[Object]
    key: str
    reason: str
    stand_in: Object | None


def decode_live(kind: Kind, api_version: str, raw: bytes | msgspec.Raw) -> Object | Unusable:
    try:
        return decode(kind, api_version, raw)
    except (InputError, RecursionError) as error:
        data = msgspec.json.decode(raw)
        meta = convert(data["metadata"], ObjectMeta)
        key = f"{meta.namespace}/{meta.name}".lstrip("/")
        stand_in = None
        if kind.struct is Pod:
            # It keeps the node that it has, and brings none.
            meta = msgspec.structs.replace(meta, annotations={SAFE_TO_EVICT: "false"})
            gate = Gate("gpuscale.dev/unreadable")
            stand_in = Pod(meta, PodSpec(node_name=data["spec"].get("nodeName", ""), scheduling_gates=(gate,)))
        return Unusable(kind.struct, key, str(error), stand_in)


def store(snapshot: Snapshot, obj: Object | Unusable) -> None:
    if isinstance(obj, Unusable):
        snapshot.invalid[obj.struct, obj.key] = obj.reason
        if obj.stand_in:
            snapshot.put(obj.stand_in)
        else:
            snapshot.remove(obj.struct, obj.key)
    else:
        snapshot.put(obj)
        if snapshot.invalid:
            snapshot.invalid.pop((type(obj), obj.key), None)


def list_kind(client: Client, kind: Kind, api_version: str, namespace: str = "") -> tuple[list[Object | Unusable], str]:
    query = {"labelSelector": STATUS_LABEL} if kind.struct is StatusRecord else {}
    items, version = client.list_raw(path_of(api_version, kind.plural, namespace=namespace), **query)
    return [decode_live(kind, api_version, item) for item in items], version


def read_cluster(client: Client, kinds: Iterable[Kind] = ALL_KINDS, namespace: str = "") -> Snapshot:
    """A kind that is not served is empty. One that is forbidden is unknown, though `namespace` is still tried."""
    snapshot, discovery = Snapshot(), Discovery(client)
    snapshot.taken_at = time.time()
    served = [(k, version) for k in kinds if (version := discovery.api_version(k.group, k.plural, k.versions))]

    def read(kind: Kind, api_version: str) -> list[Object | Unusable]:
        for scope in ("", namespace) if kind.namespaced and namespace else ("",):
            try:
                return list_kind(client, kind, api_version, scope)[0]
            except ApiError as error:
                if error.status == 403 and kind.struct is not StatusRecord:
                    snapshot.unknown[kind.struct] = "forbidden"
                elif error.status not in (403, 404):
                    raise
        return []

    with ThreadPoolExecutor(4) as pool:
        for objects in pool.map(lambda each: read(*each), served):
            for obj in objects:
                store(snapshot, obj)
    return snapshot
