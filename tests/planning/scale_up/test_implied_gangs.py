"""Workloads that are gangs without saying so."""

import pytest

from tests.builders import JUST_NOW, group, node, obj, plan_of, pod, pod_spec, pods, policy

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


def test_the_finished_pods_of_an_earlier_job_are_no_members_of_a_gang_of_the_same_name():
    notes = {"gpuscale.dev/gang": "train", "gpuscale.dev/gang-size": "4"}
    done = workers(4, "old", on="gone", owner="Job", annotations=notes, status={"phase": "Succeeded"})
    again = workers(4, owner="Job", annotations=notes)
    assert added(3, done, again) == 3
    for each in done:
        each["metadata"]["ownerReferences"][0]["uid"] = "earlier"
    assert added(3, done, again) == 0


@pytest.mark.parametrize(("launcher", "most", "nodes"), [(1, 4, 0), (1, 5, 5), (0, 4, 0), (0, 5, 4)])
def test_an_mpi_launcher_that_is_a_worker_too_is_a_member(launcher, most, nodes):
    job = kubeflow("MPIJob", "mpiReplicaSpecs", {"Launcher": 1, "Worker": 4}, runLauncherAsWorker=True)
    labels = {"training.kubeflow.org/job-name": "app", "training.kubeflow.org/job-role": "launcher"}
    assert added(most, job, workers(launcher, "l", owner="Job", labels=labels), workers(4, owner="MPIJob")) == nodes


@pytest.mark.parametrize(("most", "nodes"), [(7, 1), (8, 2)])
def test_two_leaders_do_not_count_on_the_same_room_for_their_workers(most, nodes):
    assert added(most, lws(1), lws(1, "1")) == nodes


def test_a_group_whose_leader_runs_is_completed_before_another_is_begun():
    leader = lws(1, "1", on="n")[0]
    leader["metadata"]["name"] = "leader"
    (up,) = plan_of(group("g", gpus={"count": 8}, maxSize=5), node("n", "g", 8), leader, lws(1), lws(3, "1")).scale_up
    assert [each.pods for each in up.nodes] == [[f"default/llm-1-{i}"] for i in range(3)]


@pytest.mark.parametrize(
    ("most", "starting", "nodes", "causes"),
    [
        (6, 0, 4, {"limit-reached"}),
        (6, 4, 2, {"node-starting"}),
        (5, 0, 0, {"gang-does-not-fit"}),
    ],
)
def test_a_gang_that_is_larger_than_a_step_is_bought_over_several_if_it_can_be_completed(most, starting, nodes, causes):
    coming = [node(f"n{i}", "g", created=JUST_NOW) for i in range(starting)]
    pool = group("g", gpus={"count": 8}, maxSize=most)
    made = plan_of(pool, policy(maxNodesPerStep=4), coming, workers(6, owner="PyTorchJob"))
    assert (sum(up.add for up in made.scale_up), {each.cause for each in made.waiting}) == (nodes, causes)


def test_one_whose_unit_is_larger_than_a_step_cannot_be():
    pool = group("g", gpus={"count": 8}, unit={"size": 4})
    master = pod("m", owner="PyTorchJob", nodeSelector={"gpuscale.dev/group": "cpu"})
    made = plan_of(pool, group("cpu"), policy(maxNodesPerStep=2), master, workers(4, owner="PyTorchJob"))
    assert made.scale_up == []
    assert {(each.cause, "maxNodesPerStep" in each.summary) for each in made.waiting} == {("gang-does-not-fit", True)}


@pytest.mark.parametrize(("gpus", "nodes"), [(8, 0), (9, 1)])
def test_no_headroom_is_bought_that_part_of_a_refused_gang_would_take(gpus, nodes):
    room = policy(headroom=[{"name": "spare", "podSpec": pod_spec(gpus=1)}])
    assert added(4, room, workers(6, owner="PyTorchJob", gpus=gpus)) == nodes


def test_other_pods_do_not_take_the_room_that_a_leader_s_workers_will_need():
    assert added(5, lws(1), workers(3, "other")) == 2


@pytest.mark.parametrize(("priority", "taker_gpus", "nodes"), [(0, 8, 0), (1, 8, 1), (0, 9, 1)])
def test_a_group_is_stopped_only_for_the_pods_whose_node_the_gang_would_take(priority, taker_gpus, nodes):
    pool = group("g", gpus={"count": 8}, maxSize=4)
    pool["status"] = {"retries": [{"reason": "taken-by-gang", "names": ["default/app"]}]}
    made = plan_of(pool, workers(6, owner="PyTorchJob", gpus=taker_gpus), pod("other", gpus=8, priority=priority))
    assert sum(up.add for up in made.scale_up) == nodes
