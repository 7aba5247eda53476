from typing import TYPE_CHECKING, Any

import click

from gpuscale.cli import options
from gpuscale.cli.output import emit, warn
from gpuscale.model.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Iterable

    from gpuscale.cli.inputs import Inputs
    from gpuscale.model.kinds import Kind
    from gpuscale.model.snapshot import Snapshot
    from gpuscale.preflight.results import Result

_COLOURS = {"pass": "green", "warn": "yellow", "fail": "red", "skipped": "dim"}
_PROBE_FLAGS = ("resource", "device_class", "pod", "image", "timeout", "every_node", "allow_scale_up")


@click.command()
@click.argument("specs", metavar="[SPEC]...", nargs=-1, type=options.PATH)
@options.cluster
@options.output
@click.option("--probe", is_flag=True, help="Run a small pod that asks for a GPU, and report how far it gets.")
@click.option("--resource", metavar="NAME", help="Probe for this resource. Default: what the nodes offer.")
@click.option("--device-class", metavar="NAME", help="Probe with a claim for this DeviceClass.")
@click.option("--pod", metavar="PATH", type=options.PATH, help="Probe with the pod spec in this file.")
@click.option("--image", metavar="NAME", help="The probe's image, which needs sh. Default: ubuntu:24.04.")
@click.option("--timeout", metavar="DURATION", help="The probe's deadline. Default: 2m, or 15m with --allow-scale-up.")
@click.option("--every-node", is_flag=True, help="Probe every GPU node, and compare what it has with what it offers.")
@click.option("--allow-scale-up", is_flag=True, help="Let the probe bring a new node.")
@click.option("--host", is_flag=True, help="Inspect this machine, in place of a cluster.")
@click.option("--host-root", metavar="PATH", help="Where the machine's / is mounted, for --host in a container.")
def command(specs: tuple[str, ...], output: str, probe: bool, host: bool, host_root: str | None, **flags: Any) -> None:
    """Check a cluster against the nodeResources analyzers of Troubleshoot specs, which may also count GPUs.

    A SPEC is a file, a folder, - for standard input, or secret/NAMESPACE/NAME or configmap/NAMESPACE/NAME in the
    cluster. The exit status is 3 for a failed check, and 4 for warnings alone.

    \b
      gpuscale check preflight.yaml --from support-bundle.tar.gz
      helm template ./chart | gpuscale check -
      gpuscale check --probe --every-node
      gpuscale check --host
    """
    from gpuscale.cli.inputs import Inputs, refuse_stdin_twice
    from gpuscale.preflight.results import exit_status, report

    probing = {name: value for name in _PROBE_FLAGS if (value := flags.pop(name))}
    inputs = Inputs(**flags)
    if not (specs or probe or host):
        raise click.UsageError("Name a SPEC, or give --probe or --host.")
    if probing and not probe:
        raise click.UsageError(f"--{next(iter(probing)).replace('_', '-')} goes with --probe.")
    if host_root and not host:
        raise click.UsageError("--host-root goes with --host.")
    if probe and (inputs.dumps or inputs.now):
        raise click.UsageError("--probe runs a pod in the live cluster, so it takes neither --from nor --now.")
    refuse_stdin_twice([*specs, *inputs.dumps, *inputs.overlays, probing.get("pod")])
    results = _run_specs(specs, inputs) if specs else []
    if host:
        from gpuscale.probing.host import inspect_host

        results += inspect_host(host_root or "/")
    if probe:
        from gpuscale.cli.probe import run_probe
        from gpuscale.model.kinds import ALL_KINDS

        results += run_probe(inputs, lambda: _read_selected(inputs, ALL_KINDS), **probing)
    if output == "table":
        show(results)
    else:
        for note in dict.fromkeys(note for result in results for note in result.notes):
            warn(note)
        emit(report(results), output)
    click.get_current_context().exit(exit_status(results))


def _read_selected(inputs: "Inputs", kinds: "Iterable[Kind] | None") -> "Snapshot":
    """The cluster, with only the nodes that -l selects. A bundle with no nodes is for each check to judge."""
    from gpuscale.model.nodes import Node

    snapshot = inputs.read(kinds, needs=() if inputs.dumps else (Node,))
    for name, node in list(snapshot.all(Node).items()):
        if not inputs.labels.matches(node.metadata.labels):
            snapshot.remove(Node, name)
    return snapshot


def _run_specs(specs: tuple[str, ...], inputs: "Inputs") -> list["Result"]:
    from gpuscale.cli.specs import read_analyzers
    from gpuscale.model.kinds import KIND_OF
    from gpuscale.model.nodes import Node
    from gpuscale.model.wording import listed
    from gpuscale.preflight.checker import Checker, needs_only_nodes, reason_to_skip

    analyzers = read_analyzers(specs, inputs)
    if all(map(reason_to_skip, analyzers)):
        reasons = listed(dict.fromkeys(f"{each.title} ({reason_to_skip(each)})" for each in analyzers), 2)
        why = f"skipped {reasons}" if analyzers else "spec.analyzers is empty"
        raise InputError(f"{listed('standard input' if s == '-' else s for s in specs)}: nothing to run: {why}")
    kinds = [KIND_OF[Node]] if needs_only_nodes(analyzers) else None
    snapshot = _read_selected(inputs, kinds)
    checker = Checker(snapshot, inputs.moment(snapshot))
    return [checker.run(analyzer) for analyzer in analyzers]


def show(results: list["Result"]) -> None:
    from gpuscale.cli.screen import Screen, styled

    screen = Screen()
    for result in results:
        verdict = styled(result.verdict.upper()[:4], _COLOURS[result.verdict])
        screen.line(verdict, "  ", styled(result.title, "bold"), " (strict)" * result.strict)
        for text in filter(None, (result.message.strip(), result.uri)):
            screen.line(text, indent=6)
        for text in result.evidence:
            screen.line(styled(text, "dim"), indent=6)
        for text in result.notes:
            screen.line(styled(f"Note: {text}", "yellow"), indent=6)
    words = {"pass": "passed", "warn": "warned", "fail": "failed", "skipped": "skipped"}
    counts = {word: sum(result.verdict == verdict for result in results) for verdict, word in words.items()}
    screen.line()
    screen.line(", ".join(f"{count} {word}" for word, count in counts.items() if count))
