"""Workloads that are gangs without saying so."""

import pytest

from tests.builders import group, node, obj, plan_of, pod, pods

IN_DEFAULT = {"namespace": "default"}
LWS, JOBSET = "leaderworkerset.sigs.k8s.io/", "jobset.sigs.k8s.io/"


def added(most, *objects):
    return sum(up.add for up in plan_of(group("g", gpus={"count": 8}, maxSize=most), *objects).scale_up)


def workers(count, name="p", **fields):
    return pods(name, count, **{"gpus": 8, **fields})


def kubeflow(kind, field, roles, **spec):
    specs = {role: {"replicas": count} for role, count in roles.items()}
    return obj("kubeflow.org/v1", kind, "app", IN_DEFAULT, spec={field: specs, **spec})


TORCH = "PyTorchJob", "pytorchReplicaSpecs", {"Master": 1, "Worker": 5}


@pytest.mark.parametrize(
    ("job", "made", "most", "nodes"),
    [
        ([], 6, 4, 0),
        ([], 6, 6, 6),
        (kubeflow(*TORCH), 6, 5, 0),
        (kubeflow(*TORCH), 4, 9, 0),
        (kubeflow(*TORCH, elasticPolicy={"minReplicas": 3}), 6, 4, 4),
        (kubeflow(*TORCH, elasticPolicy={"minReplicas": 3}), 6, 3, 0),
        (kubeflow(*TORCH, runPolicy={"schedulingPolicy": {"minAvailable": 2}}), 6, 2, 2),
    ],
)
def test_a_pytorch_job_gets_all_the_nodes_that_it_needs_or_none(job, made, most, nodes):
    assert added(most, job, workers(made, owner="PyTorchJob")) == nodes


def test_one_that_runs_does_not_wait_for_members_that_have_gone():
    running = [node("n", "g", 8), pod("on", on="n", gpus=8, owner="PyTorchJob")]
    assert added(9, kubeflow(*TORCH), running, workers(1, owner="PyTorchJob")) == 1


@pytest.mark.parametrize(("most", "nodes"), [(3, 0), (4, 4)])
def test_an_mpi_job_s_workers_do_not_wait_for_its_launcher(most, nodes):
    job = kubeflow("MPIJob", "mpiReplicaSpecs", {"Launcher": 1, "Worker": 4})
    assert added(most, job, workers(4, owner="MPIJob")) == nodes


def lws(count, index="0", **fields):
    labels = {f"{LWS}name": "llm", f"{LWS}group-index": index}
    return workers(count, f"llm-{index}", owner="StatefulSet", labels=labels, annotations={f"{LWS}size": "4"}, **fields)


@pytest.mark.parametrize(
    ("waiting", "most", "nodes"),
    [
        ([lws(4), lws(4, "1")], 7, 4),
        ([lws(4), lws(4, "1")], 8, 8),
        (lws(1), 4, 1),
        (lws(1), 3, 0),
        (lws(1, gpus=0, cpu="30"), 1, 1),
    ],
)
def test_a_leader_gets_its_node_before_its_workers_are_made_if_they_would_get_theirs(waiting, most, nodes):
    assert added(most, waiting) == nodes


@pytest.mark.parametrize(("serving", "most", "nodes"), [("true", 3, 1), ("true", 2, 0), ("false", 3, 0)])
def test_so_does_the_first_pod_of_a_stateful_set_under_kueue(serving, most, nodes):
    notes = {"name": "llm", "total-count": "3", "serving": serving}
    assert added(most, workers(1, annotations={f"kueue.x-k8s.io/pod-group-{k}": v for k, v in notes.items()})) == nodes


@pytest.mark.parametrize(
    ("role", "made", "most", "nodes"), [("node", 4, 3, 0), ("node", 4, 4, 4), ("node", 1, 3, 0), ("init", 1, 1, 1)]
)
def test_a_job_set_counts_the_jobs_that_have_begun(role, made, most, nodes):
    jobs = [{"name": "init"}, {"name": "node", "replicas": 2, "template": {"spec": {"parallelism": 2}}}]
    job_set = obj("jobset.x-k8s.io/v1alpha2", "JobSet", "train", IN_DEFAULT, spec={"replicatedJobs": jobs})
    labels = {f"{JOBSET}jobset-name": "train", f"{JOBSET}replicatedjob-name": role}
    assert added(most, job_set, workers(made, owner="Job", labels=labels)) == nodes


def ray(hosts):
    groups = [{"groupName": "gpu", "numOfHosts": hosts}]
    return obj("ray.io/v1", "RayCluster", "ray", IN_DEFAULT, spec={"workerGroupSpecs": groups})


RAY = {"ray.io/cluster": "ray", "ray.io/group": "gpu"}


@pytest.mark.parametrize(("hosts", "nodes"), [(4, 4), (1, 7)])
def test_a_ray_worker_group_grows_by_whole_replicas(hosts, nodes):
    assert added(7, ray(hosts), workers(8, labels=RAY)) == nodes


def test_a_ray_replica_that_has_lost_a_host_gets_it_back():
    running = [[node(name, "g", 8), pod(name, on=name, gpus=8, labels=RAY)] for name in "abc"]
    assert added(7, ray(4), running, workers(5, labels=RAY)) == 1


def test_ray_replicas_that_are_named_need_no_ray_cluster():
    replicas = [workers(4, name, labels={**RAY, "ray.io/worker-group-replica-name": name}) for name in "ab"]
    assert added(7, replicas) == 4


@pytest.mark.parametrize(
    ("owner", "notes", "nodes"),
    [
        ("Job", {}, 4),
        ("Job", {"gang": "true"}, 0),
        ("Job", {"gang": "train"}, 0),
        ("Job", {"gang": "true", "gang-size": "4"}, 4),
        ("Job", {"gang": "true", "gang-size": "5"}, 0),
        ("PyTorchJob", {"gang": "false"}, 4),
    ],
)
def test_any_workload_may_opt_in_or_out(owner, notes, nodes):
    assert added(4, workers(6, owner=owner, annotations={f"gpuscale.dev/{k}": v for k, v in notes.items()})) == nodes
