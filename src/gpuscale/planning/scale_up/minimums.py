"""Growth that no pod asks for."""

from gpuscale.planning.limits import show_limit
from gpuscale.planning.scale_up.new_nodes import NewNodes


def grow_to_min_sizes(new_nodes: NewNodes) -> list[str]:
    """Returns a note for each group that stays short."""
    notes = []
    with new_nodes.adding_for("min-size"):
        for option in new_nodes.options:
            least = option.group.spec.min_size
            while new_nodes.sizes[option] < least and new_nodes.room(option, blind=True):
                new_nodes.add(option)
            if new_nodes.sizes[option] < least and (obstacle := new_nodes.obstacle(option)):
                notes.append(f"group {option.name} stays under its minSize of {least}: {obstacle.summary}")
    return notes


def grow_to_limit_minimums(new_nodes: NewNodes) -> list[str]:
    notes = []
    with new_nodes.adding_for("limit-min"):
        for name, least in new_nodes.limits.least.items():
            while (short := least - new_nodes.limits.used[name]) > 0:
                options = [option for option in new_nodes.options if option.charge[name] and new_nodes.room(option)]
                if not options:
                    notes.append(
                        f"limits.{name} stays {show_limit(name, short)} under its min: no group can grow for it"
                    )
                    break
                ranks = [(o.price is None, o.cost / min(o.charge[name], short), new_nodes.sizes[o]) for o in options]
                new_nodes.add(options[ranks.index(min(ranks))])
    return notes
