import pytest

from gpuscale.clusterstate.validation import configuration_errors
from tests.builders import ZONE, group, node, snapshot_of

POOL = "cloud.google.com/gke-nodepool"
TYPO = "cloud.google.com/gke-nodepol"


@pytest.mark.parametrize(
    ("selectors", "blamed"),
    [
        ([{POOL: "a"}, {POOL: "b"}, {POOL: "c"}], []),
        ([{TYPO: "a"}, {POOL: "b"}, {POOL: "c"}], ["a"]),
        ([{TYPO: "a"}, {POOL: "b"}], ["a"]),
        ([{POOL: "a"}, {TYPO: "b"}], ["b"]),
        ([{ZONE: "z"}, {POOL: "b", ZONE: "z"}], ["a"]),
        ([{POOL: "same"}, {POOL: "same"}, {POOL: "c"}], ["b"]),
        ([{}, {POOL: "b"}], ["a"]),
    ],
)
def test_a_mistake_in_one_selector_disables_only_that_group(selectors, blamed):
    groups = [group(name, nodeSelector=selector) for name, selector in zip("abc", selectors, strict=False)]
    snapshot = snapshot_of(groups, node("system", labels={POOL: "system", ZONE: "z"}))
    assert [fault.obj.name for fault in configuration_errors(snapshot)] == blamed


def test_a_group_that_is_ignored_anyway_takes_no_other_with_it():
    provider = {"aws": {"autoScalingGroup": "gpus"}}
    older = group("a", minSize=200, provider=provider, nodeSelector={POOL: "gpus"})
    newer = group("b", provider=provider, nodeSelector={POOL: "gpus"})
    assert [(each.obj.name, each.field) for each in configuration_errors(snapshot_of(older, newer))] == [
        ("a", "spec.minSize")
    ]


def test_two_groups_cannot_have_one_plugin_pool_whatever_the_order_of_its_settings():
    settings = {"a": {"pool": "p", "zone": "z"}, "b": {"zone": "z", "pool": "p"}, "c": {"pool": "q", "zone": "z"}}
    groups = [group(name, provider={"plugin": {"name": "cloud", "config": its}}) for name, its in settings.items()]
    [error] = configuration_errors(snapshot_of(groups))
    assert str(error) == "NodeGroup/b: spec.provider: NodeGroup a already has these machines"
