"""Labels on which a group's nodes differ. No value of one is promised for the next node."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from gpuscale.model.config import NodeTemplate
from gpuscale.model.meta import Labels
from gpuscale.model.nodes import HOSTNAME, ZONE

Varying = dict[str, tuple[str, ...]]
"""Each label with the values that it is known to take. With none, every node may have a new one."""

_PLACEMENT = re.compile(
    r"topology\.k8s\.aws/(network-node-layer-.*|ultraserver-id)|cloud\.google\.com/gce-topology-.*"
    r"|nvidia\.com/gpu\.clique|network\.topology\.nvidia\.com/.*"
)
"""The cloud looks these up for each machine, so that even nodes which agree say nothing of the next."""
_UPGRADED = re.compile(
    r"nvidia\.com/(cuda\.|gfd\.|gpu-driver-upgrade|mig\.config\.state).*"
    r"|feature\.node\.kubernetes\.io/(kernel|system)-.*"
    r"|eks\.amazonaws\.com/(nodegroup-image|sourceLaunchTemplate.*)"
    r"|kubernetes\.azure\.com/node-image-version|.*/instance-id"
)
_MOST_VALUES = 8
_ENOUGH_NODES, _ENOUGH_AFTER_A_CHANGE = 8, 3
"""If this many agree, a label no longer varies."""


def changes_with_upgrades(key: str) -> bool:
    """Nodes differ in these for a while, and the newest is right."""
    return bool(_UPGRADED.fullmatch(key))


def with_varying(learned: NodeTemplate, nodes: Sequence[Labels], remembered: Varying) -> NodeTemplate:
    """What is remembered outlasts the nodes that showed it, since a group's last node agrees with itself."""
    varying: Varying = {}
    for key in learned.labels:
        values = {labels[key] for labels in nodes if key in labels}
        if key in remembered and (len(values) > 1 or len(nodes) < _enough(key, remembered[key])):
            values = values.union(remembered[key]) if remembered[key] else set()
        if len(values) != 1 and not changes_with_upgrades(key) and not _describes_hardware(key):
            varying[key] = tuple(sorted(values)) if len(values) <= _MOST_VALUES else ()
    return set_apart(replace(learned, varying_labels=varying))


def _enough(key: str, values: Sequence[str]) -> int:
    """One that has had just two values, and is no zone, has most likely been changed in the pool's settings."""
    return _ENOUGH_AFTER_A_CHANGE if len(values) == 2 and "zone" not in key else _ENOUGH_NODES


def _describes_hardware(key: str) -> bool:
    """The template's resources are the newest node's, and these must go with them."""
    return key.startswith(("nvidia.com/", "amd.com/", "feature.node.")) or key.endswith(
        ("/instance-type", "/arch", "/os")
    )


def set_apart(template: NodeTemplate) -> NodeTemplate:
    """With no label among both the constant and the varying ones."""
    varying = template.varying_labels | dict.fromkeys(filter(_PLACEMENT.fullmatch, template.labels), ())
    labels = {key: value for key, value in template.labels.items() if key not in varying}
    return replace(template, labels=labels, varying_labels=varying)


def following_the_zone(varying: Varying, labels: Labels) -> Varying:
    """A node in one of the zones shows its other zone labels as if they were constant."""
    if ZONE not in varying:
        return {}
    keys = (key for key in labels if key.rpartition("/")[2] in ("zone", "zone-id") and key not in varying)
    return {key: varying[ZONE] if labels[key] in varying[ZONE] else () for key in keys}


def variants(varying: Varying) -> list[dict[str, str]]:
    """Sets of values that a new node may have, with each known value in one of them."""
    count = max(map(len, varying.values()), default=0)
    return [{key: values[i % len(values)] for key, values in varying.items() if values} for i in range(max(count, 1))]


def in_turn(varying: Varying, nodes: Collection[Labels]) -> Iterator[Mapping[str, str]]:
    """The likeliest variant of each further node. Clouds keep the zones of a group level."""
    every = variants(varying)
    key = ZONE if varying.get(ZONE) else next(iter(every[0]), HOSTNAME)
    counts = Counter(labels.get(key) for labels in nodes)
    while True:
        variant = min(every, key=lambda each: counts[each.get(key)])
        counts[variant.get(key)] += 1
        yield variant
