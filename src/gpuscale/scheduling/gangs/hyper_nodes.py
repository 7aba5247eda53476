"""The nodes that are in one of Volcano's HyperNodes."""

from collections.abc import Iterator

from gpuscale.model.meta import NodeSelector, NodeSelectorTerm, Requirement
from gpuscale.model.nodes import Node
from gpuscale.model.patterns import compile_pattern
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.volcano import HyperNode, MemberSelector


def nodes_in(name: str, snapshot: Snapshot) -> NodeSelector:
    """A new node is known to be in it only where it selects by label."""
    names: list[str] = []
    terms, left, seen = [], [name], {name}
    while left:
        found = snapshot.get(HyperNode, left.pop())
        for member in found.spec.members if found else ():
            if member.type == "HyperNode":
                below = set(_named(member.selector, list(snapshot.all(HyperNode)))) - seen
                seen |= below
                left += sorted(below)
            elif member.selector.label_match:
                terms.append(NodeSelectorTerm(member.selector.label_match.requirements()))
            else:
                names += _named(member.selector, list(snapshot.all(Node)))
    by_name = NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", tuple(names)),))
    return NodeSelector((*terms, by_name))


def _named(selector: MemberSelector, names: list[str]) -> Iterator[str]:
    import re2

    if selector.exact_match:
        yield selector.exact_match.name
    elif selector.regex_match:
        try:
            yield from filter(compile_pattern(selector.regex_match.pattern).search, names)
        except re2.error:
            return  # Volcano's webhook refuses it
