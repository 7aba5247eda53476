import pytest

from tests.builders import GPU, budget, deployment, group, node, obj, pod, pods
from tests.diagnosis.scenes import HAS_GPU, HERE, L4, ONE, answer, changed, event, model, owned_by, quota, revision, why

TAKEN = [ONE, pod("holder", on="a", gpus=1)]
POOL = [group("l4", gpus=L4), node("a", "l4", gpus=1)]


def asked(gpuscale, objects, *arguments):
    return {each["pod"]: each["cause"] for each in why(gpuscale, objects, *arguments, "-o", "json").json["pods"]}


def test_identical_pods_are_folded_in_text_but_not_in_json(gpuscale):
    scene = [TAKEN, pods("same", 5, gpus=1), pod("huge", gpus=2)]
    text = why(gpuscale, scene).out
    assert "default/same-0, default/same-1 and 3 more  gpus-exhausted" in text
    assert (text.count("  Fix "), text.count("No NodeGroup is known")) == (2, 1)
    assert len(asked(gpuscale, scene)) == 6


def test_pods_with_other_evidence_are_not_folded(gpuscale):
    stuck = [pod(name, on="a", status={"phase": "Pending", "conditions": []}) for name in ("x", "y")]
    events = [event(each, "FailedPrepareDynamicResources", f"fault {i}") for i, each in enumerate(stuck)]
    text = why(gpuscale, [ONE, stuck, events]).out
    assert "fault 0" in text
    assert "fault 1" in text


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ((), {"default/model", "default/new"}),
        (("-A",), {"default/model", "default/new", "ml/train"}),
        (("-n", "ml"), {"ml/train"}),
        (("ns/ml",), {"ml/train"}),
        (("ml/train",), {"ml/train"}),
        (("-l", "tier=web"), {"default/model"}),
        (("pod", "holder"), {"default/holder"}),
        (("deploy/serve",), {"default/new"}),
        (("deployments.apps/serve",), {"default/new"}),
        (("raycluster/app", "-A"), {"ml/train"}),
    ],
)
def test_what_a_subject_covers(gpuscale, arguments, wanted):
    waiting = [
        model(labels={"tier": "web"}),
        revision("new", "1"),
        pod("train", namespace="ml", owner="RayCluster", gpus=1),
    ]
    assert set(asked(gpuscale, [TAKEN, waiting], *arguments)) == wanted


@pytest.mark.parametrize(
    ("subject", "hint"),
    [
        ("modle", "the nearest is model"),
        ("train", "try -n ml"),
        ("ml/trian", "no pod trian in namespace ml; the nearest is train"),
        ("serve", "try deployment/serve"),
        ("a", "try node/a"),
        ("deployment/serv", "the nearest is serve"),
        ("node/b", "there is no node b"),
    ],
)
def test_a_wrong_name_gets_a_hint(gpuscale, subject, hint):
    result = why(gpuscale, [ONE, model(), pod("train", namespace="ml"), deployment("serve")], subject)
    assert (result.code, result.out) == (2, "")
    assert hint in result.err


def test_a_quiet_namespace_points_to_the_others(gpuscale):
    assert "1 pod in other namespaces is; try -A" in why(gpuscale, [ONE, pod("train", namespace="ml")]).out


def test_pods_that_a_quota_refuses_are_found_without_a_name(gpuscale):
    scene = [ONE, deployment("serve", 3, gpus=1), revision("old", "1", on="a"), quota(**{f"requests.{GPU}": "1"})]
    found = why(gpuscale, scene, "-o", "json").json["pods"]
    assert [(each["cause"], each["created"]) for each in found] == [("quota-exceeded", False)] * 2
    assert "2 of its 3 pods" in found[0]["summary"]


def test_a_workload_to_try_meets_the_quota(gpuscale):
    scene = [node("a", gpus=2), quota(**{f"requests.{GPU}": "1"})]
    causes = asked(gpuscale, scene, "-f", [deployment("serve", 2, gpus=1)])
    assert sorted(causes.values()) == ["fits", "quota-exceeded"]


def test_a_named_workload_without_pods_is_not_called_healthy(gpuscale):
    found = answer(gpuscale, [ONE, deployment("serve")], "deployment/serve")
    assert (found["cause"], found["created"]) == ("unknown", False)


def test_a_suspended_job_is_traced_to_its_queue(gpuscale):
    job = obj("batch/v1", "Job", "train", HERE, spec={"suspend": True, "template": deployment("x")["spec"]["template"]})
    assert "patch job train" in answer(gpuscale, [ONE, job], "job/train")["fix"]
    status = {"conditions": [{"type": "QuotaReserved", "status": "False", "message": "insufficient quota"}]}
    queued = obj("kueue.x-k8s.io/v1beta1", "Workload", "job-train", HERE, spec={"queueName": "ml"}, status=status)
    found = answer(gpuscale, [ONE, job, owned_by(queued, "Job", "train")], "job/train")
    assert (found["cause"], found["evidence"]) == ("scheduling-gated", ["Kueue says: insufficient quota"])


@pytest.mark.parametrize(
    ("objects", "cause", "says"),
    [
        ([ONE], "no-group", "gpuscale discover"),
        ([node("a", labels=HAS_GPU)], "no-group", "offers none of its GPUs"),
        (POOL, "unneeded", "would remove it in 10m"),
        ([POOL, model(on="a")], "utilized", "1 of 1"),
        ([POOL, pod("train", on="a", owner="Job")], "running-job", "annotate pod train"),
        ([POOL, pod("web", on="a")], "no-place-for-pods", "default/web"),
        ([POOL, pod("web", on="a", labels={"a": "b"}), budget("keep", {"a": "b"}, 0)], "disruption-budget", "keep"),
        ([group("l4", gpus=L4, minSize=1), POOL[1]], "min-size", "minSize"),
    ],
)
def test_why_a_node_is_still_here(gpuscale, objects, cause, says):
    text = why(gpuscale, objects, "node/a").out
    assert text.startswith(f"node/a  {cause}\n")
    assert says in text


def test_an_unneeded_node_goes_when_its_timer_ends(gpuscale):
    counting = changed(POOL[0], "status", unneededSince={"a": "2026-01-01T00:56:00Z"})
    (found,) = why(gpuscale, [counting, POOL[1]], "node/a", "-o", "json").json["nodes"]
    assert found["removalTime"] == "2026-01-01T01:06:00Z"
    assert "it will go in 6m" in found["summary"]
