import json
import sys

import pytest

from gpuscale.model.pods import Pod
from gpuscale.model.workloads import VolcanoGroup
from gpuscale.sources.live import read_cluster
from tests.builders import GPU, group, node, obj, pod, pods

RBAC = "rbac.authorization.k8s.io/v1"


def test_reads_every_page_and_takes_unserved_kinds_as_empty(plane, monkeypatch):
    monkeypatch.setattr("gpuscale.kube.client._PAGE", 4)
    plane.create(*pods("p", 11, owner=None))
    snapshot = read_cluster(plane.client)
    assert len(snapshot.all(Pod)) == 11
    assert not snapshot.all(VolcanoGroup)
    assert snapshot.unknown == {}


def test_snapshot_keeps_no_secrets_and_gives_the_same_plan(plane, gpuscale, tmp_path):
    model = pod("model", owner=None, gpus=1)
    model["spec"]["containers"][0] |= {"env": [{"name": "TOKEN", "value": "hunter2"}], "command": ["serve", "hunter2"]}
    secret = obj("v1", "Secret", "key", stringData={"key": "hunter2"})
    plane.kubectl("apply", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": [model, secret]}))
    file, groups = tmp_path / "saved.json", [group("l4", gpus={"model": "L4"})]

    assert gpuscale("snapshot", file, "--kubeconfig", plane.kubeconfig).code == 0
    assert "hunter2" not in file.read_text()
    assert "Secret" not in file.read_text()
    live = gpuscale("plan", "--kubeconfig", plane.kubeconfig, "-f", groups, "-o", "json").json
    assert [(up["group"], up["add"]) for up in live["scaleUp"]] == [("l4", 1)]
    assert gpuscale("plan", "--from", file, "-f", groups, "-o", "json").json == live


def test_a_forbidden_kind_is_unknown_and_nothing_is_removed(plane, gpuscale, tmp_path):
    groups = ["", "apps", "resource.k8s.io", "storage.k8s.io", "scheduling.k8s.io", "node.k8s.io", "gpuscale.dev"]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "no-budgets"}
    account = {"kind": "ServiceAccount", "name": "reader", "namespace": "default"}
    plane.create(
        obj("v1", "ServiceAccount", "reader"),
        obj(RBAC, "ClusterRole", "no-budgets", rules=[{"apiGroups": groups, "resources": ["*"], "verbs": ["list"]}]),
        obj(RBAC, "ClusterRoleBinding", "no-budgets", roleRef=role, subjects=[account]),
        node("idle", "cpu", resources={GPU: "0"}),
    )
    reader, config, file = plane.kubeconfig_for("reader"), [group("cpu", maxNodeProvisionTime="0")], tmp_path / "s.json"
    gpuscale("snapshot", file, "--kubeconfig", reader)
    for source in (("--kubeconfig", reader), ("--from", file)):
        result = gpuscale("plan", *source, "-f", config, "-o", "json")
        assert "poddisruptionbudgets.policy" in result.err
        assert (result.json["scaleDown"], [kept["cause"] for kept in result.json["kept"]]) == ([], ["unknown"])


@pytest.mark.parametrize("works", [True, False])
def test_exec_credentials(plane, gpuscale, tmp_path, works):
    token = (plane.folder / "tokens.csv").read_text().split(",")[0]
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}}
    script = f"print({json.dumps(answer)!r})" if works else "import sys; sys.exit('log in first')"
    plugin = {"apiVersion": answer["apiVersion"], "command": sys.executable, "args": ["-c", script]}
    result = gpuscale("plan", "--kubeconfig", plane.write_kubeconfig(tmp_path / "kubeconfig", {"exec": plugin}))
    assert (result.code, "log in first" in result.err) == ((0, False) if works else (1, True))
