import pytest

from gpuscale.model.codec import to_plain
from gpuscale.providers import PermissionDeniedError, ProviderError, QuotaError, ThrottledError
from tests.builders import GPU_TAINT, ZONE
from tests.providers.beds import fence_until, provider_for, staying
from tests.providers.gke_bed import EXHAUSTED, WAITING

STOCK_OUT = "ZONE_RESOURCE_POOL_EXHAUSTED", EXHAUSTED
QUEUED = "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", WAITING
OVER_QUOTA = "QUOTA_EXCEEDED", "Quota 'NVIDIA_L4_GPUS' exceeded."


def test_an_operation_that_fails_later_is_reported_until_taken_back(gke):
    gke.at_once, gke.operation_error = False, {"code": "QUOTA_EXCEEDED", "message": "Quota 'NVIDIA_L4_GPUS' exceeded."}
    provider = provider_for(gke.add_group("l4"))
    provider.grow(2)
    with pytest.raises(ProviderError, match="not yet named"):
        provider.take_back()
    gke.settle()
    report = provider.report()
    assert (report.target, report.failure.kind, "NVIDIA_L4_GPUS" in report.failure.message) == (2, "quota", True)
    provider.take_back()
    assert (provider.report().target, provider.report().failure) == (0, None)


def test_a_resize_with_no_reply_is_not_undercut(gke):
    gke.at_once = False
    provider = provider_for(gke.add_group("l4"))
    gke.wire.cut()
    with pytest.raises(ProviderError):
        provider.grow(5)
    provider.grow(3)
    gke.settle()
    assert gke.sizes == [5, 5]
    assert all(each.startswith("gce://lab/us-central1-a/gke-prod-l4-") for each in staying(provider))


def test_rivals(gke):
    spec = gke.add_group("l4", autoscaling={"enabled": True})
    assert provider_for(spec).report().rival == "GKE's own autoscaler is on for the node pool l4"
    gke.hides_pools = True
    assert "container.clusters.get" in provider_for(spec).report().rival
    gke.groups[spec["gke"]["instanceGroup"]]["status"] = {"autoscaler": "zones/a/autoscalers/by-cpu"}
    assert "by-cpu" in provider_for(spec).report().rival


@pytest.mark.parametrize(
    ("status", "words", "error"),
    [
        (403, "Required 'compute.instanceGroupManagers.get' permission", PermissionDeniedError),
        (403, "Quota exceeded for quota metric 'Queries' and limit 'Queries per minute'", ThrottledError),
        (403, "Quota 'GPUS_ALL_REGIONS' exceeded", QuotaError),
        (429, "Slow down", ThrottledError),
        (503, "Try later", ProviderError),
    ],
)
def test_errors_are_typed_and_in_googles_words(gke, status, words, error):
    provider, gke.refusal = provider_for(gke.add_group("l4")), (status, words)
    with pytest.raises(ProviderError) as raised:
        provider.report()
    assert (raised.type, str(raised.value)) == (error, words)


def test_template_from_kube_env(gke):
    labels = "cloud.google.com/gke-nvidia-gpu-dra-driver=true"
    spec = gke.add_group("l4", zone="us-central1-b", labels=labels, taints="nvidia.com/gpu=present:NoSchedule")
    template = to_plain(provider_for(spec).template())
    assert (template["gpus"], template["taints"]) == ({"model": "L4", "count": 1, "via": "dra"}, [GPU_TAINT])
    assert template["labels"].items() >= {"cloud.google.com/gke-nodepool": "l4", ZONE: "us-central1-b"}.items()


def test_template_of_attached_and_shared_gpus(gke):
    cards = [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}]
    labels = "cloud.google.com/gke-max-shared-clients-per-gpu=4"
    spec = gke.add_group("t4", machine_type="n1-standard-8", labels=labels, guestAccelerators=cards)
    template = to_plain(provider_for(spec).template())
    assert (template["gpus"], template["allocatable"]["cpu"]) == ({"model": "T4", "count": 2, "replicas": 4}, "7910m")


def test_a_write_that_is_sent_again_with_a_new_token_is_fenced(gke, monkeypatch):
    refreshed = []

    def refresh(*_):
        refreshed.append(True)
        gke.refusal = None

    def lost():
        gke.refusal = None if refreshed else (401, "the token has expired")  # for the write that is about to be sent
        return refreshed

    monkeypatch.setattr("google.auth.credentials.AnonymousCredentials.refresh", refresh)
    with pytest.raises(ProviderError, match="lease"):
        provider_for(gke.add_group("pool"), fence=fence_until(lost)).grow(1)
    assert (refreshed, gke.sizes) == ([True], [])


def pair(gke):
    spec = gke.add_group("l4")
    provider = provider_for(spec)
    provider.grow(2)
    return spec, provider


def states(provider):
    return [machine.state for machine in provider.report().machines]


@pytest.mark.parametrize("status", ["", "STAGING", "TERMINATED"])
def test_an_instance_that_cannot_be_recreated_is_a_failure_and_is_taken_back(gke, status):
    spec, provider = pair(gke)
    gke.set_state(spec, 1, "RECREATING", status, STOCK_OUT)
    assert (provider.report().failure.kind, states(provider)) == ("stock-out", ["running"])
    provider.take_back()
    assert (provider.report().target, provider.report().failure) == (1, None)


@pytest.mark.parametrize(("status", "error"), [("", None), ("RUNNING", STOCK_OUT), ("PENDING_STOP", STOCK_OUT)])
def test_one_that_is_only_being_recreated_or_still_runs_is_not_taken_back(gke, status, error):
    spec, provider = pair(gke)
    gke.set_state(spec, 1, "RECREATING", status, error)
    provider.take_back()
    assert (provider.report().target, provider.report().failure) == (2, None)


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize(
    "state",
    [
        ("CREATING", "PENDING"),
        ("CREATING", "PENDING", STOCK_OUT),
        ("CREATING", "", QUEUED),
        ("CREATING", "", None, True),
    ],
)
def test_a_queued_instance_is_no_failure_and_goes_only_when_it_is_named(gke, state, at_once):
    spec, provider = pair(gke)
    gke.set_state(spec, 1, *state)
    gke.at_once = at_once
    provider.take_back()
    assert (provider.report().failure, states(provider)) == (None, ["running", "queued"])
    running, queued = staying(provider)
    for step in (gke.settle, gke.settle):
        provider.delete(queued)
        assert (provider.report().target, staying(provider)) == (1, [running])
        step()


def test_queued_instances_that_are_over_quota_are_taken_back_by_url_and_by_name(gke):
    spec, provider = pair(gke)
    gke.set_state(spec, 0, "CREATING", "PENDING", OVER_QUOTA)
    gke.set_state(spec, 1, "CREATING", "", OVER_QUOTA, named_only=True)
    assert (provider.report().failure.kind, states(provider)) == ("quota", [])
    provider.take_back()
    assert provider.report().target == 0


def test_an_instance_that_has_just_left_the_queue_is_not_taken_back(gke):
    spec, provider = pair(gke)
    gke.set_state(spec, 1, "CREATING", "STAGING", QUEUED)
    provider.take_back()
    assert (provider.report().failure, states(provider)) == (None, ["running", "creating"])
