"""`maxNodesPerStep` slows growth, and must not change what is bought in the end."""

from collections.abc import Callable, Sequence

from gpuscale.planning.placement.batches import Batch
from gpuscale.planning.scale_up.new_nodes import NewNodes


def add_first_step(new_nodes: NewNodes, add_for: Callable[[Sequence[Batch]], None], batches: Sequence[Batch]) -> None:
    """Packs all the pods, and keeps the first nodes. Packed under the cap, they would get the largest at any price."""
    step = new_nodes.step
    if step is None or new_nodes.step_room <= 0:
        add_for(batches)
        return
    mark, start = new_nodes.cluster.mark(), len(new_nodes.planned)
    too_large = [(option.name, "") for option in new_nodes.options if option.nodes > step]
    with new_nodes.excluding(too_large), new_nodes.in_any_number_of_steps():
        add_for(batches)
    if new_nodes.step_room < 0:
        purchases = new_nodes.purchases_since(start, batches)
        new_nodes.cluster.roll_back(mark)
        for option, assignment in purchases:
            new_nodes.add_with_some(option, assignment)
