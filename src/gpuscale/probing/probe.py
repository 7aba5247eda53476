"""Creates the probe's pods, waits for them, and always takes them away again."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.diagnosis.explainer import Explainer
from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.kube.discovery import Discovery
from gpuscale.model.codec import Json, convert
from gpuscale.model.dra import ResourceClaimTemplate
from gpuscale.model.duration import show_duration
from gpuscale.model.errors import ClusterError
from gpuscale.model.kinds import KIND_OF
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.planner import Planner
from gpuscale.preflight.results import Result
from gpuscale.probing import verdicts
from gpuscale.probing.attempts import Attempt, AttemptPlanner, Wishes
from gpuscale.probing.probe_pods import RUN_LABEL

_PAUSE = 0.5
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Probe:
    def __init__(
        self, client: Client, read: Callable[[], Snapshot], wishes: Wishes, tell: Callable[[str], None]
    ) -> None:
        self._client = client
        self._read = read
        self._wishes = wishes
        self._tell = tell
        self._pods = path_of("v1", "pods", namespace=wishes.namespace)
        self._created: list[str] = []

    def run(self) -> list[Result]:
        kind = KIND_OF[ResourceClaimTemplate]
        served = Discovery(self._client).api_version(kind.group, kind.plural, kind.versions)
        snapshot = self._read()
        planner = AttemptPlanner(snapshot, self._wishes, served or kind.api_version, time.time())
        attempts = list(planner.attempts())
        results = _forgone(attempts, snapshot, planner)
        with _on_signals(signal.default_int_handler):
            try:
                for attempt in attempts:
                    if not attempt.hopeless and (refusal := self._start(attempt)):
                        results[attempt.name] = refusal
                if started := [attempt for attempt in attempts if attempt.name not in results]:
                    results |= self._judge(started, self._wait(started, planner.run_id))
            finally:
                with _on_signals(signal.SIG_IGN):
                    self._clean_up()
        return [results[attempt.name] for attempt in attempts]

    def _start(self, attempt: Attempt) -> Result | None:
        """A refusal of the pod is an answer. Having no right to create pods is not."""
        try:
            if template := attempt.template:
                plural = KIND_OF[ResourceClaimTemplate].plural
                self._create(path_of(template["apiVersion"], plural, namespace=self._wishes.namespace), template)
            self._create(self._pods, attempt.manifest)
        except ApiError as error:
            if error.status not in (400, 403, 404, 422) or "cannot create resource" in str(error):
                raise
            cause = "quota-exceeded" if "exceeded quota" in str(error) else ""
            return Result("fail", attempt.title, f"the API server refused the pod: {error}", cause=cause)
        return None

    def _create(self, collection: str, manifest: Json) -> None:
        # Noted first, since a request that is interrupted or unanswered may still have been done.
        self._created.append(f"{collection}/{manifest['metadata']['name']}")
        try:
            self._client.create(collection, manifest, fieldValidation="Strict")
        except ApiError as error:
            if 400 <= error.status < 500:
                self._created.pop()
            raise

    def _wait(self, attempts: Sequence[Attempt], run_id: str) -> dict[str, Pod]:
        wishes = self._wishes
        selector, deadline = f"{RUN_LABEL}={run_id}", time.monotonic() + wishes.seconds
        self._tell(f"waiting up to {show_duration(wishes.seconds)} for pods with {selector} in {wishes.namespace}")
        while True:
            listed = (convert(each, Pod) for each in self._client.items(self._pods, labelSelector=selector))
            pods = {pod.name: pod for pod in listed}
            settled = all(a.name not in pods or verdicts.is_settled(pods[a.name], a) for a in attempts)
            if settled or time.monotonic() >= deadline:
                return pods
            time.sleep(_PAUSE)

    def _judge(self, attempts: Sequence[Attempt], pods: dict[str, Pod]) -> dict[str, Result]:
        snapshot, now = self._read(), time.time()
        for each in pods.values():
            snapshot.put(each)  # as last seen, so that the stage and the diagnosis agree
        nodes, results = Planner(snapshot).cluster_state(ControllerMemory(), now).nodes, {}
        explainer = None
        for attempt in attempts:
            if (pod := pods.get(attempt.name)) is None:
                results[attempt.name] = Result("fail", attempt.title, "something deleted the pod before it had run")
                continue
            node, ending = nodes.get(pod.spec.node_name or attempt.target), verdicts.ending_of(pod)
            if verdicts.has_passed(pod, attempt) or (ending and ending.reason in ("", "Error", "OOMKilled")):
                results[attempt.name] = verdicts.judge_run(pod, attempt, node)
            else:
                explainer = explainer or Explainer(snapshot, now)
                late = "" if verdicts.is_settled(pod, attempt) else f" in {show_duration(self._wishes.seconds)}"
                about = verdicts.about_node(node, pod.spec.runtime_class_name)
                results[attempt.name] = _stalled(attempt, pod, verdicts.progress_of(pod) + late, explainer, about)
        return results

    def _clean_up(self) -> None:
        """A claim that was made from a template goes with its pod."""
        failures = []
        for path in reversed(self._created):
            try:
                self._client.delete(path, gracePeriodSeconds=0 if self._wishes.pod_spec is None else 5)
            except ApiError as error:
                failures.append(error)
        if failures:
            command = f"kubectl delete pods,resourceclaimtemplates -n {self._wishes.namespace} -l {RUN_LABEL}"
            raise ClusterError(f"the probe could not clean up ({failures[0]}); run `{command}`")


def _forgone(attempts: Sequence[Attempt], snapshot: Snapshot, planner: AttemptPlanner) -> dict[str, Result]:
    """A pod left pending could make another autoscaler buy a node, so these are explained without being created."""
    results = {}
    hopeless = [(attempt, attempt.hopeless) for attempt in attempts if attempt.hopeless]
    for _, pod in hopeless:
        snapshot.put(pod)
    explainer = Explainer(snapshot, time.time()) if hopeless else None
    for attempt, pod in hopeless:
        assert explainer
        about = verdicts.about_node(planner.state.nodes.get(attempt.target), pod.spec.runtime_class_name)
        result = _stalled(attempt, pod, "no pod was created, since it would get no node", explainer, about)
        if attempt.target and result.cause in ("gpus-exhausted", "cordoned"):
            result = result._replace(verdict="warn")  # a busy node is not a broken one
        elif not attempt.target and result.cause in ("group-at-zero", "gpus-exhausted", "node-starting"):
            result = result._replace(notes=("--allow-scale-up lets the probe wait for a new node",))
        results[attempt.name] = result
    return results


def _stalled(attempt: Attempt, pod: Pod, stage: str, explainer: Explainer, about: Sequence[str]) -> Result:
    answer = explainer.explain_pod(pod)
    evidence = (*answer.evidence, *about, *([f"Fix: {answer.fix}"] if answer.fix else []))
    return Result("fail", attempt.title, f"{stage}. {answer.summary}", cause=answer.cause, evidence=evidence)


@contextlib.contextmanager
def _on_signals(handler: "signal._HANDLER") -> Iterator[None]:
    """Only the main thread may set handlers, and only it gets signals."""
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in _SIGNALS if main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)
