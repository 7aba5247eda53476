"""Another project's webhook that is down takes only its own kinds with it."""

import threading

import pytest

from gpuscale.model.kinds import ALL_KINDS, KIND_OF
from gpuscale.model.kueue import QueuedWorkload
from gpuscale.model.nodes import Node
from gpuscale.model.operators import JobSet
from gpuscale.sources import following
from gpuscale.sources.watching import ClusterWatch
from tests.bed.control_plane import eventually
from tests.builders import node, pod
from tests.workloads import NO_QUOTA, custom, queued

KUEUE = "/apis/kueue.x-k8s.io/v1beta2"
DOWN = 500, {"message": "conversion webhook failed"}
HANGS_UP = 0, {}


class Cluster:
    """Serves every kind. `faults` holds the answers of the paths that fail."""

    def __init__(self):
        self.faults, self.closed = {}, threading.Event()
        self.objects = [node("n", gpus=1), pod("p", gpus=2), queued(NO_QUOTA), custom("JobSet")]

    def answer(self, path, query):
        if path in self.faults:
            return self.faults[path]
        if "watch" in query:
            return 200, iter(self.closed.wait, True)
        if "limit" in query:
            kinds = {(k.api_version, k.name) for k in ALL_KINDS if path.endswith(f"/{k.api_version}/{k.plural}")}
            items = [each for each in self.objects if (each["apiVersion"], each["kind"]) in kinds]
            return 200, {"metadata": {"resourceVersion": "1"}, "items": items}
        groups = [{"name": k.group, "versions": [{"version": v} for v in k.versions]} for k in ALL_KINDS]
        return 200, {"groups": groups, "resources": [{"name": k.plural} for k in ALL_KINDS]}


@pytest.fixture
def cluster(server, monkeypatch, tmp_path):
    for name, seconds in {"_SETTLE_SECONDS": 0.05, "_RECHECK_SECONDS": 0.02, "_LONGEST_PAUSE": 0.02}.items():
        monkeypatch.setattr(following, name, seconds)
    monkeypatch.setattr("gpuscale.kube.client._LONGEST_PAUSE", 0)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    cluster = Cluster()
    server.answer = cluster.answer
    yield cluster
    cluster.closed.set()


def test_live_status_reads_the_queues(gpuscale, cluster):
    assert gpuscale("status", "-o", "json").json["totals"]["queuedGPUs"] == 8


@pytest.mark.parametrize("command", [["why", "p"], ["status"], ["snapshot"]], ids=lambda words: words[0])
@pytest.mark.parametrize("path", [f"{KUEUE}/workloads", KUEUE], ids=["list", "discovery"])
@pytest.mark.parametrize("fault", [DOWN, (503, {}), HANGS_UP], ids=["500", "503", "no answer"])
def test_a_command_answers_without_the_kind(gpuscale, cluster, command, path, fault):
    cluster.faults[path] = fault
    result = gpuscale(*command)
    assert (result.code, "default/p" in result.out or '"p"' in result.out) == (0, True)
    assert "taken as unknown: workloads.kueue.x-k8s.io" in result.err
    assert "wl" not in result.out


@pytest.mark.parametrize("path", ["/api/v1/pods", "/apis/policy/v1/poddisruptionbudgets", "/apis"])
@pytest.mark.parametrize("fault", [DOWN, HANGS_UP], ids=["500", "no answer"])
def test_a_kind_that_decisions_rest_on_still_fails_it(gpuscale, cluster, path, fault):
    cluster.faults[path] = fault
    assert gpuscale("why", "p").code == 1


def test_an_object_of_an_unreadable_kind_is_not_called_absent(gpuscale, cluster):
    cluster.faults["/apis/jobset.x-k8s.io/v1alpha2/jobsets"] = DOWN
    assert "jobsets.jobset.x-k8s.io cannot be read" in gpuscale("why", "jobset/app").err


@pytest.mark.parametrize("struct", [JobSet, QueuedWorkload])
def test_a_watch_starts_without_the_kind_and_picks_it_up_later(server, cluster, struct):
    kind = KIND_OF[struct]
    cluster.faults[f"/apis/{kind.api_version}/{kind.plural}"] = DOWN
    watch = ClusterWatch(server.client, [KIND_OF[Node], kind])

    def reaches(unknown, count):
        watch.catch_up()
        snapshot = watch.snapshot
        return (
            watch.listed and not watch.stale and (list(snapshot.unknown), len(snapshot.all(struct))) == (unknown, count)
        )

    watch.start()
    try:
        eventually(lambda: reaches([struct], 0), "the kind to be unknown", 20)
        assert "webhook" in watch.snapshot.unknown[struct]
        cluster.faults.clear()
        eventually(lambda: reaches([], 1) and not watch.snapshot.staleness(struct), "the kind to be current", 20)
    finally:
        watch.stop()
