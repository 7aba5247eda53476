"""Manifests with the causes that lint gives them. The live test holds the same ones against a real API server."""

from tests.builders import GPU, TOLERATE_GPU, claim, claim_template, deployment, device_class, obj, request

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def spec_with(resources=None, container=None, **spec):
    main = {"name": "main", "image": "example.com/app:1", "resources": resources or {}, **(container or {})}
    return {"containers": [main], **spec}


def pod_with(*arguments, **fields):
    return obj("v1", "Pod", "x", spec=spec_with(*arguments, **fields))


def asking(requests=None, limits=None):
    return pod_with({"requests": requests or {}, "limits": limits or {}})


def tolerating(**toleration):
    return pod_with(tolerations=[toleration])


def selecting(**requirement):
    return pod_with(affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}}})


def where(expression):
    return claim_template("t", request(where=expression))


HALF = {"limits": {GPU: "500m"}}
_JOB = {"template": {"spec": spec_with(HALF, restartPolicy="Never")}}
_MEMORY = "device.capacity['gpu.nvidia.com'].memory"
_FALLBACK = {"name": "any", "deviceClassName": "gpu.nvidia.com", "selectors": [{"cel": {"expression": "1 +"}}]}

SAMPLES = {
    "limits alone": (asking(limits={GPU: 1}), []),
    "equal, spelt differently": (asking({GPU: "2000m"}, {GPU: 2}), []),
    "cpu may be a fraction below its limit": (asking({"cpu": 0.5}, {"cpu": "1"}), []),
    "cpu needs no limit": (asking({"cpu": "1", "memory": "1Gi"}), []),
    "a full deployment": (deployment("d", gpus=1, tolerations=TOLERATE_GPU, claim="one", hostIPC=True), []),
    "tolerates everything": (tolerating(operator="Exists"), []),
    "node affinity": (selecting(key="a", operator="Gt", values=["3"]), []),
    "a sound selector": (where(f"{_MEMORY}.compareTo(quantity('40Gi')) >= 0"), []),
    "a sound class": (device_class("gpu.nvidia.com"), []),
    "a plural": (asking(limits={"nvidia.com/gpus": 1}), ["wrong-resource-name"]),
    "request below limit": (asking({GPU: 1}, {GPU: 2}), ["requests-differ-from-limits"]),
    "another vendor": (asking({"amd.com/gpu": 2}, {"amd.com/gpu": 1}), ["requests-differ-from-limits"]),
    "cpu above its limit": (asking({"cpu": 2}, {"cpu": 1}), ["requests-differ-from-limits"]),
    "half a GPU": (asking({GPU: 0.5}, {GPU: 0.5}), ["fractional-gpu"]),
    "half a partition": (asking(limits={"nvidia.com/mig-1g.5gb": "1500m"}), ["fractional-gpu"]),
    "in an init container": (
        pod_with(initContainers=[{"name": "i", "image": "i", "resources": HALF}]),
        ["fractional-gpu"],
    ),
    "in a Job": (obj("batch/v1", "Job", "j", spec=_JOB), ["fractional-gpu"]),
    "in a CronJob": (
        obj("batch/v1", "CronJob", "c", spec={"schedule": "@daily", "jobTemplate": {"spec": _JOB}}),
        ["fractional-gpu"],
    ),
    "no limit": (asking({GPU: 1}), ["gpu-request-without-limit"]),
    "no limit for none": (asking({GPU: 0}), ["gpu-request-without-limit"]),
    "important for key": (tolerating(important=GPU, operator="Exists"), ["unknown-field"]),
    "important, with a value": (tolerating(important=GPU, value="present"), ["unknown-field"]),
    "nodeselector": (pod_with(nodeselector={"a": "b"}), ["unknown-field"]),
    "limit": (pod_with({"limit": {GPU: 1}}), ["unknown-field"]),
    "tolerations in a container": (pod_with(container={"tolerations": TOLERATE_GPU}), ["unknown-field"]),
    "value for values": (selecting(key="a", operator="In", value=["b"]), ["unknown-field"]),
    "a beta request in v1": (claim("c", {"name": "gpu", "deviceClassName": "gpu.nvidia.com"}), ["unknown-field"]),
    "an unquoted true": (pod_with(nodeSelector={"nvidia.com/gpu.present": True}), ["invalid-value"]),
    "gigabytes": (asking({"memory": "16GB"}), ["invalid-value"]),
    "negative": (asking(limits={GPU: -1}), ["invalid-value"]),
    "no domain": (asking(limits={"gpu": 1}), ["invalid-value"]),
    "no dash": (pod_with(tolerations=TOLERATE_GPU[0]), ["invalid-value"]),
    "Exists with a value": (tolerating(key=GPU, operator="Exists", value="x"), ["invalid-value"]),
    "Equals": (tolerating(key=GPU, operator="Equals"), ["invalid-value"]),
    "noschedule": (tolerating(key=GPU, effect="noschedule"), ["invalid-value"]),
    "seconds without NoExecute": (tolerating(key=GPU, tolerationSeconds=5), ["invalid-value"]),
    "In nothing": (selecting(key="a", operator="In"), ["invalid-value"]),
    "an undeclared claim": (pod_with({"claims": [{"name": "gpu"}]}), ["invalid-value"]),
    "a claim from nowhere": (pod_with(resourceClaims=[{"name": "gpu"}]), ["invalid-value"]),
    "All with a count": (claim("c", request(allocationMode="All", count=2)), ["invalid-value"]),
    "broken CEL": (where("device.driver =="), ["selector-error"]),
    "a quantity under >": (where(f"{_MEMORY} > quantity('40Gi')"), ["selector-error"]),
    "not a boolean": (device_class("c", "device.driver"), ["selector-error"]),
    "in a fallback": (claim("c", {"name": "gpu", "firstAvailable": [_FALLBACK]}), ["selector-error"]),
}
