"""Kinds whose pods are put together from pieces, and the annotations of gangs."""

import pytest

from tests.builders import GPU, deployment, flat, group, pod
from tests.workloads import (
    containers,
    custom,
    gpu_limit,
    inference_service,
    replicated,
    serving_runtime,
    template,
    train_job,
    training_runtime,
)

ASKS, HALF = {"requests": {GPU: 2}}, gpu_limit(0.5)
PER_NODE = "spec.trainer.resourcesPerNode"
NO_LIMIT, DIFFER = "gpu-request-without-limit", "requests-differ-from-limits"
GANG, SIZE = "gpuscale.dev/gang", "gpuscale.dev/gang-size"
ODD_TOLERATION = {"targetJobs": [{"name": "node"}], "spec": {"tolerations": [{"key": "a", "effect": "Never"}]}}
L4 = group("l4", gpus={"model": "L4"}, template={"taints": [{"key": GPU, "effect": "NoSchedule"}]})
ON_TEMPLATE = f"spec.template.metadata.annotations[{SIZE}]"
CASES = {
    "a sound TrainJob": ([train_job(gpu_limit(1), 2), training_runtime()], []),
    "no limit": (train_job(ASKS), [(NO_LIMIT, f"{PER_NODE}.requests[{GPU}]")]),
    "the runtime has the limit": ([train_job(ASKS), training_runtime(gpu_limit(2))], []),
    "the runtime has another request": (
        [train_job(gpu_limit(8)), training_runtime(ASKS | gpu_limit(2))],
        [(DIFFER, f"{PER_NODE}.limits[{GPU}]")],
    ),
    "the runtime's own fault, once": (
        [train_job(), training_runtime(HALF)],
        [
            (
                "fractional-gpu",
                f"spec.template.spec.replicatedJobs[0].template.spec.template.spec.containers[0].resources.limits[{GPU}]",
            )
        ],
    ),
    "a misspelt side": (train_job({"limit": {GPU: 1}}), [("unknown-field", f"{PER_NODE}.limit")]),
    "an override": (
        train_job(podTemplateOverrides=[ODD_TOLERATION]),
        [("invalid-value", "spec.podTemplateOverrides[0].spec.tolerations[0].effect")],
    ),
    "a bad count": (train_job(nodes="2"), [("invalid-value", "spec.trainer.numNodes")]),
    "too large": ([train_job(gpu_limit(8), 2), L4], [("nowhere-to-run", "spec")]),
    "a sound model": (inference_service(gpu_limit(1), minReplicas=2), []),
    "a model": (inference_service(ASKS), [(NO_LIMIT, f"spec.predictor.model.resources.requests[{GPU}]")]),
    "KServe sets the limits of several nodes": (inference_service(ASKS, workerSpec={"pipelineParallelSize": 4}), []),
    "a transformer": (
        custom("InferenceService", predictor={"sklearn": {}}, transformer=containers("t", HALF)),
        [("fractional-gpu", f"spec.transformer.containers[0].resources.limits[{GPU}]")],
    ),
    "a serving runtime": (serving_runtime(HALF), [("fractional-gpu", f"spec.containers[0].resources.limits[{GPU}]")]),
    "an LLM's workers": (
        custom("LLMInferenceService", prefill={"worker": containers("main", ASKS)}),
        [(NO_LIMIT, f"spec.prefill.worker.containers[0].resources.requests[{GPU}]")],
    ),
    "a gang": ([deployment("d", 3, {GANG: "true", SIZE: "3"}), pod("p", annotations={GANG: "a", SIZE: "2"})], []),
    "on the Job": (
        custom("Job", meta={"annotations": {GANG: "true"}}, template=template()),
        [("misplaced-gang-annotation", f"metadata.annotations[{GANG}]")],
    ),
    "on a JobSet's job": (
        custom("JobSet", replicatedJobs=[replicated("a", meta={"annotations": {GANG: "x"}})]),
        [("misplaced-gang-annotation", f"spec.replicatedJobs[0].template.metadata.annotations[{GANG}]")],
    ),
    "as a label": (pod("p", labels={GANG: "a"}), [("misplaced-gang-annotation", f"metadata.labels[{GANG}]")]),
    "KServe hands it on": (inference_service(meta={"annotations": {GANG: "a"}}), []),
    "no number": (deployment("d", 3, {GANG: "true", SIZE: "all"}), [("bad-gang-size", ON_TEMPLATE)]),
    "zero": (deployment("d", 3, {GANG: "true", SIZE: "0"}), [("bad-gang-size", ON_TEMPLATE)]),
    "more than it has": (deployment("d", 3, {GANG: "true", SIZE: "4"}), [("bad-gang-size", ON_TEMPLATE)]),
    "a gang that others join": (deployment("d", 3, {GANG: "shared", SIZE: "4"}), []),
}


@pytest.mark.parametrize("case", CASES)
def test_cause_and_field(gpuscale, case):
    objects, wanted = CASES[case]
    findings = gpuscale("lint", flat([objects]), "-o", "json").json["findings"]
    assert [(each["cause"], each["field"]) for each in findings] == wanted
