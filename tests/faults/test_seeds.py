import os
import subprocess
import sys

import pytest

from tests.faults.oracle import Oracle
from tests.faults.scenario import run_seed

_EACH = 25


@pytest.mark.parametrize("first", range(0, 300, _EACH))
def test_seeds(first):
    for seed in range(first, first + _EACH):
        world = run_seed(seed)
        assert not world.oracle.violation, f"scripts/faults --replay {seed}\n{world.report()}"


def test_a_seed_replays_the_same_in_any_process():
    def replay(hash_seed):
        script = "from tests.faults.scenario import run_seed as r; print([r(seed).story for seed in range(12)])"
        environment = {**os.environ, "PYTHONHASHSEED": hash_seed}
        return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stdout

    first = replay("1")
    assert b"FAULT" in first
    assert replay("2") == first


def test_a_failing_seed_tells_a_short_story(monkeypatch):
    monkeypatch.setattr(Oracle, "unrest", lambda _: "nothing is ever right")
    story = run_seed(3).report().splitlines()
    assert story[-1].endswith("BROKEN: long after the last fault, nothing is ever right")
    assert any("FAULT" in line for line in story)
    assert len(story) < 100
