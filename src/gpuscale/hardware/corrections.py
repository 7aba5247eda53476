"""Where a node turns out to have less than its template promised, and the template with that put right."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from gpuscale.hardware.accelerators import driver_vendor, resource_vendor
from gpuscale.hardware.learning import is_identifier, learn
from gpuscale.hardware.templates import IMPLIED, LEARNED, Template, by_driver
from gpuscale.model.config import NodeTemplate, TemplateCorrection
from gpuscale.model.dra import SliceContents
from gpuscale.model.meta import Taint
from gpuscale.model.quantity import is_extended
from gpuscale.model.wording import counted, listed
from gpuscale.scheduling.node_info import NodeInfo


def find_correction(
    template: Template,
    node: NodeInfo,
    startup_taints: Sequence[str],
    *,
    started: bool,
    only: Collection[str] | None = None,
) -> TemplateCorrection | None:
    """Until a node has `started`, its devices, labels and taints may yet change. `only` limits it to these pieces."""
    shown = learn([node], startup_taints)
    slices = by_driver(shown.resource_slices)

    def in_question(name: str) -> bool:
        return template.origins.get(name) not in (LEARNED, IMPLIED) and (only is None or name in only)

    faults: dict[str, str] = {}
    for name, amount in template.allocatable.items():
        has = shown.allocatable.get(name)
        if (
            in_question(name)
            and (started or (has and not is_extended(name)))
            and (has.nano if has else 0) < amount.nano
        ):
            faults[name] = f"{name} {has or 0}, not {amount}"
    taints: list[Taint] = []
    if started:
        for key, value in template.labels.items():
            if in_question(key) and node.labels.get(key) != value:
                faults[key] = f"the label {key}={node.labels[key]}" if key in node.labels else f"no label {key}"
        for driver, promised in template.slices.items():
            if in_question(driver) and not _covers(slices.get(driver, ()), promised):
                count = sum(len(each.devices) for each in slices.get(driver, ()))
                faults[driver] = f"{counted(count, 'device')} of {driver}, unlike those expected"
        expected = set(map(str, template.taints))
        taints = [t for t in shown.taints or () if str(t) not in expected and (only is None or str(t) in only)]
    if not faults and not taints:
        return None
    # GPUs that are not where they were expected may be offered under another name.
    gpus = any(resource_vendor(name) if name in template.allocatable else name in template.slices for name in faults)
    actual = NodeTemplate(
        allocatable={k: v for k, v in shown.allocatable.items() if k in faults or (gpus and resource_vendor(k))},
        labels={key: value for key, value in node.labels.items() if key in faults and key in template.labels},
        taints=tuple(taints) or None,
        resource_slices=tuple(
            each for each in shown.resource_slices if each.driver in faults or (gpus and driver_vendor(each.driver))
        ),
    )
    message = f"node {node.name} came with {listed([*faults.values(), *(f'the taint {t}' for t in taints)], 4)}"
    return TemplateCorrection(node.name, message, (*faults, *map(str, taints)), actual)


def _covers(actual: Sequence[SliceContents], promised: Sequence[SliceContents]) -> bool:
    """Whether there are as many devices, and each attribute and capacity that was promised is on one of them."""
    have, want = ([device for each in slices for device in each.devices] for slices in (actual, promised))
    values = {(name, value) for device in have for name, value in device.attributes.items()}
    most: dict[str, int] = {}
    for name, capacity in (item for device in have for item in device.capacity.items()):
        most[name] = max(most.get(name, 0), capacity.value.nano)
    return len(have) >= len(want) and all(
        all(item in values or is_identifier(item[0]) for item in device.attributes.items())
        and all(capacity.value.nano <= most.get(name, 0) for name, capacity in device.capacity.items())
        for device in want
    )


def corrected(template: Template, correction: TemplateCorrection) -> Template:
    """What a node must offer to count as booted stays as it was, so that the group's other nodes are not condemned."""
    wrong, actual = correction.pieces, correction.actual
    result = replace(
        template,
        allocatable={name: amount for name, amount in template.allocatable.items() if name not in wrong},
        labels={key: value for key, value in template.labels.items() if key not in wrong},
        slices={driver: slices for driver, slices in template.slices.items() if driver not in wrong},
        origins=dict(template.origins),
    )
    result.take(LEARNED, actual)
    result.taints = tuple(dict.fromkeys((*template.taints, *(actual.taints or ()))))
    return result
