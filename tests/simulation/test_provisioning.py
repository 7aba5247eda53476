from tests.builders import pod_spec, provisioning_request
from tests.simulation.scenes import EIGHT, bought, job, minutes, pool, run, timed

CONSUMES = {"autoscaling.x-k8s.io/consume-provisioning-request": "train"}


def training(arrival, **fields):
    template, request = provisioning_request("train", 2, pod_spec(gpus=8), **fields)
    request["metadata"]["annotations"] = timed(arrival)
    return template, request, [job(f"train-{i}", arrival, "1h", annotations=CONSUMES, gpus=8) for i in range(2)]


def test_a_request_buys_when_it_arrives_and_its_pods_buy_no_more():
    result = run(pool("h100", gpus=EIGHT), *training("30m"))
    assert (minutes(result, "scale-up"), bought(result), result.outcome.never_served) == ([30], {"h100": 2}, [])


def test_its_pods_wait_for_the_last_node():
    result = run(pool("h100", gpus=EIGHT, maxSize=1), *training("0"), until="3h")
    assert (bought(result), len(result.outcome.never_served)) == ({}, 2)
