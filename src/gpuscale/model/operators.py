"""Workloads whose pods an operator makes. Only what tells of their gangs, or that they wait, is read."""

from gpuscale.model.meta import Namespaced, Struct
from gpuscale.model.pods import PodTemplate
from gpuscale.model.workloads import WorkloadStatus


class OperatedWorkload(Namespaced, frozen=True):
    status: WorkloadStatus = WorkloadStatus()

    @property
    def suspended(self) -> bool:
        return False


class ReplicaSpec(Struct, frozen=True):
    replicas: int | None = None
    template: PodTemplate = PodTemplate()

    @property
    def count(self) -> int:
        return 1 if self.replicas is None else self.replicas


class ElasticPolicy(Struct, frozen=True):
    min_replicas: int | None = None


class SchedulingPolicy(Struct, frozen=True):
    min_available: int | None = None


class RunPolicy(Struct, frozen=True):
    scheduling_policy: SchedulingPolicy | None = None
    suspend: bool | None = None


class KubeflowSpec(Struct, frozen=True):
    pytorch_replica_specs: dict[str, ReplicaSpec] = {}
    tf_replica_specs: dict[str, ReplicaSpec] = {}
    xgb_replica_specs: dict[str, ReplicaSpec] = {}
    paddle_replica_specs: dict[str, ReplicaSpec] = {}
    jax_replica_specs: dict[str, ReplicaSpec] = {}
    mpi_replica_specs: dict[str, ReplicaSpec] = {}
    elastic_policy: ElasticPolicy | None = None
    run_policy: RunPolicy = RunPolicy()
    run_launcher_as_worker: bool | None = None


class KubeflowJob(OperatedWorkload, frozen=True):
    spec: KubeflowSpec = KubeflowSpec()

    @property
    def suspended(self) -> bool:
        return bool(self.spec.run_policy.suspend)

    @property
    def roles(self) -> dict[str, ReplicaSpec]:
        spec = self.spec
        roles = spec.pytorch_replica_specs | spec.tf_replica_specs | spec.xgb_replica_specs
        roles |= spec.paddle_replica_specs | spec.jax_replica_specs | spec.mpi_replica_specs
        return {role.lower(): each for role, each in roles.items()}

    @property
    def least_members(self) -> int:
        """An MPIJob's launcher may be made only once the workers run, so it is no member unless it is one of them."""
        spec = self.spec
        counts = {role: each.count for role, each in self.roles.items()}
        if not spec.run_launcher_as_worker:
            counts.pop("launcher", 0)
        total, policy = sum(counts.values()), spec.run_policy.scheduling_policy
        if spec.elastic_policy and spec.elastic_policy.min_replicas is not None:
            return min(total, total - counts.get("worker", 0) + spec.elastic_policy.min_replicas)
        return min(total, policy.min_available) if policy and policy.min_available is not None else total


class PyTorchJob(KubeflowJob, frozen=True):
    pass


class TFJob(KubeflowJob, frozen=True):
    pass


class XGBoostJob(KubeflowJob, frozen=True):
    pass


class PaddleJob(KubeflowJob, frozen=True):
    pass


class JAXJob(KubeflowJob, frozen=True):
    pass


class MPIJob(KubeflowJob, frozen=True):
    pass


KUBEFLOW_JOBS: dict[str, type[KubeflowJob]] = {
    each.__name__: each for each in (PyTorchJob, TFJob, XGBoostJob, PaddleJob, JAXJob, MPIJob)
}


class JobSize(Struct, frozen=True):
    parallelism: int = 1
    completions: int | None = None


class JobTemplate(Struct, frozen=True):
    spec: JobSize = JobSize()


class ReplicatedJob(Struct, frozen=True):
    name: str = ""
    replicas: int = 1
    template: JobTemplate = JobTemplate()

    @property
    def job_size(self) -> int:
        size = self.template.spec
        return min(size.parallelism, size.parallelism if size.completions is None else size.completions)


class JobSetSpec(Struct, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    suspend: bool | None = None


class JobSet(OperatedWorkload, frozen=True):
    spec: JobSetSpec = JobSetSpec()

    @property
    def suspended(self) -> bool:
        return bool(self.spec.suspend)


class WorkerGroup(Struct, frozen=True):
    group_name: str = ""
    num_of_hosts: int = 1


class RayClusterSpec(Struct, frozen=True):
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    suspend: bool | None = None


class RayCluster(OperatedWorkload, frozen=True):
    spec: RayClusterSpec = RayClusterSpec()

    @property
    def suspended(self) -> bool:
        return bool(self.spec.suspend)


class VolcanoTask(Struct, frozen=True):
    name: str = ""
    replicas: int = 0
    template: PodTemplate = PodTemplate()


class VolcanoJobSpec(Struct, frozen=True):
    tasks: tuple[VolcanoTask, ...] = ()


class VolcanoJob(OperatedWorkload, frozen=True):
    spec: VolcanoJobSpec = VolcanoJobSpec()
