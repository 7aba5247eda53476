from gpuscale.kube.client import ApiError
from tests.builders import GPU_TAINT, TOLERATE_GPU, deployment, node
from tests.lint.samples import SAMPLES


def test_lint_finds_an_error_exactly_where_the_api_server_refuses(plane, gpuscale):
    def is_refused(manifest):
        try:
            plane.client.create(plane.path(manifest, named=False), manifest, dryRun="All", fieldValidation="Strict")
        except ApiError as error:
            assert error.status in (400, 422), error
            return True
        return False

    server = {name: is_refused(manifest) for name, (manifest, _) in SAMPLES.items()}
    assert {name: gpuscale("lint", [manifest]).code == 3 for name, (manifest, _) in SAMPLES.items()} == server


def test_the_cluster_is_read_only_when_named(plane, gpuscale, monkeypatch):
    plane.create(node("a", gpus=2, taints=[GPU_TAINT]))
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    fits, too_large = ([deployment("model", gpus=gpus, tolerations=TOLERATE_GPU)] for gpus in (2, 4))
    assert gpuscale("lint", too_large).code == 0
    assert gpuscale("lint", too_large, "--context", "bed").code == 4
    assert gpuscale("lint", fits, "--context", "bed").code == 0
