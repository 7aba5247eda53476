"""Times one load. Each measurement has a process of its own, so that no cache or heap carries over."""

import gc
import itertools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NoReturn, cast

import msgspec
from msgspec.structs import replace

from gpuscale.benchmark.history import month, node_count, pod_count
from gpuscale.benchmark.loads import LOADS
from gpuscale.benchmark.objects import Maker
from gpuscale.benchmark.uneven_loads import UNEVEN_LOADS
from gpuscale.control.actions import Actions
from gpuscale.control.autoscaler import Autoscaler
from gpuscale.control.live.gc_tuning import tune_garbage_collector
from gpuscale.model.codec import to_json
from gpuscale.model.errors import InputError
from gpuscale.model.meta import Entry
from gpuscale.model.nodes import Node
from gpuscale.model.pods import Pod
from gpuscale.model.snapshot import Snapshot
from gpuscale.planning.planner import plan
from gpuscale.sources.dumps import read_dumps

_NOW, _NOW_SECONDS = "2026-01-01T01:00:00Z", 1767229200.0
_CHANGES = 10


class Measurement(Entry):
    load: str
    nodes: int
    pods: int
    added: int
    removed: int
    process_seconds: float
    """`gpuscale plan`, from start to exit."""
    decision_seconds: float
    """The first plan, from objects in memory."""
    warm_loop_seconds: float
    """A step of `run --dry-run` after ten pods have changed, a pending one has come and one gone. Median of three."""
    peak_megabytes: int | None
    why_seconds: float | None
    """`gpuscale why -A`, from start to exit. Its answer names each node for each pod, so larger loads go without."""


class CostMeasurement(Entry):
    nodes: int
    pods: int
    process_seconds: float
    """`gpuscale cost --by label:team`, from start to exit."""
    cpu_seconds: float
    peak_megabytes: int | None


def measure_cost(scale: float) -> CostMeasurement:
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "history.jsonl")
        with open(path, "wb") as file:
            file.writelines(msgspec.json.encode(line) + b"\n" for line in month(scale))
        before = os.times()
        seconds, megabytes = _whole_process("cost", "--history", path, "--by", "label:team")
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return CostMeasurement(node_count(scale), pod_count(scale), round(seconds, 3), round(cpu, 3), megabytes)


def measure(load: str, scale: float, varied: bool) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "cluster.json")
        with open(path, "wb") as file:
            file.write(b'{"apiVersion":"v1","kind":"List","items":[')
            for i, obj in enumerate((LOADS | UNEVEN_LOADS)[load](Maker(scale, varied))):
                file.write(b"," * (i > 0) + to_json(obj))
            file.write(b"]}")
        seconds, megabytes = _whole_process("plan", "--from", path, "--now", _NOW)
        why = round(_whole_process("why", "-A", "--from", path, "--now", _NOW)[0], 3) if scale <= 1 else None
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            counts, decision, warm = worker.submit(_in_memory, path).result()
    return Measurement(load, *counts, round(seconds, 3), round(decision, 3), round(warm, 3), megabytes, why)


def _whole_process(name: str, *flags: str) -> tuple[float, int | None]:
    command = [sys.executable, "-m", "gpuscale", name, *flags, "-o", "json"]
    start, megabytes = time.perf_counter(), None
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        complaint = process.stderr.read() if process.stderr else b""
        if hasattr(os, "wait4"):
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            megabytes = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    if process.returncode:
        raise InputError(f"the load is too large: {name} ended with {process.returncode} {complaint.decode()[-200:]}")
    return time.perf_counter() - start, megabytes


def _no_provider(*_: object) -> NoReturn:
    raise AssertionError("the generated groups name no provider")


def _in_memory(path: str) -> tuple[tuple[int, int, int, int], float, float]:
    gc.disable()
    snapshot = read_dumps([path], lambda _: None)
    start = time.perf_counter()
    made = plan(snapshot, _NOW_SECONDS)
    decision = time.perf_counter() - start
    counts = len(snapshot.all(Node)), len(snapshot.all(Pod)), sum(up.add for up in made.scale_up), len(made.scale_down)
    return counts, decision, _warm_loop(snapshot)


def _warm_loop(snapshot: Snapshot) -> float:
    autoscaler = Autoscaler(snapshot, cast(Actions, None), _no_provider, lambda _: None, dry_run=True)
    for seconds in (0, 20):  # the first step only opens the batching window
        autoscaler.step(_NOW_SECONDS + seconds)
    tune_garbage_collector()
    times = []
    pods = snapshot.all(Pod)
    for turn in range(3):
        now, pending = _NOW_SECONDS + 30 * (turn + 2), list(snapshot.pending_pods())
        if pending:
            model = pending[len(pending) * turn // 3]
            snapshot.put(replace(model, metadata=replace(model.metadata, name=f"another-{turn}")))
            autoscaler.step(now - 15)
            snapshot.remove(Pod, pending[len(pending) * (2 * turn + 1) // 6].key)
        for pod in list(itertools.islice(pods.values(), turn, None, max(1, len(pods) // _CHANGES))):
            snapshot.put(replace(pod, metadata=replace(pod.metadata, annotations={"turn": str(turn)})))
        start = time.perf_counter()
        autoscaler.step(now)
        times.append(time.perf_counter() - start)
    return sorted(times)[1]
