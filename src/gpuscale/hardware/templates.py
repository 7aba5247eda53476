"""What a group's next node will look like, pieced together from all that is known."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpuscale.hardware.accelerators import driver_vendor, is_accelerator, resource_vendor
from gpuscale.hardware.catalog import NEURON_CORE, find_instance_type, find_model, neuron_allocatable
from gpuscale.hardware.gpu_sets import GpuSet
from gpuscale.hardware.implied_labels import implied_labels
from gpuscale.hardware.inventory import ANY_GPU, InventoryCache
from gpuscale.hardware.prediction import UNKNOWABLE_ATTRIBUTES, Prediction, compute_domain, predict
from gpuscale.hardware.taints import is_transient_taint
from gpuscale.hardware.varying_labels import Varying, following_the_zone, set_apart
from gpuscale.model.config import Gpus, NodeGroup, NodeTemplate, PolicySpec
from gpuscale.model.dra import Attribute, PoolReference, SliceContents, SliceSpec
from gpuscale.model.meta import Condition, ObjectMeta, Taint
from gpuscale.model.nodes import HOSTNAME, INSTANCE_TYPE, Node, NodeSpec, NodeStatus
from gpuscale.model.quantity import Quantity, is_extended
from gpuscale.scheduling.dra.layout import Layout
from gpuscale.scheduling.dra.pools import Pool
from gpuscale.scheduling.gpu_shares import HAMI
from gpuscale.scheduling.node_info import NodeInfo

DECLARED, LEARNED, PROVIDER, CATALOG = "declared", "learned", "provider", "catalog"
IMPLIED = "implied"
"""It follows from another piece. A node that lacks it is not at fault."""
_READY = (Condition("Ready", "True"),)


@dataclass(eq=False)
class Template:
    allocatable: dict[str, Quantity] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    varying: Varying = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    features: tuple[str, ...] | None = None
    taints: tuple[Taint, ...] = ()
    slices: dict[str, list[SliceContents]] = field(default_factory=dict)
    """By driver."""
    origins: dict[str, str] = field(default_factory=dict)
    """Where each resource, label and driver came from."""
    required: frozenset[str] = frozenset()
    """What a node must offer, as in Inventory.offered, for its boot to count as a success."""
    awaited: frozenset[str] = frozenset()
    """`required`, and what else is worth waiting for while a node is young."""
    problem: str = ""
    """Why a new node cannot be predicted, naming the field."""
    learned: bool = False

    def node(self, name: str, labels: Mapping[str, str] | None = None) -> Node:
        labels = {**self.labels, **self.own_labels(name), HOSTNAME: name, **(labels or {})}
        status = NodeStatus(self.allocatable, self.allocatable, _READY, declared_features=self.features)
        return Node(ObjectMeta(name, labels=labels, annotations=self.annotations), NodeSpec(self.taints), status)

    def own_labels(self, name: str, variant: int = 0) -> dict[str, str]:
        """The varying labels of one node or unit. Where no value is known, it gets one that no other has."""
        return {key: values[variant % len(values)] if values else name for key, values in self.varying.items()}

    def unknown_attributes(self, driver: str) -> Mapping[str, Attribute]:
        return UNKNOWABLE_ATTRIBUTES if self.origins.get(driver) == CATALOG else {}

    def take(self, origin: str, source: NodeTemplate) -> None:
        """Lay a more trusted source over what is here."""
        slices = by_driver(source.resource_slices)
        self.allocatable |= source.allocatable
        self.labels |= source.labels
        self.varying |= source.varying_labels
        self.features = self.features if source.declared_features is None else source.declared_features
        self.slices |= slices
        self.taints = self.taints if source.taints is None else source.taints
        self.origins |= dict.fromkeys((*source.allocatable, *source.labels, *slices), origin)


def by_driver(slices: Iterable[SliceContents]) -> dict[str, list[SliceContents]]:
    grouped: dict[str, list[SliceContents]] = {}
    for contents in slices:
        grouped.setdefault(contents.driver, []).append(contents)
    return grouped


def slice_specs(slices: Sequence[SliceContents], pool: str) -> list[SliceSpec]:
    """One driver's slices as a complete pool, with no nodes chosen yet."""
    reference = PoolReference(pool, 1, len(slices))
    return [SliceSpec(s.driver, s.devices, s.shared_counters, pool=reference) for s in slices]


def build_template(
    group: NodeGroup, learned: NodeTemplate | None = None, reported: NodeTemplate | None = None
) -> Template:
    declared, reported = group.spec.template, reported or NodeTemplate()
    type_name = declared.instance_type or (learned and learned.instance_type) or reported.instance_type
    instance = find_instance_type(type_name)
    gpus = _merged(declared.gpus, reported.gpus, Gpus(instance.model, instance.gpus) if instance else None)
    prediction = predict(gpus) if gpus else Prediction()

    labels = {"kubernetes.io/os": "linux", "kubernetes.io/arch": instance.architecture if instance else "amd64"}
    model = find_model(gpus.model) if gpus else None
    on_gke = (instance and instance.cloud == "gcp") or "cloud.google.com/gke-nodepool" in group.selector
    if model and model.gke and on_gke and not learned:
        labels["cloud.google.com/gke-accelerator"] = (instance and instance.gke) or model.gke
    labels |= {INSTANCE_TYPE: type_name} if type_name else {}
    template = Template(learned=learned is not None)
    resources = {"pods": Quantity(110), **(instance.allocatable() if instance else neuron_allocatable(type_name))}
    template.take(CATALOG, NodeTemplate(allocatable=resources, labels=labels))
    template.origins |= {NEURON_CORE: IMPLIED} if NEURON_CORE in resources else {}
    if gpus and not learned:
        template.take(IMPLIED, NodeTemplate(resource_slices=compute_domain(gpus)))

    # A node that offers GPUs as the group declares them shows how they really look; a prediction has no more to add.
    shown = _gpus_of(learned) if learned else None
    trusted = shown is not None and _agrees(declared.gpus, shown)
    spelt_out = _spells_out_gpus(declared) or (_spells_out_gpus(reported) and not declared.gpus)
    if not trusted:
        template.take(CATALOG, NodeTemplate(labels=prediction.labels))
        if not spelt_out:
            template.take(
                CATALOG, NodeTemplate(allocatable=prediction.resources, resource_slices=tuple(prediction.slices))
            )
            template.annotations = prediction.annotations
            template.problem = prediction.problem and f"spec.template.{prediction.problem}"
    if trusted and learned and learned.gpus:
        template.annotations = predict(learned.gpus).annotations
    elif spelt_out and gpus and gpus.shared_by:
        template.annotations = prediction.annotations
    reported, learned = _lasting(reported, group), learned and set_apart(_lasting(learned, group))
    template.take(PROVIDER, _without_gpus(reported) if trusted or declared.gpus else reported)
    if learned:
        template.take(LEARNED, learned if trusted else _without_gpus(learned))
    template.take(DECLARED, replace(declared, labels={**declared.labels, **group.selector}))
    if declared.instance_type and INSTANCE_TYPE not in declared.labels:
        template.labels[INSTANCE_TYPE] = declared.instance_type
    _settle_varying(template)
    implied = implied_labels(template.labels, with_csi=learned is None)
    template.take(IMPLIED, NodeTemplate(labels={k: v for k, v in implied.items() if k not in template.labels}))
    template.varying = implied_labels(template.varying, with_csi=learned is None) | template.varying
    _finish(template, group, expects_gpus=gpus is not None)
    return template


def _settle_varying(template: Template) -> None:
    """A label that is declared is constant. Any other varies if one source says so."""
    declared = {key for key in template.labels if template.origins.get(key) == DECLARED}
    varying = {key: values for key, values in template.varying.items() if key not in declared}
    varying |= following_the_zone(varying, {k: v for k, v in template.labels.items() if k not in declared})
    template.labels = {key: value for key, value in template.labels.items() if key not in varying}
    template.varying = varying


def _lasting(source: NodeTemplate, group: NodeGroup) -> NodeTemplate:
    """A provider reports startup taints with the rest, and an earlier release may have stored a passing one."""
    lasting = (taint for taint in source.taints or () if not is_transient_taint(taint, group.spec.startup_taints))
    return replace(source, taints=tuple(lasting)) if source.taints else source


def _finish(template: Template, group: NodeGroup, *, expects_gpus: bool) -> None:
    resources = {name for name, amount in template.allocatable.items() if is_extended(name) and amount.nano > 0}
    drivers = {driver for driver, slices in template.slices.items() if any(each.devices for each in slices)}
    gpu_names = {name for name in resources if resource_vendor(name)}
    any_gpu = {ANY_GPU} if expects_gpus or gpu_names or any(map(driver_vendor, drivers)) else set()
    spanning = {each.driver for each in group.spec.unit.resource_slices} if group.spec.unit else set()
    # GPUs count as up under any name: a plugin may rename or partition them, and a node may use DRA unless told.
    named = {name for name in (resources - gpu_names) | drivers if template.origins.get(name) != IMPLIED} | spanning
    template.awaited = frozenset(named | any_gpu | ({HAMI} if template.annotations else set()))
    required = {name for name in named if template.origins.get(name) != LEARNED or is_accelerator(name)}
    template.required = frozenset(required | any_gpu)
    for resource in ("cpu", "memory"):
        if resource not in template.allocatable and not template.problem:
            type_name = group.spec.template.instance_type
            reason = f"instance type {type_name} is not in the catalog" if type_name else "no node has shown it yet"
            template.problem = f"spec.template.allocatable: {resource} is not declared, and {reason}"
    for driver, slices in template.slices.items():
        if problem := template.origins[driver] == DECLARED and Layout(slices).problem:
            template.problem = template.problem or f"spec.template.resourceSlices: in {driver}, {problem}"


def _merged(*sources: Gpus | None) -> Gpus | None:
    known = [source for source in sources if source is not None]
    if not known:
        return None
    model = next((source.model for source in known if source.model), "")
    count = next((source.count for source in known if source.count), None)
    return replace(known[0], model=model, count=count, via=next((source.via for source in known if source.via), None))


def _spells_out_gpus(template: NodeTemplate) -> bool:
    return any(map(resource_vendor, template.allocatable)) or any(
        driver_vendor(s.driver) for s in template.resource_slices
    )


def _without_gpus(template: NodeTemplate) -> NodeTemplate:
    return replace(
        template,
        allocatable={name: amount for name, amount in template.allocatable.items() if not resource_vendor(name)},
        labels={k: v for k, v in template.labels.items() if not k.startswith(("nvidia.com/gpu.", "nvidia.com/mig"))},
        resource_slices=tuple(each for each in template.resource_slices if not driver_vendor(each.driver)),
    )


def _gpus_of(learned: NodeTemplate) -> GpuSet | None:
    pools = [Pool((d, ""), Layout(slices), node_name="new") for d, slices in by_driver(learned.resource_slices).items()]
    notes = predict(learned.gpus).annotations if learned.gpus else {}
    node = Node(ObjectMeta("new", labels=learned.labels, annotations=notes), status=NodeStatus(learned.allocatable))
    node_info = NodeInfo(node, (), tuple(filter(None, (pool.view_from("new", {}) for pool in pools))))
    return next((gpus for gpus in InventoryCache(PolicySpec()).inventory(node_info).gpus if gpus.via != "none"), None)


def _agrees(declared: Gpus | None, shown: GpuSet) -> bool:
    """Whether a node bears out every field that the group sets."""
    if declared is None:
        return True
    wanted, seen = find_model(declared.model), find_model(shown.model)
    if (wanted and seen and wanted != seen) or declared.via not in (None, shown.via):
        return False
    if declared.shared_by and not shown.sharing:
        return False
    if shown.via == "device-plugin" and not shown.sharing and declared.count:
        # With no labels to explain it, the advertised number is all that a node shows of replicas or instances.
        predicted = sum(amount.units for amount in predict(declared).resources.values())
        return shown.allocatable == predicted or not predicted
    partitioned = bool(shown.sharing.partitions)
    if declared.mig and (declared.mig != "none") != partitioned:
        return False
    if declared.replicas and shown.via == "device-plugin" and not partitioned:
        return shown.allocatable == declared.replicas * (declared.count or shown.physical)
    return declared.count in (None, shown.physical)
