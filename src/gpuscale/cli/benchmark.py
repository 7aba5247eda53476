import click

from gpuscale.cli import options
from gpuscale.cli.output import emit, warn

_LOADS = ("up-cpu", "down-cpu", "up-dra", "up-mig", "down-dra", "fleet")
_UNEVEN = ("volumes", "misfits", "many-groups", "many-shapes", "small-burst", "fragmented", "headroom", "many-terms")
_ALL = (*_LOADS, *_UNEVEN, "cost")


@click.command()
@click.argument("loads", nargs=-1, type=click.Choice(_ALL), metavar="[LOAD]...")
@click.option("--scale", type=click.FloatRange(0.001, 10), default=1.0, help="Multiply the size, such as by 0.1 or 10.")
@click.option("--varied", is_flag=True, help="Thousands of distinct pod specs, with anti-affinity and zone spread.")
@options.output
def command(loads: tuple[str, ...], scale: float, varied: bool, output: str) -> None:
    """Time the planner on large generated clusters.

    By default it runs every load. The uniform ones are up-cpu, down-cpu, up-dra, up-mig, down-dra and fleet. Those with
    uneven pods or groups are volumes, misfits, many-groups, many-shapes, small-burst, fragmented, headroom and
    many-terms. The load cost times that command on a month's history.

    PROCESS is `plan` from start to exit, DECISION the first plan from objects in memory, WARM a step of `run` after ten
    pods have changed, one pending pod has come and another has gone, and WHY is `why -A` from start to exit. That is
    left out at a scale above 1.
    """
    from gpuscale.benchmark.measuring import measure, measure_cost
    from gpuscale.cli.screen import Screen

    results, cost = [], None
    for load in loads or _ALL:
        warn(f"measuring {load}")
        if load == "cost":
            cost = measure_cost(scale)
        else:
            results.append(measure(load, scale, varied))
    if output != "table":
        emit({"loads": results, "cost": cost}, output)
        return
    rows = [
        (
            each.load,
            *(f"{count:,}" for count in (each.nodes, each.pods, each.added, each.removed)),
            *(f"{seconds:.3f}s" for seconds in (each.process_seconds, each.decision_seconds, each.warm_loop_seconds)),
            "-" if each.why_seconds is None else f"{each.why_seconds:.3f}s",
            f"{each.peak_megabytes or '-'}",
        )
        for each in results
    ]
    if cost:
        seconds, megabytes = f"{cost.process_seconds:.3f}s", f"{cost.peak_megabytes or '-'}"
        rows.append(("cost", f"{cost.nodes:,}", f"{cost.pods:,}", "-", "-", seconds, "-", "-", "-", megabytes))
    Screen().table(
        ("LOAD", ">NODES", ">PODS", ">ADD", ">REMOVE", ">PROCESS", ">DECISION", ">WARM", ">WHY", ">MB"), rows
    )
