"""The words and figures that the terminal and the report share."""

from collections.abc import Callable

from gpuscale.model.duration import show_duration
from gpuscale.simulation.results import Comparison, GroupOutcome, Outcome

GROUP_HEADINGS = ("Group", "Cost", "Peak nodes", "Added", "GPU-hours", "Used")


def money(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}"


def wait(seconds: float | None) -> str:
    return "-" if seconds is None else show_duration(seconds)


def clock_time(seconds: float, span: float) -> str:
    """Time from the start, with the day if the span has several."""
    hours, minutes = divmod(int(seconds // 60), 60)
    return f"{hours // 24}d {hours % 24:02}:{minutes:02}" if span > 86400 else f"{hours:02}:{minutes:02}"


TOTALS: dict[str, Callable[[Outcome], str]] = {
    "Cost": lambda o: money(o.cost),
    "GPU-hours bought": lambda o: f"{o.gpu_hours.bought:,.1f}",
    "GPU-hours used": lambda o: f"{o.gpu_hours.used:,.1f}",
    "GPU-hours idle": lambda o: f"{o.gpu_hours.idle:,.1f}",
    "Wait, mean": lambda o: wait(o.wait_seconds.mean),
    "Wait, median": lambda o: wait(o.wait_seconds.median),
    "Wait, 95th percentile": lambda o: wait(o.wait_seconds.p95),
    "Wait, longest": lambda o: wait(o.wait_seconds.longest),
    "Nodes added": lambda o: f"{o.nodes_added:,}",
    "Nodes removed": lambda o: f"{o.nodes_removed:,}",
    "Pods evicted": lambda o: f"{o.evictions:,}",
    "Pods preempted": lambda o: f"{o.preemptions:,}",
    "Pods never served": lambda o: f"{len(o.never_served):,}",
}


def group_row(group: GroupOutcome) -> tuple[str, ...]:
    hours = group.gpu_hours
    gpus = (f"{hours.bought:,.1f}", f"{hours.used / hours.bought:.0%}") if hours.bought else ("-", "-")
    return group.group, money(group.cost), f"{group.peak_nodes:,}", f"{group.nodes_added:,}", *gpus


def yardstick_rows(comparison: Comparison) -> list[tuple[str, str]]:
    return [
        ("A fixed cluster sized for the peak", money(comparison.yardsticks.fixed_for_peak)),
        ("Paying only for what is used", money(comparison.yardsticks.only_what_is_used)),
    ]


def unserved_rows(outcome: Outcome) -> dict[tuple[str, str], list[str]]:
    """The pods for each cause and summary."""
    folds: dict[tuple[str, str], list[str]] = {}
    for each in outcome.never_served:
        folds.setdefault((each.cause, each.summary), []).append(each.pod)
    return folds


def unpriced(comparison: Comparison) -> list[str]:
    return sorted({group.group for outcome in comparison.policies for group in outcome.groups if group.cost is None})
