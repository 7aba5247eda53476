"""Lowering the replicas must end the chosen Machine and no other, whatever state Cluster API is in."""

from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from gpuscale.kube.client import ApiError
from gpuscale.model.errors import ClusterError
from gpuscale.providers import ProviderError
from tests.providers.beds import provider_for, staying
from tests.providers.cluster_api_controllers import DELETE_MACHINE, PAUSED

ANNOTATED = {"metadata": {"annotations": {PAUSED: ""}}}
CONDITION = {"conditions": [{"type": "Paused", "status": "True", "message": "Cluster spec.paused is set to true"}]}


class Scene:
    """A pool of three. The stand-in deletes `first` when the choice is its own, so the tests choose the others."""

    def __init__(self, bed):
        self.bed, self.spec = bed, bed.add_group("pool")
        self.restart().grow(3)
        bed.settle()
        self.first, self.second, self.third = self.machines = staying(self.restart())

    def restart(self):
        self.provider = provider_for(self.spec, self.bed)
        return self.provider

    def change(self, plural, change, sub=""):
        self.bed.patch(self.bed.all(plural)[0], change, sub)

    def alive(self):
        machines = self.bed.all("machines")
        return [each["spec"].get("providerID") for each in machines if "deletionTimestamp" not in each["metadata"]]

    def marks(self):
        return list(
            filter(None, (m["metadata"].get("annotations", {}).get(DELETE_MACHINE) for m in self.bed.all("machines")))
        )

    def cut_short(self, nth, arrives):
        self.bed.wire.cut(nth, arrives)
        with pytest.raises(ProviderError):
            self.provider.delete(self.third)

    def assert_will_not_shrink(self, words):
        before = self.provider.report()
        assert before.floor >= max(before.target, 1)
        assert words in before.floor_reason
        with pytest.raises(ProviderError, match=words):
            self.provider.delete(self.third)
        assert self.provider.report() == before


@pytest.fixture
def scene(cluster_api):
    return Scene(cluster_api)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("gpuscale.providers.cluster_api.provider.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def before_next_resize(scene, monkeypatch, action):
    replace = scene.bed.client.replace

    def interrupted(*arguments):
        monkeypatch.setattr(scene.bed.client, "replace", replace)
        action()
        return replace(*arguments)

    monkeypatch.setattr(scene.bed.client, "replace", interrupted)


@pytest.mark.parametrize(
    ("plural", "change", "sub"),
    [
        ("machinedeployments", ANNOTATED, ""),
        ("machinedeployments", {"spec": {"paused": True}}, ""),
        ("machinedeployments", {"status": CONDITION}, "status"),
        ("machinedeployments", {"status": {"v1beta2": CONDITION}}, "status"),
        ("machinesets", ANNOTATED, ""),
        ("clusters", ANNOTATED, ""),
        ("clusters", {"spec": {"paused": True}}, ""),
    ],
)
def test_a_paused_pool_is_not_resized(scene, plural, change, sub):
    scene.bed.run_out(3)
    scene.provider.grow(4)
    scene.bed.settle()
    scene.change(plural, change, sub)
    scene.assert_will_not_shrink("is paused")
    for call in (scene.provider.take_back, lambda: scene.provider.grow(5)):
        with pytest.raises(ProviderError, match="is paused"):
            call()
    assert (scene.provider.report().target, len(scene.alive()), scene.marks()) == (4, 4, [])


def test_a_cluster_that_may_not_be_read_shows_its_pause_on_the_pool(scene, monkeypatch):
    def forbidden(path):
        raise ApiError(403, "clusters is forbidden")

    monkeypatch.setattr(scene.bed.client, "find", forbidden)
    assert scene.provider.report().floor == 0
    scene.change("clusters", {"spec": {"paused": True}})
    scene.bed.settle()
    scene.assert_will_not_shrink("is paused")


def test_a_pool_that_is_being_deleted_is_not_resized(scene):
    scene.change("machinedeployments", {"metadata": {"finalizers": ["cluster.x-k8s.io/machinedeployment"]}})
    scene.bed.plane.client.delete(scene.bed.path("machinedeployments", "pool"))
    scene.assert_will_not_shrink("is being deleted")


@pytest.mark.parametrize(
    ("annotation", "words"), [(PAUSED, "is paused"), (DELETE_MACHINE, "would go first")], ids=["paused", "marked"]
)
def test_an_annotated_machine_stops_shrinking_but_not_growth(scene, annotation, words):
    scene.change("machines", {"metadata": {"annotations": {annotation: ""}}})
    scene.assert_will_not_shrink(words)
    scene.provider.grow(4)


@pytest.mark.parametrize(
    "changed",
    [
        {"version": "v1.35.0"},
        {"failureDomain": "b"},
        {"infrastructureRef": {"name": "larger"}},
        {"bootstrap": {"configRef": {"name": "newer"}}},
        {"bootstrap": {"dataSecretName": "newer"}},
    ],
)
def test_a_rollout_that_has_not_begun_stops_shrinking(scene, changed):
    scene.change("machinedeployments", {"spec": {"template": {"spec": {"minReadySeconds": 5}}}})
    scene.bed.settle()
    assert scene.provider.report().floor == 0
    scene.change("machinedeployments", {"spec": {"template": {"spec": changed}}})
    scene.bed.settle()
    scene.assert_will_not_shrink("due for a rollout")


@pytest.mark.parametrize("field", [lambda at: {"rollout": {"after": at}}, lambda at: {"rolloutAfter": at}])
def test_a_scheduled_rollout_stops_shrinking_once_it_is_due(scene, monkeypatch, field):
    created = datetime.fromisoformat(scene.bed.all("machinesets")[0]["metadata"]["creationTimestamp"])
    now = SimpleNamespace(time=(created + timedelta(hours=2)).timestamp)
    monkeypatch.setattr("gpuscale.providers.cluster_api.rollouts.time", now)
    for hours, floor in ((-1, 0), (3, 0), (1, 3)):
        scene.change("machinedeployments", {"spec": field((created + timedelta(hours=hours)).isoformat())})
        scene.bed.settle()
        assert scene.provider.report().floor == floor


def test_a_rollout_stops_shrinking_but_not_growth(scene):
    newer = scene.bed.add("MachineSet", "pool-newer", scene.bed.all("machinedeployments")[0], spec={"replicas": 1})
    scene.assert_will_not_shrink("in a rollout")
    scene.bed.add_machine(scene.bed.patch(newer, {"spec": {"replicas": 0}}))
    scene.assert_will_not_shrink("in a rollout")
    scene.provider.grow(4)


@pytest.mark.parametrize("plural", ["machinedeployments", "machinesets"])
def test_a_change_that_the_controllers_have_not_seen_stops_shrinking(scene, plural):
    scene.change(plural, {"spec": {"deletion": {"order": "Oldest"}}})
    scene.assert_will_not_shrink("not yet acted")


def test_replicas_that_do_not_add_up_stop_shrinking(scene):
    scene.change("machinesets", {"spec": {"replicas": 4}})
    scene.bed.controllers.sets()
    scene.bed.plane.client.delete(scene.bed.path("machines", scene.bed.all("machines")[-1]["metadata"]["name"]))
    scene.assert_will_not_shrink("3 replicas, and its MachineSets have 4")


def test_more_machines_than_replicas_stop_shrinking(scene):
    scene.bed.add_machine(scene.bed.all("machinesets")[0])
    scene.assert_will_not_shrink("4 Machines for 3 replicas")
    scene.change("machinedeployments", {"spec": {"replicas": 0}})
    scene.assert_will_not_shrink("4 Machines for 0 replicas")


def test_deletions_back_to_back_raise_no_floor(scene):
    controllers = scene.bed.controllers
    scene.provider.delete(scene.third)
    for step in (controllers.deployments, controllers.sets):
        assert (scene.provider.report().floor, staying(scene.provider)) == (0, [scene.first, scene.second])
        with pytest.raises(ProviderError):
            scene.provider.delete(scene.second)
        step()
    scene.provider.delete(scene.second)  # while the third is still shutting down
    assert scene.provider.report().floor == 0
    scene.bed.settle()
    assert scene.alive() == [scene.first]


def test_controllers_that_are_down_get_one_deletion_and_then_nothing(clock, scene):
    scene.provider.delete(scene.second)
    clock.now += 50
    scene.provider.grow(3)
    clock.now += 50
    scene.assert_will_not_shrink("not yet acted")
    with pytest.raises(ProviderError, match="not yet acted"):
        scene.provider.grow(4)
    assert scene.alive() == scene.machines
    scene.bed.settle()
    assert staying(scene.restart()) == [scene.first, scene.third]
    scene.bed.settle()
    assert (len(scene.alive()), scene.second in scene.alive()) == (3, False)


def test_a_machine_is_not_deleted_while_its_set_would_replace_it(scene):
    scene.provider.delete(scene.third)
    assert staying(scene.restart()) == [scene.first, scene.second]
    scene.bed.controllers.machines()
    scene.bed.controllers.sets()
    assert scene.alive() == scene.machines
    scene.bed.settle()
    assert scene.alive() == [scene.first, scene.second]


def test_a_machine_that_its_set_has_no_need_to_delete_still_goes(scene):
    scene.bed.plane.client.delete(scene.bed.path("machines", scene.bed.all("machines")[0]["metadata"]["name"]))
    scene.provider.delete(scene.third)
    scene.bed.settle()
    scene.provider.report()
    assert scene.alive() == [scene.second]


def test_a_pause_of_the_pool_between_the_writes_undoes_the_deletion(scene, monkeypatch):
    before_next_resize(scene, monkeypatch, lambda: scene.change("machinedeployments", ANNOTATED))
    with pytest.raises(ProviderError, match="is paused"):
        scene.provider.delete(scene.third)
    assert (scene.marks(), scene.provider.report().target, scene.alive()) == ([], 3, scene.machines)


def test_a_pause_of_the_cluster_between_the_writes_only_delays_the_deletion(scene, monkeypatch):
    before_next_resize(scene, monkeypatch, lambda: scene.change("clusters", {"spec": {"paused": True}}))
    scene.provider.delete(scene.third)
    scene.bed.settle()
    assert (staying(scene.restart()), scene.alive()) == ([scene.first, scene.second], scene.machines)
    scene.change("clusters", {"spec": {"paused": False}})
    scene.bed.settle()
    assert scene.alive() == [scene.first, scene.second]


def test_a_machine_that_goes_between_the_read_and_the_mark_costs_no_other(scene, monkeypatch):
    patch = scene.bed.client.patch

    def after_it_has_gone(path, body):
        scene.bed.plane.client.delete(path)
        scene.bed.controllers.machines()
        return patch(path, body)

    monkeypatch.setattr(scene.bed.client, "patch", after_it_has_gone)
    scene.provider.delete(scene.third)
    assert scene.provider.report().target == 3


@pytest.mark.parametrize("lowered", [False, True])
def test_the_first_report_after_a_crash_undoes_or_confirms_a_deletion(scene, lowered):
    scene.cut_short(2, arrives=lowered)
    assert staying(scene.restart()) == scene.machines[: 3 - lowered]
    assert scene.marks() == ["gpuscale-confirmed"] * lowered
    scene.change("machinedeployments", {"spec": {"replicas": 2 - lowered}})
    scene.provider.report()
    scene.bed.settle()
    assert scene.alive() == ([scene.second] if lowered else [scene.second, scene.third])


def test_an_operators_lowering_is_not_taken_for_ours(scene):
    scene.cut_short(2, arrives=False)
    scene.change("machinedeployments", {"spec": {"replicas": 2}})
    assert (staying(scene.restart()), scene.marks()) == (scene.machines, [])


def test_the_mark_stays_while_an_unanswered_resize_may_still_land(clock, scene):
    scene.cut_short(2, arrives=False)
    assert (scene.provider.report().floor, scene.marks()) == (0, ["gpuscale-from-3"])
    with pytest.raises(ProviderError, match="would go first"):
        scene.provider.delete(scene.second)
    clock.now += 61
    assert (staying(scene.provider), scene.marks()) == (scene.machines, [])


def test_a_replica_that_may_not_write_still_reports(scene):
    def refuse():
        raise ClusterError("this is a dry run")

    scene.cut_short(2, arrives=True)
    scene.bed.client = scene.bed.client.fenced(refuse)
    assert (staying(scene.restart()), scene.marks()) == ([scene.first, scene.second], ["gpuscale-from-3"])
