"""The report's charts, as SVG."""

import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from gpuscale.simulation.meter import Series
from gpuscale.simulation.results import Comparison

Floats = NDArray[np.float64]
_BOUGHT, _USED, _QUEUE, _GREY = "#b9d3ee", "#1f5fa8", "#c8581b", "#66707a"
_POINTS = 720
_STYLE: dict[Any, Any] = {
    "svg.hashsalt": "gpuscale",
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ec",
    "legend.frameon": False,
}


def capacity(bought: Sequence[Series], used: Sequence[Series], seconds: float, unit: str, height: float) -> str:
    """With nothing under `used`, only what was bought."""

    def draw(axes: Axes) -> None:
        _area(axes, bought, seconds, _BOUGHT, "bought")
        if used:
            _area(axes, used, seconds, _USED, "used")
            axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, borderpad=0)
        _over_time(axes, seconds, unit)

    return _svg(draw, height)


def queue(waiting: Series, seconds: float) -> str:
    def draw(axes: Axes) -> None:
        edges = np.linspace(0, seconds, _POINTS + 1)
        # The most in each slice, since a mean would hide a short queue in a long run.
        peaks = np.zeros(_POINTS)
        for start, end, level in waiting.spans(seconds):
            if level:
                part = slice(int(start / seconds * _POINTS), int(end / seconds * _POINTS) + 1)
                peaks[part] = np.maximum(peaks[part], level)
        _stairs(axes, peaks, edges / _time_unit(seconds)[0], _QUEUE, "waiting")
        _over_time(axes, seconds, "pods waiting")

    return _svg(draw, 1.9)


def cost_against_waiting(comparison: Comparison) -> str:
    """Each point bears its policy's number. With an unknown price, GPU-hours stand in for cost."""
    outcomes = comparison.policies
    priced = all(outcome.cost is not None for outcome in outcomes)

    def draw(axes: Axes) -> None:
        points: dict[tuple[float, float], list[str]] = {}
        for place, outcome in enumerate(outcomes, 1):
            if outcome.wait_seconds.mean is not None:
                cost = (outcome.cost or 0) if priced else outcome.gpu_hours.bought
                points.setdefault((outcome.wait_seconds.mean / 60, cost), []).append(f"#{place}")
        for order, (point, names) in enumerate(sorted(points.items())):
            axes.plot(*point, "o", color=_USED, markersize=8, clip_on=False)
            side = -1 if order % 2 else 1  # neighbours are labelled on opposite sides
            align = "left" if side > 0 else "right"
            axes.annotate(" ".join(names), point, (8 * side, 0), textcoords="offset points", ha=align, va="center")
        axes.margins(0.2)
        axes.set_xlim(0, max((wait for wait, _ in points), default=0) * 1.15 or 1)
        axes.set_xlabel("mean wait, minutes", color=_GREY)
        axes.set_ylabel("cost" if priced else "GPU-hours bought", color=_GREY)
        decimals = 2 if np.ptp(axes.get_ylim()) < 10 else 0
        axes.yaxis.set_major_formatter(StrMethodFormatter(f"{'$' * priced}{{x:,.{decimals}f}}"))

    return _svg(draw, 3.2)


def _area(axes: Axes, parts: Sequence[Series], seconds: float, colour: str, label: str) -> None:
    """Exact where there are few changes; else the mean of each slice, which keeps the area true."""
    edges = np.unique([0, seconds, *(at for series in parts for at in series.times)])
    edges = edges if len(edges) <= _POINTS else np.linspace(0, seconds, _POINTS + 1)
    area = np.zeros(len(edges))
    for series in parts:
        times = np.array([*series.times, seconds])
        area += np.interp(edges, times, np.concatenate([[0], np.cumsum(np.diff(times) * series.levels)]))
    _stairs(axes, np.diff(area) / np.diff(edges), edges / _time_unit(seconds)[0], colour, label)


def _stairs(axes: Axes, levels: Floats, edges: Floats, colour: str, label: str) -> None:
    changes = np.flatnonzero(np.diff(levels.round(6), prepend=-1))
    axes.stairs(levels[changes], [*edges[changes], edges[-1]], fill=True, color=colour, label=label)


def _time_unit(seconds: float) -> tuple[int, str]:
    return (86400, "days") if seconds > 4 * 86400 else (3600, "hours") if seconds > 3 * 3600 else (60, "minutes")


def _over_time(axes: Axes, seconds: float, unit: str) -> None:
    length, name = _time_unit(seconds)
    axes.set_xlim(0, seconds / length)
    axes.set_ylim(0, max(axes.get_ylim()[1], 1))
    axes.set_xlabel(f"{name} from the start", color=_GREY)
    axes.set_ylabel(unit, color=_GREY)
    axes.xaxis.set_major_locator(MaxNLocator(9, steps=[1, 2, 3, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))


def _svg(draw: Callable[[Axes], None], height: float) -> str:
    out = io.StringIO()
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9.5, height))
        # Fixed margins, so that the time axes of all charts line up.
        draw(figure.add_axes((0.1, 0.5 / height, 0.88, 1 - 0.78 / height)))
        figure.savefig(out, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = out.getvalue()
    # Groups are numbered again in each chart, and a page must not repeat an id.
    return re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])
