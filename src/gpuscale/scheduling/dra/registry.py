"""All the pools of a cluster, kept in step with its slices and claims."""

from collections.abc import Iterable

from gpuscale.model.dra import AllocatedDevice, DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice
from gpuscale.model.meta import Labels, NodeSelector
from gpuscale.model.snapshot import Snapshot
from gpuscale.scheduling.dra.layout import DeviceUsage
from gpuscale.scheduling.dra.pools import Pool, PoolBuilder, PoolKey, View

_Hook = tuple[str, str]
"""A label, or under an empty key a node name, that a node must have to reach a pool."""
_ANY_NODE = ("", "")


class DeviceRegistry:
    def __init__(self, snapshot: Snapshot) -> None:
        self.builder = PoolBuilder(snapshot.all(DeviceTaintRule).values(), snapshot.all(DeviceClass))
        self.pools: dict[PoolKey, Pool] = {}
        self.holders: dict[PoolKey, dict[str, list[AllocatedDevice]]] = {}
        """For each pool, the claims that hold its devices."""
        self._slices: dict[PoolKey, dict[str, ResourceSlice]] = {}
        self._hooked: dict[_Hook, dict[PoolKey, Pool]] = {}
        self._reshaped: set[PoolKey] = set()
        self._rebooked: set[PoolKey] = set()
        for resource_slice in snapshot.all(ResourceSlice).values():
            self.note_slice(None, resource_slice)
        for claim in snapshot.all(ResourceClaim).values():
            self.note_claim(None, claim)
        self.settle()

    def note_slice(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if old:
            self._slices[_key(old)].pop(old.name)
            self._reshaped.add(_key(old))
        if new:
            self._slices.setdefault(_key(new), {})[new.name] = new
            self._reshaped.add(_key(new))

    def note_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old:
            for key in {(result.driver, result.pool) for result in old.results}:
                del self.holders[key][old.key]
                if not self.holders[key]:
                    del self.holders[key]
                self._rebooked.add(key)
        if new:
            for result in new.results:
                key = result.driver, result.pool
                self.holders.setdefault(key, {}).setdefault(new.key, []).append(result)
                self._rebooked.add(key)

    def settle(self) -> set[str] | None:
        """Apply what was noted. Returns the nodes whose devices changed, or None if that may be any of them."""
        touched: list[Pool] = []
        for key in self._reshaped:
            touched += self._rebuild(key)
        anywhere = any(name or not value for pool in touched for name, value in _hooks(pool))
        for key in self._reshaped | self._rebooked:
            if pool := self.pools.get(key):
                pool.usage = DeviceUsage()
                pool.record(result for results in self.holders.get(key, {}).values() for result in results)
                touched.append(pool)
        self._reshaped, self._rebooked = set(), set()
        return None if anywhere else {value for pool in touched for name, value in _hooks(pool) if not name}

    def _rebuild(self, key: PoolKey) -> list[Pool]:
        """Returns the pool as it was and as it is."""
        versions = []
        if old := self.pools.pop(key, None):
            versions.append(old)
            for hook in _hooks(old):
                del self._hooked[hook][key]
                if not self._hooked[hook]:
                    del self._hooked[hook]
        if slices := self._slices[key]:
            pool = self.pools[key] = self.builder.build([slices[name].spec for name in sorted(slices)])
            versions.append(pool)
            for hook in _hooks(pool):
                self._hooked.setdefault(hook, {})[key] = pool
        else:
            del self._slices[key]
        return versions

    def views_from(self, name: str, labels: Labels, predicted: Iterable[Pool] = ()) -> tuple[View, ...]:
        """What a node reaches, in the order that the scheduler tries it."""
        pools = {pool.key: pool for pool in predicted}
        if self._hooked:
            for hook in (("", name), _ANY_NODE, *labels.items()):
                if hook in self._hooked:
                    pools = self._hooked[hook] | pools
        ordered = list(pools.values())
        if len(ordered) > 1:
            ordered.sort(key=lambda pool: (pool.layout.waits_for_binding, pool.key))
        return tuple(view for pool in ordered if (view := pool.view_from(name, labels)))


def _key(resource_slice: ResourceSlice) -> PoolKey:
    return resource_slice.spec.driver, resource_slice.spec.pool.name


def _hooks(pool: Pool) -> set[_Hook]:
    if pool.node_name:
        return {("", pool.node_name)}
    hooks: set[_Hook] = set()
    for spec in pool.slices:
        for source in spec.devices if spec.per_device_node_selection else (spec,):
            if source.node_name:
                hooks.add(("", source.node_name))
            else:
                hooks |= _selector_hooks(source.node_selector)
    return hooks


def _selector_hooks(selector: NodeSelector | None) -> set[_Hook]:
    if selector is None:
        return {_ANY_NODE}
    hooks: set[_Hook] = set()
    for term in selector.node_selector_terms:
        wanted = next((r for r in term.match_expressions if r.operator == "In"), None)
        hooks |= {(wanted.key, value) for value in wanted.values} if wanted else {_ANY_NODE}
    return hooks
