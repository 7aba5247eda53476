"""Kubeflow Trainer's TrainJob: a runtime's JobSet, with the job's settings laid over it."""

from collections.abc import Iterator

from gpuscale.model.pod_sets.batch import job_set
from gpuscale.model.pod_sets.expansion import Expansion, Referents, name_of, named
from gpuscale.model.pod_sets.parts import Part, part_of

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"
_PLAIN_JOB = {
    "name": _NODE,
    "template": {
        "metadata": {"labels": {_STEP: "trainer"}},
        "spec": {"template": {"spec": {"containers": [{"name": _NODE}]}}},
    },
}
_PLAIN_RUNTIME = part_of({"spec": {"template": {"spec": {"replicatedJobs": [_PLAIN_JOB]}}}}, "its runtime: ")


def train_job(manifest: Part, referents: Referents) -> Expansion:
    spec, notes = manifest.part("spec"), []
    kind = spec.part("runtimeRef").text("kind") or "ClusterTrainingRuntime"
    name = spec.part("runtimeRef").text("name")
    given = named(referents(kind), name)
    if given is None:
        notes.append(f"{f'{kind} {name}'.strip()} is not among the files, so only what the TrainJob states is counted")
    runtime = (given or _PLAIN_RUNTIME).part("spec")
    jobs = runtime.part("template", "spec").parts("replicatedJobs")
    trainers = [job for job in jobs if job.part("template", "metadata", "labels").text(_STEP) == "trainer"]
    if not trainers and (trainers := [job for job in jobs if job.text("name") == _NODE] or jobs[-1:]):
        notes.append(f"Trainer ignores spec.trainer until a job of {kind} {name} has the label {_STEP}: trainer")
    made = [_as_made(job, job in trainers, spec, runtime.part("mlPolicy")) for job in jobs]
    meta = runtime.part("template", "metadata").merged(spec.only("annotations"))
    for patch in spec.parts("runtimePatches"):
        meta = meta.merged(patch.part("trainingRuntimeSpec", "template", "metadata"))
    meta = meta.merged(Part(name=name_of(manifest)))
    expansion = job_set(
        Part(kind="TrainJob", metadata=meta, spec=spec.only("suspend").merged(Part(replicatedJobs=made)))
    )
    return Expansion(expansion.pod_sets, notes + expansion.notes, open_ended=given is None)


def _as_made(job: Part, is_trainer: bool, spec: Part, policy: Part) -> Part:
    name, trainer, template = job.text("name"), spec.part("trainer"), job.part("template")
    for patch in _patches(spec, name):
        template = template.merged(patch)
    count = template.part("spec").count("parallelism", 1)
    if is_trainer:
        count = policy.count("numNodes", 1 if policy else count)
    # Under MPI the trainer is the launcher, and the job called node is the one that grows.
    is_mpi, launcher_works = policy.get("mpi") is not None, policy.part("mpi").flag("runLauncherAsNode")
    if (name == _NODE if is_mpi else is_trainer) and trainer.get("numNodes") is not None:
        nodes = trainer.count("numNodes", 1)
        count = max(nodes - 1, 1) if launcher_works else nodes
    settings = Part(parallelism=count, completions=count)
    names = [each.text("name") for each in template.part("spec", "template", "spec").parts("containers")]
    if names and (is_trainer or (launcher_works and name == _NODE)):
        container = Part(name=_NODE if _NODE in names else names[0], resources=trainer.part("resourcesPerNode"))
        settings["template"] = Part(spec=Part(containers=[container]))
    return job.without("template").merged(Part(template=template.merged(Part(spec=settings))))


def _patches(spec: Part, job: str) -> Iterator[Part]:
    """Each as a patch to the Job's template. The field has had three names."""

    def aimed(field: str) -> Iterator[Part]:
        for each in spec.parts(field):
            if any(target.text("name") == job for target in each.parts("targetJobs")):
                yield each.without("targetJobs", "manager")

    yield from (Part(spec=Part(template=Part(spec=each))) for each in aimed("podSpecOverrides"))
    yield from (Part(spec=Part(template=each)) for each in aimed("podTemplateOverrides"))
    for patch in spec.parts("runtimePatches"):
        jobs = patch.part("trainingRuntimeSpec", "template", "spec").parts("replicatedJobs")
        yield from (each.part("template") for each in jobs if each.text("name") == job)
