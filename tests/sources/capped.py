"""Runs gpuscale in a process that the kernel stops if it takes too much."""

import subprocess
import sys

import pytest

from tests.conftest import Result

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these resource limits")
_PROGRAM = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (600 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
resource.setrlimit(resource.RLIMIT_FSIZE, ({file_size},) * 2)
from gpuscale.cli.main import main
main()
"""


def run_capped(*arguments, file_size=1 << 20):
    command = [sys.executable, "-B", "-c", _PROGRAM.format(file_size=file_size), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return Result(done.returncode, done.stdout, done.stderr)
