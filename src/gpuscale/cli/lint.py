import time
from typing import TYPE_CHECKING, Any

import click

from gpuscale.cli import options
from gpuscale.cli.output import emit, warn
from gpuscale.model.errors import InputError
from gpuscale.model.wording import counted

if TYPE_CHECKING:
    from gpuscale.lint.findings import Finding


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, type=options.PATH)
@options.cluster
@options.output
def command(files: tuple[str, ...], overlays: tuple[str, ...], output: str, **flags: Any) -> None:
    """Check manifests, NodeGroups and node pool listings before they are applied.

    A FILE may be a folder, or - for standard input; files under -f are checked too. No cluster is read unless
    --from, --kubeconfig or --context names one. The exit status is 3 for an error, and 4 for warnings alone.

    \b
      gpuscale lint deploy/ groups.yaml
      helm template ./chart | gpuscale lint - --context prod
    """
    from gpuscale.cli.inputs import Inputs
    from gpuscale.cli.manifests import read_manifests
    from gpuscale.lint.linter import Linter

    paths, inputs = (*files, *overlays), Inputs(**flags)
    if not paths:
        raise click.UsageError("Name a file or folder to check, or - for standard input.")
    if "-" in paths and "-" in inputs.dumps:
        raise InputError("standard input can be read only once")
    has_cluster = bool(inputs.dumps or inputs.kubeconfig or inputs.context)
    namespace = inputs.default_namespace if has_cluster else inputs.namespace or "default"
    manifests = [each for each in read_manifests(paths, namespace) if inputs.labels.matches(each.labels)]
    if not manifests:
        raise InputError(f"-l: no object matches {inputs.selector}")
    cluster = inputs.read() if has_cluster else None
    linter = Linter(cluster, namespace, inputs.moment(cluster) if cluster else time.time())
    findings = linter.lint(manifests)
    for note in linter.notes:
        warn(note)
    if output == "table":
        show(findings, len(manifests))
    else:
        emit({"findings": findings}, output)
    if findings:
        click.get_current_context().exit(3 if any(each.severity == "error" for each in findings) else 4)


def show(findings: list["Finding"], objects: int) -> None:
    from gpuscale.cli.screen import Screen, styled

    screen = Screen()
    for each in findings:
        place = f"{each.file}:{each.line}" if each.line else each.file or "in the cluster"
        verdict = styled(f"{each.severity}: {each.cause}", "red" if each.severity == "error" else "yellow")
        screen.line(styled(place, "bold"), ": ", verdict)
        screen.line(styled(f"{each.object}  {each.field}", "dim"), indent=2)
        screen.line(each.summary, indent=2)
        if each.fix:
            screen.line(styled(f"Fix: {each.fix}", "cyan"), indent=2)
        screen.line()
    errors = sum(each.severity == "error" for each in findings)
    tally = f"{counted(errors, 'error')} and {counted(len(findings) - errors, 'warning')}"
    screen.line(f"{counted(objects, 'object')} checked: {tally if findings else 'no findings'}")
