"""What is wrong with a configuration, beyond the types of its fields."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from gpuscale.clusterstate.prices import price_of
from gpuscale.model.codec import to_plain
from gpuscale.model.config import PROVIDER_NAMES, AutoscalingPolicy, Bounds, NodeGroup, PolicySpec, ProviderSpec
from gpuscale.model.meta import TAINT_EFFECTS, Object
from gpuscale.model.nodes import GROUP_LABEL, Node
from gpuscale.model.patterns import compile_pattern
from gpuscale.model.schedules import schedule_problem
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import listed, nearest

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")


class ConfigError(NamedTuple):
    obj: Object
    field: str
    message: str
    cause: str = "invalid-configuration"

    def __str__(self) -> str:
        return f"{type(self.obj).__name__}/{self.obj.name}: {self.field}: {self.message}"


def configuration_errors(snapshot: Snapshot) -> list[ConfigError]:
    groups = sorted(snapshot.all(NodeGroup).values(), key=lambda group: (group.metadata.created, group.name))
    errors = [ConfigError(group, *error) for group in groups for error in _group_errors(group, snapshot.policy)]
    # A group that is ignored anyway takes no other with it.
    sound = [group for group in groups if not any(error.obj is group for error in errors)]
    errors += _overlap_errors(sound, snapshot)
    sound = [group for group in sound if not any(error.obj is group for error in errors)]
    owners: dict[bytes, NodeGroup] = {}
    for group in sound:
        provider = group.spec.provider
        if provider and not provider.sandbox and (older := owners.setdefault(_unordered(provider), group)) is not group:
            errors.append(ConfigError(group, "spec.provider", f"NodeGroup {older.name} already has these machines"))
    for policy in snapshot.all(AutoscalingPolicy).values():
        errors += (ConfigError(policy, *error) for error in _policy_errors(policy))
    return errors


def _unordered(provider: ProviderSpec) -> bytes:
    """Equal whatever the order of a plugin's settings."""
    return msgspec.json.encode(to_plain(provider), order="sorted")


def _overlap_errors(groups: list[NodeGroup], snapshot: Snapshot) -> Iterator[ConfigError]:
    """As few groups as can be are blamed, and of two, the one whose selector looks more like the mistake."""
    clashes: dict[str, list[NodeGroup]] = {group.name: [] for group in groups}
    for a, b in _pairs_to_compare(groups):
        if _overlap(a, b):
            clashes[a.name].append(b)
            clashes[b.name].append(a)
    if not any(clashes.values()):
        return
    keys_in_use = {GROUP_LABEL}.union(*(node.metadata.labels for node in snapshot.all(Node).values()))

    def suspicion(group: NodeGroup) -> tuple[int, bool, int]:
        others, selector = clashes[group.name], group.selector
        broader = any(selector.items() < {**other.spec.template.labels, **other.selector}.items() for other in others)
        return len(others), broader, len(selector.keys() - keys_in_use)

    while any(clashes.values()):
        blamed = max(reversed(groups), key=suspicion)  # of equals, the newest
        others = listed(other.name for other in clashes[blamed.name])
        message = f"it can select the same nodes as NodeGroup {others}; give one label different values in the two"
        yield ConfigError(blamed, "spec.nodeSelector", message)
        clashes = {name: [other for other in its if other is not blamed] for name, its in clashes.items()}
        clashes[blamed.name] = []


def _pairs_to_compare(groups: list[NodeGroup]) -> Iterator[tuple[NodeGroup, NodeGroup]]:
    """Most groups differ in the label that most of them select by, and those cannot overlap."""
    keys = Counter(key for group in groups for key in group.selector)
    commonest = max(keys, key=keys.__getitem__, default="")
    by_value: dict[str | None, list[int]] = {None: []}
    for at, group in enumerate(groups):
        value = group.selector.get(commonest)
        earlier = range(at) if value is None else sorted([*by_value.get(value, ()), *by_value[None]])
        yield from ((groups[other], group) for other in earlier)
        by_value.setdefault(value, []).append(at)


def _overlap(a: NodeGroup, b: NodeGroup) -> bool:
    """Whether one node can match both. A group's nodes carry its template's labels as well as its selector."""
    if ("karpenter.sh/nodepool" in a.selector) != ("karpenter.sh/nodepool" in b.selector):
        return False  # Karpenter's nodes are in no other pool
    for one, other in ((a, b), (b, a)):
        carried = {**one.spec.template.labels, **one.selector}
        if all(carried.get(key, value) == value for key, value in other.selector.items()):
            return True
    return False


def _group_errors(group: NodeGroup, policy: PolicySpec) -> Iterator[tuple[str, str]]:
    spec = group.spec
    if not _NAME.fullmatch(group.name):
        yield "metadata.name", "it must be up to 63 lower-case letters, digits, dots and hyphens"
    if spec.min_size > spec.max_size:
        yield "spec.minSize", f"{spec.min_size} is above maxSize, {spec.max_size}"
    if spec.node_selector == {}:
        yield "spec.nodeSelector", "an empty selector would claim every node; leave it out for the default"
    for key, value in group.selector.items():
        if spec.template.labels.get(key, value) != value:
            yield f"spec.template.labels[{key}]", f"it differs from the nodeSelector's value, {value}"
    # A list price does not count: it may be missing at any time, and the limit would then take the group as free.
    if policy.limits.price_per_hour and price_of(spec, (), None, policy.prices) is None:
        needed = "the policy's pricePerHour limit needs every group to have a price, here or in prices.table"
        yield "spec.pricePerHour", needed
    for name, amount in spec.template.allocatable.items():
        if amount.nano < 0:
            yield f"spec.template.allocatable[{name}]", f"{amount} is negative"
    for i, taint in enumerate(spec.template.taints or ()):
        if not taint.key or taint.effect not in TAINT_EFFECTS:
            yield f"spec.template.taints[{i}]", f"a taint needs a key, and an effect of {', '.join(TAINT_EFFECTS)}"
    for field, size in (("minSize", spec.min_size), ("maxSize", spec.max_size)):
        if size % group.unit_size:
            yield f"spec.{field}", f"{size} is not a whole number of units of {group.unit_size} nodes"
    if spec.expire_after and not spec.expire_after.seconds:
        yield "spec.expireAfter", "0 would replace every node at once; leave it out for never"
    if spec.provider and len(spec.provider.given) != 1:
        yield "spec.provider", f"give exactly one of {listed(PROVIDER_NAMES, len(PROVIDER_NAMES))}"


def _policy_errors(policy: AutoscalingPolicy) -> Iterator[tuple[str, ...]]:
    spec = policy.spec
    if policy.name != "default":
        yield "metadata.name", "the only name allowed is default"
    if len(set(spec.expanders)) < len(spec.expanders):
        yield "spec.expanders", "an expander is named twice"
    if spec.scan_interval.seconds < 0.1:
        yield "spec.scanInterval", "it must be at least 100ms"
    for i, entry in enumerate(spec.priorities):
        for j, pattern in enumerate(entry.groups):
            if problem := _pattern_problem(pattern):
                yield f"spec.priorities[{i}].groups[{j}]", problem
    for i, pattern in enumerate(spec.scale_down.safe_local_volumes):
        if problem := _pattern_problem(pattern):
            yield f"spec.scaleDown.safeLocalVolumes[{i}]", problem
    yield from _budget_errors(spec)
    for name, bounds in named_bounds(spec).items():
        if bounds.min and bounds.max and bounds.min.nano > bounds.max.nano:
            yield f"spec.limits.{name}", f"min, {bounds.min}, is above max, {bounds.max}"
        if any(bound and bound.nano < 0 for bound in (bounds.min, bounds.max)):
            yield f"spec.limits.{name}", "a bound cannot be negative"
    consumed = {name for rule in spec.devices for name in rule.consumes or ()}
    for name in spec.limits.devices.keys() - consumed:
        hint = f"; the nearest is {close}" if (close := nearest(name, consumed)) else ""
        yield f"spec.limits.devices[{name}]", f"no rule under spec.devices consumes {name}{hint}"
    if spec.devices:
        yield from _rule_errors(spec)
    if len({(entry.namespace, entry.name) for entry in spec.headroom}) < len(spec.headroom):
        yield "spec.headroom", "two entries have the same name"
    for i, room in enumerate(spec.headroom):
        if not room.pod_spec.containers:
            yield f"spec.headroom[{i}].podSpec.containers", "at least one container is needed"


def _budget_errors(spec: PolicySpec) -> Iterator[tuple[str, str]]:
    for i, budget in enumerate(spec.disruption_budgets):
        path = f"spec.disruptionBudgets[{i}]"
        if not re.fullmatch("[0-9]{1,9}|(100|[0-9]{1,2})%", str(budget.nodes)):
            yield f"{path}.nodes", f"{str(budget.nodes)[:80]!r} is not a number of nodes, or a percentage up to 100%"
        if wrong := schedule_problem(budget):
            yield f"{path}.{wrong[0]}", wrong[1]
        for j, pattern in enumerate(budget.groups):
            if problem := _pattern_problem(pattern):
                yield f"{path}.groups[{j}]", problem


def _rule_errors(spec: PolicySpec) -> Iterator[tuple[str, ...]]:
    from gpuscale.scheduling.dra.cel.program import compile_expression, selector_problem

    for i, rule in enumerate(spec.devices):
        if failure := selector_problem(rule.selector):
            yield f"spec.devices[{i}].selector", failure.message, "selector-error"
        if rule.physical_id and (failure := compile_expression(rule.physical_id).failure):
            yield f"spec.devices[{i}].physicalID", failure.message, "selector-error"
        if any(amount.nano < 0 for amount in (rule.consumes or {}).values()):
            yield f"spec.devices[{i}].consumes", "an amount cannot be negative"


def _pattern_problem(pattern: str) -> str:
    import re2

    try:
        compile_pattern(pattern)
    except re2.error:
        return f"{pattern!r} is not a regular expression"
    return ""


def named_bounds(policy: PolicySpec) -> dict[str, Bounds]:
    """Each limit that is set, by its path under `limits`."""
    limits = policy.limits
    built_in = {"gpus": limits.gpus, "nodes": limits.nodes, "cpu": limits.cpu, "memory": limits.memory}
    every = built_in | {"pricePerHour": limits.price_per_hour} | {f"devices.{k}": v for k, v in limits.devices.items()}
    return {name: bounds for name, bounds in every.items() if bounds}
