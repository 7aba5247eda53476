"""What a node physically has, and how full it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gpuscale.hardware.accelerators import UNCOUNTED_DRIVERS, driver_vendor, is_accelerator, is_unknown_device
from gpuscale.hardware.device_rules import apply_rules
from gpuscale.hardware.dra_gpus import dra_sets
from gpuscale.hardware.full_devices import FullDevice, charges_of, full_devices
from gpuscale.hardware.gpu_sets import GpuSet
from gpuscale.hardware.plugin_gpus import plugin_sets, shared_set, unadvertised_set
from gpuscale.model.cache import BoundedCache
from gpuscale.model.config import PolicySpec
from gpuscale.model.quantity import is_extended
from gpuscale.scheduling.dra.layout import Layout
from gpuscale.scheduling.dra.pools import Pool
from gpuscale.scheduling.gpu_shares import HAMI
from gpuscale.scheduling.node_info import NodeInfo

PLUGIN_POOL = "device-plugin"
ANY_GPU = "GPUs"
WEIGHTED_MEAN = "weighted mean"


class PoolUse(NamedTuple):
    name: str
    used: float
    total: float
    counts: bool
    weight: float | None = None
    pool: Pool | None = None

    @property
    def share(self) -> float:
        return self.used / self.total if self.total else 0.0


@dataclass(slots=True)
class Inventory:
    gpus: tuple[GpuSet, ...]
    pools: tuple[PoolUse, ...]
    utilization: float
    basis: str
    """The pool or resource that sets the utilization, or WEIGHTED_MEAN."""
    charges: dict[str, int]
    """Against the named device limits, in billionths."""
    offered: frozenset[str]
    """The drivers and extended resources that are up; ANY_GPU if one of them offers GPUs; HAMI if it has them."""
    broken_pool: Pool | None

    @property
    def physical_gpus(self) -> int:
        return sum(gpus.physical for gpus in self.gpus)


class InventoryCache:
    """Takes inventories under one policy, once for each distinct layout and use."""

    def __init__(self, policy: PolicySpec) -> None:
        self.policy = policy
        self._full: WeakKeyDictionary[Layout, dict[int, list[FullDevice]]] = WeakKeyDictionary()
        self._pools = BoundedCache[object, tuple[float, float, float | None, list[GpuSet], dict[str, int]]](20_000)

    def full_devices(self, layout: Layout, among: int) -> list[FullDevice]:
        known = self._full.setdefault(layout, {})
        if among not in known:
            known[among] = full_devices(layout, among, self.policy.devices)
        return known[among]

    def inventory(self, node: NodeInfo) -> Inventory:
        gpus: list[GpuSet] = []
        pools: list[PoolUse] = []
        charges: dict[str, int] = {}
        offered = {name for name, amount in node.allocatable.items() if amount > 0 and is_extended(name)}
        broken = None
        for pool, _, _, own in node.views:
            if own or pool.node_name:
                used, total, weight, sets, charged = self._pool(pool, own)
                pools.append(PoolUse(str(pool), used, total, pool.key[0] not in UNCOUNTED_DRIVERS, weight, pool))
                gpus += sets
                _add(charges, charged)
                broken = broken or (pool if pool.problem else None)
            if pool.layout.devices and not pool.problem:
                offered.add(pool.key[0])
        plugin_weight = None
        for plugin in plugin_sets(node):
            if any(other.vendor == plugin.vendor for other in gpus if other.via == "dra"):
                plugin = replace(plugin, physical=0, healthy=0, free=0)  # the same GPUs, offered twice
            gpus.append(plugin)
        if not gpus and (present := shared_set(node) or unadvertised_set(node.labels)):
            gpus.append(present)
        for each in gpus if self.policy.devices else ():
            if each.via != "dra":
                rule_result = apply_rules(self.policy.devices, f"gpu.{each.vendor}.com", each.as_device())
                _add(charges, {name: q.nano * each.physical for name, q in (rule_result.consumes or {}).items()})
                plugin_weight = rule_result.weight if plugin_weight is None else plugin_weight
        if names := [name for name in offered if is_accelerator(name)]:
            pools.append(PoolUse(PLUGIN_POOL, *_plugin_use(node, names), True, plugin_weight))
        if node.cards and node.shared_gpus.by_hami:
            offered.add(HAMI)
        if any(each.allocatable or (each.via == "dra" and each.names[0] in offered) for each in gpus):
            offered.add(ANY_GPU)
        utilization, basis = _utilization(node, pools, self.policy.cpu_memory_weight)
        # What is not understood can make a node fuller, never emptier.
        for name in sorted(filter(is_unknown_device, offered & node.allocatable.keys())):
            if (use := PoolUse(name, node.requested(name), node.allocatable[name], True)).share > utilization:
                pools.append(use)
                utilization, basis = use.share, name
        return Inventory(tuple(gpus), tuple(pools), utilization, basis, charges, frozenset(offered), broken)

    def _pool(self, pool: Pool, own: int) -> tuple[float, float, float | None, list[GpuSet], dict[str, int]]:
        key = pool.layout, own, pool.usage, bool(pool.problem)
        if key not in self._pools:
            devices = self.full_devices(pool.layout, own)
            shares = [device.share_in_use(pool.layout, pool.usage) for device in devices]
            sizes = [device.rule_result.size or 1 for device in devices]
            self._pools.keep(
                key,
                (
                    sum(share * size for share, size in zip(shares, sizes, strict=True)),
                    sum(sizes),
                    next(
                        (device.rule_result.weight for device in devices if device.rule_result.weight is not None), None
                    ),
                    dra_sets(pool, devices, shares) if driver_vendor(pool.key[0]) else [],
                    charges_of(devices),
                ),
            )
        return self._pools[key]


def _plugin_use(node: NodeInfo, names: Sequence[str]) -> tuple[float, float]:
    """Used, and in all. A shared card is in use by the highest among its memory, cores and slots."""
    used, total = sum(map(node.requested, names)), sum(node.allocatable[name] for name in names)
    if not node.cards:
        return used, total
    on_cards = sum(card.utilization for card in node.cards)
    return (on_cards, len(node.cards)) if node.shared_gpus.by_hami else (used - len(node.cards) + on_cards, total)


def _add(total: dict[str, int], more: dict[str, int]) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _utilization(node: NodeInfo, pools: Sequence[PoolUse], cpu_memory_weight: float) -> tuple[float, str]:
    resources = [
        (node.requested(name) / node.allocatable[name], name)
        for name in ("cpu", "memory")
        if node.allocatable.get(name)
    ]
    fullest_resource = max(resources, key=lambda item: item[0], default=(0.0, "cpu"))
    pools = [pool for pool in pools if pool.total]
    if any(pool.weight is not None for pool in pools):
        terms = [(pool.share, float(pool.counts) if pool.weight is None else pool.weight) for pool in pools]
        terms.append((fullest_resource[0], cpu_memory_weight))
        if weights := sum(weight for _, weight in terms):
            return sum(share * weight for share, weight in terms) / weights, WEIGHTED_MEAN
        return fullest_resource
    return max(((pool.share, pool.name) for pool in pools if pool.counts), default=fullest_resource)
