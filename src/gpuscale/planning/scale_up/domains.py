"""The domains, such as zones or racks, that part of a gang could be placed in."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuscale.model.meta import NodeSelector, NodeSelectorTerm
from gpuscale.model.nodes import HOSTNAME
from gpuscale.model.pods import Affinity, NodeAffinity, Pod
from gpuscale.planning.scale_up.options import ExpansionOption
from gpuscale.planning.scale_up.placer import Placer
from gpuscale.scheduling.gangs.hyper_nodes import nodes_in
from gpuscale.scheduling.gangs.topology import Constraint
from gpuscale.scheduling.node_info import NodeInfo

Domain = str | NodeSelector
"""A value of the constraint's label, or the nodes of a HyperNode."""


def domains_for(
    placer: Placer, constraint: Constraint, pods: Sequence[Pod], settled: Sequence[NodeInfo]
) -> Iterator[Domain]:
    """The likeliest first. `settled` are the nodes of the members that run."""
    if constraint.hyper_nodes:
        every = (nodes_in(name, placer.cluster.snapshot) for name in constraint.hyper_nodes)
        yield from (each for each in every if all(each.matches(node.name, node.labels) for node in settled))
        return
    key, new_nodes = constraint.key, placer.new_nodes
    labels = [node.labels for node in settled]
    tied = bool(settled) and constraint.required
    options = sorted(new_nodes.options, key=lambda option: (option.cost, new_nodes.sizes[option]))
    if not tied:
        nominated = filter(None, (placer.nominated.get(pod.key) for pod in pods))
        labels += (node.labels for node in (*nominated, *placer.upcoming))
        labels += (option.template_node.template.labels for option in options)
        labels += (node.labels for node in placer.ready_nodes)
        labels += (node.info.labels for node in placer.draining)
        labels += (node.labels for planned in new_nodes.planned for node in planned.nodes)
    yield from dict.fromkeys(each[key] for each in (labels[:1] if tied else labels) if key in each)
    if not tied:
        yield from dict.fromkeys(new_nodes.next_domain(each) for each in options if _is_its_own_domain(each, key))


def _is_its_own_domain(option: ExpansionOption, key: str) -> bool:
    """Whether each purchase is taken to have a value of the label that no other has."""
    unit = option.group.spec.unit
    return key in (HOSTNAME, unit and unit.label) or option.template_node.template.varying.get(key) == ()


def confined(pod: Pod, key: str, domain: Domain) -> Pod | None:
    """None if it selects another domain itself."""
    spec = pod.spec
    if isinstance(domain, str):
        selector = {key: domain} | (spec.node_selector or {})
        return replace(pod, spec=replace(spec, node_selector=selector)) if selector[key] == domain else None
    terms = tuple(
        NodeSelectorTerm(own.match_expressions + its.match_expressions, own.match_fields + its.match_fields)
        for own in (spec.required_nodes.node_selector_terms if spec.required_nodes else (NodeSelectorTerm(),))
        for its in domain.node_selector_terms
    )
    affinity = replace(spec.affinity or Affinity(), node_affinity=NodeAffinity(NodeSelector(terms)))
    return replace(pod, spec=replace(spec, affinity=affinity))
