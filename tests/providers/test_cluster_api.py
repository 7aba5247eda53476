import pytest

from gpuscale.kube.client import ApiError
from gpuscale.model.codec import to_plain
from gpuscale.providers import ProviderError
from tests.builders import GPU, GPU_TAINT, NVIDIA, ZONE
from tests.providers.beds import provider_for, staying
from tests.providers.cluster_api_bed import INFRASTRUCTURE

CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"


@pytest.fixture
def provider(cluster_api):
    provider = provider_for(cluster_api.add_group("pool"), cluster_api)
    provider.grow(3)
    cluster_api.settle()
    return provider


def test_a_resize_between_its_read_and_its_write_is_not_lost(cluster_api, provider, monkeypatch):
    replace, path = cluster_api.client.replace, cluster_api.path("machinedeployments", "pool")

    def after_another(*arguments):
        monkeypatch.setattr(cluster_api.client, "replace", replace)
        cluster_api.plane.client.patch(path, {"spec": {"replicas": 6}})
        cluster_api.settle()
        return replace(*arguments)

    monkeypatch.setattr(cluster_api.client, "replace", after_another)
    provider.delete(staying(provider)[0])
    assert provider.report().target == 5


def test_a_booting_machine_is_no_failure_and_is_not_taken_back(cluster_api, provider):
    provider.grow(5)
    cluster_api.controllers.deployments()
    cluster_api.controllers.observe(cluster_api.all("machinesets")[0])  # as when its preflight checks hold it back
    waiting = {"type": "InfrastructureReady", "status": "False", "reason": "WaitingForBootstrapData"}
    cluster_api.add("Machine", "young", cluster_api.all("machinesets")[0], spec={}, status={"conditions": [waiting]})
    provider.take_back()
    report = provider.report()
    (young,) = (machine.provider_id for machine in report.machines if machine.state == "creating")
    assert (report.target, report.failure) == (4, None)
    cluster_api.settle()
    provider.delete(young)
    assert (provider.report().target, len(staying(provider))) == (3, 3)


def test_rivals_and_absence(cluster_api, provider):
    spec = {"name": "pool-abcde", "namespace": cluster_api.namespace, "kind": "MachineSet"}
    assert "MachineDeployment pool owns" in provider_for({"clusterAPI": spec}, cluster_api).report().rival
    path, patch = cluster_api.path("machinedeployments", "pool"), "application/merge-patch+json"
    manager = {"fieldManager": "capi-topology"}
    cluster_api.client.call("PATCH", path, {"spec": {"replicas": 1}}, query=manager, content_type=patch)
    assert "topology" in provider.report().rival
    with pytest.raises(ProviderError, match='"absent" not found'):
        provider_for({"clusterAPI": spec | {"name": "absent"}}, cluster_api).report()


def test_template_lays_annotations_over_the_infrastructure(cluster_api):
    status = {"capacity": {"cpu": "8", "memory": "32Gi", GPU: "2"}}
    reference = cluster_api.add_infrastructure("MetalMachineTemplate", "big", status=status)

    def template(name, **hints):
        annotations = {CAPACITY + key.replace("_", "-"): value for key, value in hints.items()}
        spec = cluster_api.add_group(name, annotations, {"spec": {"infrastructureRef": reference}})
        return to_plain(provider_for(spec, cluster_api).template())

    plugin = template("a", memory="30Gi", taints="nvidia.com/gpu=present:NoSchedule")
    assert plugin == {"allocatable": {"cpu": "8", "memory": "30Gi", GPU: "2"}, "taints": [GPU_TAINT]}
    known = template("b", dra_driver=NVIDIA, gpu_count="2", labels="cluster-api/accelerator=L4")
    assert (known["gpus"], GPU in known["allocatable"]) == ({"model": "L4", "count": 2, "via": "dra"}, False)
    assert len(template("c", dra_driver=NVIDIA, gpu_count="2")["resourceSlices"][0]["devices"]) == 2
    sized = template("e", ephemeral_disk="100Gi", maxPods="58", cpu="0")["allocatable"]
    assert sized == {"cpu": "8", "memory": "31620Mi", GPU: "2", "ephemeral-storage": "92160Mi", "pods": "58"}
    with pytest.raises(ProviderError, match="memory: '30GB' is not a Kubernetes quantity"):
        template("d", memory="30GB")


def test_a_machine_that_failed_for_good_is_taken_back(cluster_api, provider):
    running = staying(provider)
    provider.grow(4)
    status = {"phase": "Failed", "failureReason": "CreateError", "failureMessage": "OperationNotAllowed: over quota"}
    cluster_api.add("Machine", "dud", cluster_api.all("machinesets")[0], spec={"providerID": "a://b"}, status=status)
    assert (provider.report().failure.kind, staying(provider)) == ("quota", running)
    cluster_api.settle()
    provider.take_back()
    cluster_api.settle()
    assert (provider.report().target, len(cluster_api.all("machines")), staying(provider)) == (3, 3, running)


def test_template_has_the_machines_taints_under_the_annotations(cluster_api):
    team = {"key": "team", "effect": "NoExecute"}
    taints = [each | {"propagation": "Always"} for each in (team, GPU_TAINT | {"value": "other"})]
    notes = {f"{CAPACITY}taints": "nvidia.com/gpu=present:NoSchedule"}
    spec = cluster_api.add_group("pool", notes, {"spec": {"taints": taints}})
    assert to_plain(provider_for(spec, cluster_api).template())["taints"] == [team, GPU_TAINT]


def test_a_failure_domain_on_azure_is_a_zone_only_with_its_region(cluster_api):
    def zone(name, kind, domain):
        reference = {"apiGroup": INFRASTRUCTURE, "kind": kind, "name": "absent"}
        spec = cluster_api.add_group(name, None, {"spec": {"infrastructureRef": reference, "failureDomain": domain}})
        return provider_for(spec, cluster_api).template().labels.get(ZONE)

    assert zone("region-unknown", "AzureMachineTemplate", "1") is None
    reference = cluster_api.add_infrastructure("AzureCluster", "prod", spec={"location": "eastus"})
    cluster_api.patch(cluster_api.all("clusters")[0], {"spec": {"infrastructureRef": reference}})
    assert zone("zonal", "AzureMachineTemplate", "1") == "eastus-1"
    assert zone("regional", "AzureMachineTemplate", "") is None
    assert zone("aws", "AWSMachineTemplate", "us-east-1a") == "us-east-1a"


def test_azures_words_are_on_the_machine_itself(cluster_api, provider):
    provider.grow(4)
    words = "virtualmachine failed to create or update. err: ERROR CODE: ZonalAllocationFailed"
    status = {"conditions": [{"type": "InfrastructureReady", "status": "False", "reason": "Failed", "message": words}]}
    cluster_api.add("Machine", "dud", cluster_api.all("machinesets")[0], spec={}, status=status)
    assert provider.report().failure.kind == "stock-out"


@pytest.mark.parametrize("words", ["api error RequestLimitExceeded", "connection reset"])
def test_a_launch_that_fails_for_a_passing_reason_is_left_to_its_controller(cluster_api, provider, words):
    cluster_api.run_out(3, words)
    provider.grow(4)
    cluster_api.settle()
    provider.take_back()
    assert (provider.report().target, provider.report().failure) == (4, None)


def test_it_reports_without_the_right_to_read_the_infrastructure(cluster_api, provider, monkeypatch):
    get = cluster_api.client.get

    def forbidding(path):
        if "awsmachines" in path:
            raise ApiError(403, "awsmachines is forbidden")
        return get(path)

    cluster_api.run_out(3)
    provider.grow(4)
    cluster_api.settle()
    monkeypatch.setattr(cluster_api.client, "get", forbidding)
    assert (len(provider.report().machines), provider.report().failure) == (4, None)
