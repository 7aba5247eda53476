from typing import TYPE_CHECKING, Any

import click

from gpuscale.cli import options
from gpuscale.cli.output import emit, warn
from gpuscale.model.errors import InputError
from gpuscale.model.wording import counted, listed

if TYPE_CHECKING:
    from gpuscale.cli.screen import Screen
    from gpuscale.diagnosis.answers import Answers, NodeAnswer, PodAnswer


@click.command()
@click.argument("subject", nargs=-1, metavar="[POD | KIND/NAME]")
@options.cluster
@options.example
@options.output
def command(subject: tuple[str, ...], output: str, **flags: Any) -> None:
    """Explain why a pod is not running, or a node is not removed, and what fixes it.

    With no name, it explains every pod of the namespace that is not running. It needs only read access.

    \b
      gpuscale why trainer-0 -n ml
      gpuscale why deployment/model
      gpuscale why pytorchjob/mnist
      gpuscale why node/gpu-3
      gpuscale why -A
    """
    from gpuscale.cli.inputs import Inputs, refuse_errors
    from gpuscale.diagnosis.explainer import Explainer
    from gpuscale.diagnosis.missing_kinds import absences
    from gpuscale.diagnosis.subjects import Inquiry
    from gpuscale.model.kinds import ALL_KINDS
    from gpuscale.model.nodes import Node

    if len(subject) > 2:
        raise InputError("why takes one pod, or one KIND/NAME")
    inputs = Inputs(**flags)
    snapshot = inputs.read(ALL_KINDS, needs=(Node,))
    explainer = Explainer(snapshot, inputs.moment(snapshot))
    refuse_errors(explainer.state.errors, snapshot)
    namespace = None if inputs.all_namespaces else inputs.default_namespace
    answers = Inquiry(snapshot, explainer, inputs.labels).about("/".join(subject), namespace)
    for note in absences(snapshot, scaling=False):
        warn(note)
    if output != "table":
        emit(answers, output)
    elif answers.pods or answers.nodes:
        show(answers)
    else:
        elsewhere = len(snapshot.pending_pods()) if namespace and not subject and not inputs.selector else 0
        others = (
            f" {counted(elsewhere, 'pod')} in other namespaces {'is' if elsewhere == 1 else 'are'}; try -A."
            if elsewhere
            else ""
        )
        click.echo(f"No pod is waiting{' here' * bool(namespace)}.{others}")


def show(answers: "Answers") -> None:
    from gpuscale.cli.screen import Screen
    from gpuscale.diagnosis.answers import sentence
    from gpuscale.diagnosis.explainer import NO_GROUPS

    screen = Screen()
    folds: dict[object, list[PodAnswer]] = {}
    for answer in answers.pods:
        told = answer.summary, *answer.evidence, answer.fix, answer.autoscaling and answer.autoscaling.summary
        folds.setdefault((answer.pod.partition("/")[0], told), []).append(answer)
    for place, fold in enumerate(folds.values()):
        first, outlook = fold[0], fold[0].autoscaling
        if place:
            screen.line()
        names = listed((answer.pod for answer in fold), 2) if first.created else first.pod.rpartition("-uncreated-")[0]
        # Where there is one rejection, the summary has told it already.
        rejected = [sentence(each.summary) for each in first.rejected if len(first.rejected) > 1]
        _show_answer(screen, names, first, rejected)
        if outlook and outlook.summary not in (NO_GROUPS, first.summary):
            screen.labelled("Autoscaling", outlook.summary)
            for obstacle in [each for each in outlook.groups if each.summary not in outlook.summary][:8]:
                screen.labelled("", f"{obstacle.group}: {obstacle.summary}")
    if any(answer.autoscaling and answer.autoscaling.summary == NO_GROUPS for answer in answers.pods):
        screen.line()
        screen.line(NO_GROUPS)
    for node in answers.nodes:
        _show_answer(screen, f"node/{node.node}", node, [])


def _show_answer(screen: "Screen", title: str, answer: "PodAnswer | NodeAnswer", nodes: list[str]) -> None:
    from gpuscale.cli.screen import styled

    calm = answer.cause in ("running", "fits", "node-starting", "pod-starting", "unneeded")
    screen.line(styled(title.replace("\n", " "), "bold"), "  ", styled(answer.cause, "green" if calm else "yellow"))
    screen.line(answer.summary, indent=2)
    for label, lines in (("Evidence", answer.evidence), ("Nodes", nodes)):
        for place, line in enumerate(lines):
            screen.labelled("" if place else label, line)
    advice, _, paste = answer.fix.partition("\n")
    screen.labelled("Fix", advice)
    if paste:
        screen.paste(paste, indent=4)
