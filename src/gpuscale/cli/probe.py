"""From the flags of `check --probe` to a probe."""

from collections.abc import Callable

import click

from gpuscale.cli.inputs import Inputs
from gpuscale.cli.manifests import read_manifests
from gpuscale.cli.output import warn
from gpuscale.lint.pod_specs import pod_specs_in
from gpuscale.model.codec import Json, convert, to_plain
from gpuscale.model.duration import Duration
from gpuscale.model.errors import InputError
from gpuscale.model.pods import PodSpec
from gpuscale.model.quantity import is_extended
from gpuscale.model.snapshot import Snapshot
from gpuscale.preflight.results import Result
from gpuscale.probing.attempts import Wishes
from gpuscale.probing.probe import Probe
from gpuscale.probing.probe_pods import DEFAULT_IMAGE, Request


def run_probe(
    inputs: Inputs,
    read: Callable[[], Snapshot],
    *,
    resource: str = "",
    device_class: str = "",
    pod: str = "",
    image: str = "",
    timeout: str = "",
    every_node: bool = False,
    allow_scale_up: bool = False,
) -> list[Result]:
    if sum(map(bool, (resource, device_class, pod))) > 1:
        raise click.UsageError("Give only one of --resource, --device-class and --pod.")
    if pod and image:
        raise click.UsageError("--pod brings its own image, so it takes no --image.")
    if every_node and allow_scale_up:
        raise click.UsageError("--every-node probes the nodes that there are, so it takes no --allow-scale-up.")
    if "-" in inputs.overlays:
        raise InputError("-f: a probe reads the cluster twice, so its files cannot come from standard input")
    if resource and not is_extended(resource):
        raise InputError(f"--resource: {resource} is not an extended resource, such as nvidia.com/gpu")
    try:
        seconds = Duration(timeout or ("15m" if allow_scale_up else "2m")).seconds
    except ValueError as error:
        raise InputError(f"--timeout: {error}") from None
    spec = _pod_spec_in(pod) if pod else None
    request = Request(resource, device_class) if resource or device_class else None
    wishes = Wishes(
        inputs.default_namespace, seconds, request, spec, image or DEFAULT_IMAGE, every_node, allow_scale_up
    )
    return Probe(inputs.client, read, wishes, warn).run()


def _pod_spec_in(path: str) -> Json:
    """Only the spec: with its labels, a Service would send it traffic and a ReplicaSet would adopt it."""
    found = [(each, *spec) for each in read_manifests([path], "") for spec in pod_specs_in(each)]
    if len(found) != 1:
        raise InputError(f"--pod: {path} must hold one Pod, or one workload with one pod template; it has {len(found)}")
    manifest, field, spec = found[0]
    try:
        if not convert(spec, PodSpec).containers:
            raise InputError("containers: at least one is needed")
    except InputError as error:
        raise InputError(f"{manifest.file}: {manifest.label}: {field}.{error}") from None
    return {name: value for name, value in to_plain(spec).items() if name != "nodeName"}
