"""The kinds that are known to make no pods of their own."""

RUNTIMES = (
    "TrainingRuntime",
    "ClusterTrainingRuntime",
    "ServingRuntime",
    "ClusterServingRuntime",
    "LLMInferenceServiceConfig",
)
"""They hold pod templates for other kinds to use."""
# What looks like a pod in these is a pattern, a patch or a schema.
PATTERN_GROUPS = ("kyverno.io", "gatekeeper.sh", "config.k8s.io", "apiextensions.k8s.io", "troubleshoot.sh")
_BUILT_IN = ("", "autoscaling", "policy", "extensions")
_WORKLOADS = ("Pod", "Job", "Deployment", "Set", "ReplicationController")
_GROUPS = (
    "admissionregistration.k8s.io",
    "apiregistration.k8s.io",
    "apiserver.k8s.io",
    "authorization.k8s.io",
    "autoscaling.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
    "gpuscale.dev",
    "kueue.x-k8s.io",
    "networking.x-k8s.io",
    "secrets-store.csi.x-k8s.io",
    "cert-manager.io",
    "external-secrets.io",
    "networking.istio.io",
    "security.istio.io",
    "cilium.io",
    "traefik.io",
    "route.openshift.io",
    "karpenter.sh",
    "karpenter.k8s.aws",
)
_KINDS = (
    *RUNTIMES,
    "ClusterStorageContainer",
    "ControllerRevision",
    "InferenceCluster",
    "PodMonitor",
    "PodMonitoring",
    "PrometheusRule",
    "ScaledObject",
    "SealedSecret",
    "ServiceMonitor",
    "TriggerAuthentication",
)


def is_podless(api_version: str, kind: str) -> bool:
    group = api_version.rpartition("/")[0]
    if group in _BUILT_IN:
        return not kind.endswith(_WORKLOADS)
    return kind in _KINDS or group.endswith((*_GROUPS, *PATTERN_GROUPS))
