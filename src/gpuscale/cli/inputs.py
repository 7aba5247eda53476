"""From the shared flags to a snapshot."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

from gpuscale.cli.output import warn
from gpuscale.model.config import StatusRecord
from gpuscale.model.errors import ClusterError, InputError
from gpuscale.model.kinds import KIND_OF, Kind, find_kind
from gpuscale.model.meta import LabelSelector, Object, Requirement
from gpuscale.model.pod_sets.podless import is_podless
from gpuscale.model.policies import ResourceQuota
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.wording import listed
from gpuscale.model.workloads import Deployment, Job, ReplicaSet
from gpuscale.sources.documents import Document
from gpuscale.sources.dumps import Tap, read_dumps

if TYPE_CHECKING:
    from gpuscale.clusterstate.validation import ConfigError
    from gpuscale.kube.client import Client


@dataclass
class Inputs:
    dumps: Sequence[str] = ()
    overlays: Sequence[str] = ()
    now: str | None = None
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None
    all_namespaces: bool = False
    selector: str | None = None
    example: bool = False
    tap: Tap | None = None

    def __post_init__(self) -> None:
        if self.example:
            self.dumps = (example_path("cluster.yaml"), *self.dumps)
        refuse_stdin_twice([*self.dumps, *self.overlays])
        self._now = _parse_time(self.now) if self.now else None
        self.labels = parse_selector(self.selector or "")

    @cached_property
    def client(self) -> "Client":
        from gpuscale.kube.client import Client
        from gpuscale.kube.credentials import Credentials

        return Client(Credentials(self.kubeconfig, self.context))

    @property
    def default_namespace(self) -> str:
        return self.namespace or ("default" if self.dumps else self.client.namespace)

    def read(self, kinds: Iterable[Kind] | None = None, *, needs: Iterable[type[Object]] = ()) -> Snapshot:
        """The cluster with -f over it. Of a live one only `kinds` are read, by default those for planning."""
        overlay = []
        if self.overlays:
            from gpuscale.sources.overlay import read_overlay

            overlay = read_overlay(self.overlays, warn)
        if self.dumps:
            snapshot = read_dumps(self.dumps, warn, self.tap)
        else:
            from gpuscale.sources.live import PLANNING_KINDS, read_cluster

            wanted = dict.fromkeys((*(kinds or PLANNING_KINDS), *_kinds_for(overlay)))
            snapshot = read_cluster(self.client, wanted, self.default_namespace)
        if self.tap:
            list(self.tap(document for _, document in overlay))
        if overlay or snapshot.all(StatusRecord):
            from gpuscale.sources.overlay import lay_over, recall_statuses

            lay_over(snapshot, overlay, self.default_namespace, warn)
            recall_statuses(snapshot)
        for struct in needs:
            if struct in snapshot.unknown:
                failure = InputError if self.dumps else ClusterError
                raise failure(f"{KIND_OF[struct].resource} cannot be read ({snapshot.unknown[struct]}), and are needed")
        for reason in dict.fromkeys(snapshot.unknown.values()):
            names = listed((KIND_OF[struct].resource for struct, why in snapshot.unknown.items() if why == reason), 6)
            warn(f"taken as unknown: {names} ({reason})")
        return snapshot

    def moment(self, snapshot: Snapshot) -> float:
        return self._now or snapshot.taken_at or time.time()


def _kinds_for(overlay: Sequence[tuple[str, Document]]) -> list[Kind]:
    """Beside quotas, the links between a custom workload and the pods that it has already."""
    known = (find_kind(each.api_version, each.kind) or is_podless(each.api_version, each.kind) for _, each in overlay)
    links = () if all(known) else (Deployment, ReplicaSet, Job)
    return [KIND_OF[struct] for struct in (ResourceQuota, *links)] if overlay else []


def refuse_stdin_twice(paths: Sequence[str | None]) -> None:
    if paths.count("-") > 1:
        raise InputError("standard input can be read only once")


def refuse_errors(errors: Iterable["ConfigError"], snapshot: Snapshot) -> None:
    """A fault in a file is the caller's to fix. One in a cluster's own object disables only that object."""
    for error in errors:
        origin = snapshot.origins.get((type(error.obj), error.obj.key))
        if origin and not error.obj.metadata.uid:
            raise InputError(f"{origin}: {error}")


def example_path(name: str) -> str:
    from importlib.resources import files

    return str(files("gpuscale") / "examples" / name)


def _parse_time(text: str) -> float:
    try:
        parsed = datetime.fromisoformat(text)
        if parsed.tzinfo:
            return parsed.timestamp()
    except ValueError:
        pass
    raise InputError(f"--now: {text!r} is not an RFC 3339 time with a zone, such as 2026-01-01T12:00:00Z")


def parse_selector(text: str) -> LabelSelector:
    requirements = []
    for clause in re.split(r",(?![^()]*\))", text) if text.strip() else ():
        key = r"\s*([\w./-]+)\s*"
        if found := re.fullmatch(rf"{key}(==?|!=)\s*([\w.-]*)\s*", clause):
            requirements.append(Requirement(found[1], "NotIn" if found[2] == "!=" else "In", (found[3],)))
        elif found := re.fullmatch(rf"{key}\s(in|notin)\s*\(([\w.,\s-]*)\)\s*", clause):
            values = tuple(value.strip() for value in found[3].split(","))
            requirements.append(Requirement(found[1], "In" if found[2] == "in" else "NotIn", values))
        elif found := re.fullmatch(rf"\s*(!?){key}", clause):
            requirements.append(Requirement(found[2], "DoesNotExist" if found[1] else "Exists"))
        else:
            raise InputError(f"-l: {clause.strip()!r} is not a selector such as app=web, tier!=db or 'zone in (a,b)'")
    return LabelSelector(match_expressions=tuple(requirements))
