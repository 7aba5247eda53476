"""RayClusters, and the kinds that hold one."""

from gpuscale.model.pod_sets.expansion import SUSPENDED, Expansion, Membership, PodSet, gang_name
from gpuscale.model.pod_sets.parts import Part

_CLUSTER_FIELDS = {"RayJob": "rayClusterSpec", "RayCronJob": "rayClusterSpec", "RayService": "rayClusterConfig"}


def ray_workload(manifest: Part) -> Expansion:
    kind, outer = manifest.text("kind"), manifest.part("spec")
    spec = outer.part("jobTemplate") if kind == "RayCronJob" else outer
    cluster = spec.part(_CLUSTER_FIELDS[kind]) if kind in _CLUSTER_FIELDS else spec
    expansion = Expansion(notes=[SUSPENDED] * any(each.flag("suspend") for each in (outer, spec, cluster)))
    if spec.part("clusterSelector"):
        expansion.notes.append("it runs on a RayCluster that exists, which is not counted again")
    else:
        expansion.open_ended = cluster.flag("enableInTreeAutoscaling")
        expansion.pod_sets.append(PodSet("head", cluster.part("headGroupSpec", "template"), 1))
        for place, group in enumerate(cluster.parts("workerGroupSpecs")):
            name, hosts = group.text("groupName") or str(place), group.count("numOfHosts", 1)
            membership = Membership(gang_name(manifest, name), per_group=True) if hosts > 1 else None
            expansion.pod_sets.append(PodSet(name, group.part("template"), hosts, _replicas(group), membership))
    if submitter := spec.part("submitterPodTemplate"):
        expansion.pod_sets.append(PodSet("submitter", submitter, 1))
    return expansion


def _replicas(group: Part) -> int:
    least, wanted = group.count("minReplicas", 0), group.count("replicas", 0)
    return 0 if group.flag("suspend") else max(least, min(wanted, group.count("maxReplicas", wanted)))
