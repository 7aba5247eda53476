"""One HTML file that needs no script, font or network."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from gpuscale.model.duration import show_duration
from gpuscale.model.wording import counted, listed
from gpuscale.simulation.report import charts, wording
from gpuscale.simulation.results import Comparison, Result

_OPEN_UP_TO = 100
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>gpuscale simulation</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c232b; background: #fff; max-width: 60rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { margin-bottom: 0 } h3 { margin: 1.6rem 0 .3rem }
h2 { margin-top: 2.5rem; border-bottom: 2px solid #1f5fa8 }
p, figcaption, summary { color: #55606b } summary { cursor: pointer }
figure { margin: .5rem 0 } svg { width: 100%; height: auto }
.scroll { overflow-x: auto; margin: .5rem 0 }
table { border-collapse: collapse }
th, td { padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #e6e9ec; text-align: left; vertical-align: top }
.figures :is(td, th) + * { text-align: right; font-variant-numeric: tabular-nums }
.words td:not(:last-child) { white-space: nowrap }
</style>
"""


def render(comparison: Comparison, results: Sequence[Result]) -> str:
    several = len(results) > 1
    names = [
        f"#{place} {each.outcome.policy}" if several else each.outcome.policy for place, each in enumerate(results, 1)
    ]
    totals = ((name, *map(figure, comparison.policies)) for name, figure in wording.TOTALS.items())
    parts = [
        _HEAD,
        "<h1>What this workload would cost</h1>",
        _tag(
            "p", f"{counted(comparison.policies[0].pods, 'pod')} over {show_duration(comparison.seconds)}, simulated."
        ),
        _table(("Policy", *names), totals, "figures"),
        _table(("Yardstick", "Cost"), wording.yardstick_rows(comparison), "figures"),
    ]
    if unpriced := wording.unpriced(comparison):
        parts.append(_tag("p", f"The cost is unknown, since there is no pricePerHour for {listed(unpriced)}."))
    if several:
        parts += (
            "<h2>Cost against waiting</h2>",
            _figure(charts.cost_against_waiting(comparison), "Cost against waiting"),
        )
        parts.append(_tag("p", "Lower and further left is better. " + "; ".join(names) + "."))
    for name, result in zip(names, results, strict=True):
        parts += _policy(name, result)
    return "\n".join([*parts, "</html>\n"])


def _policy(name: str, result: Result) -> Iterator[str]:
    outcome, seconds = result.outcome, result.seconds
    groups = [group for group in outcome.groups if group.peak_nodes]
    with_gpus = [result.usage[group.group] for group in groups if group.gpu_hours.bought]
    yield _tag("h2", f"Policy {name}")
    yield _table(wording.GROUP_HEADINGS, map(wording.group_row, groups), "figures")
    if len(with_gpus) > 1:
        chart = charts.capacity([u.bought for u in with_gpus], [u.used for u in with_gpus], seconds, "GPUs", 2.8)
        yield _tag("h3", "GPUs bought against used") + _figure(chart, "GPUs bought against used")
    for group in groups:
        usage, title = result.usage[group.group], f"Group {group.group}"
        if group.gpu_hours.bought:
            chart = charts.capacity([usage.bought], [usage.used], seconds, "GPUs", 1.9)
        else:
            chart = charts.capacity([usage.nodes], [], seconds, "nodes", 1.6)
        yield _tag("h3", title) + _figure(chart, title)
    yield _tag("h3", "The queue") + _figure(charts.queue(result.queue, seconds), "Pods waiting")
    if folds := wording.unserved_rows(outcome):
        rows = [(cause, f"{listed(pods, 5)}: {summary}") for (cause, summary), pods in folds.items()]
        yield _tag("h3", "Never served") + _table(("Cause", "Pods"), rows, "words")
    decisions = [(wording.clock_time(d.at, seconds), d.group, d.action, d.summary) for d in outcome.decisions]
    yield f"<h3>Decisions</h3><details{' open' * (len(decisions) <= _OPEN_UP_TO)}>"
    yield _tag("summary", counted(len(decisions), "decision"))
    yield _table(("Time", "Group", "Action", "Reason"), decisions, "words") + "</details>"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _figure(svg: str, label: str) -> str:
    return f'<figure role="img" aria-label="{escape(label)}">{svg}</figure>'


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], style: str) -> str:
    head = "".join(_tag("th", heading) for heading in headings)
    body = "\n".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in rows)
    return f'<div class="scroll"><table class="{style}"><thead><tr>{head}</tr></thead>\n{body}</table></div>'
