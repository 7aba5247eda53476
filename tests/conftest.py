import json
import os
import signal
from typing import NamedTuple

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import settings

from gpuscale.cli.main import gpuscale as root_command
from gpuscale.planning.scale_up.expanders.cheapest import Cheapest
from tests.bed import binaries
from tests.bed.control_plane import ControlPlane
from tests.bed.process import Controller
from tests.bed.scripted import scripted_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_real_cluster_or_cloud(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("GPUSCALE_PRICES", "false")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def gpuscale(tmp_path):
    """Runs a command in this process. An argument that is a list of objects stands for a file that holds them."""

    def run(*arguments, stdin=None):
        words = []
        for argument in arguments:
            if isinstance(argument, list):
                path = tmp_path / f"objects-{len(list(tmp_path.glob('objects-*')))}.yaml"
                path.write_text(yaml.safe_dump_all(argument or [{"apiVersion": "v1", "kind": "List", "items": []}]))
                argument = path
            words.append(str(argument))
        done = CliRunner().invoke(root_command, words, input=stdin, catch_exceptions=False, prog_name="gpuscale")
        return Result(done.exit_code, done.stdout, done.stderr)

    return run


@pytest.fixture
def server(tmp_path):
    with scripted_server(tmp_path) as server:
        yield server


def pytest_collection_modifyitems(items):
    for item in items:
        if {"programs", "prometheus_programs"} & set(item.fixturenames):
            item.add_marker(pytest.mark.live)


@pytest.fixture(scope="session")
def programs():
    return _installed(binaries.install)


@pytest.fixture(scope="session")
def prometheus_programs():
    return _installed(binaries.install_prometheus)


def _installed(install):
    try:
        return install()
    except binaries.UnavailableError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"LIVE TESTS ARE NOT RUNNING: {error}")


@pytest.fixture(scope="session")
def shared_plane(programs, tmp_path_factory):
    plane = ControlPlane(programs, tmp_path_factory.mktemp("plane"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture
def plane(shared_plane):
    """An empty cluster."""
    shared_plane.wipe()
    return shared_plane


@pytest.fixture
def at_start_up(tmp_path, monkeypatch):
    """Has every controller that is started afterwards run this code first."""

    def install(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return install


@pytest.fixture
def run_controller(plane, tmp_path):
    """Starts `gpuscale run` with these configuration objects as its -f."""
    started = []

    def start(*configuration, flags=(), kubeconfig=None):
        folder = tmp_path / f"controller-{len(started)}"
        started.append(Controller(kubeconfig or plane.kubeconfig, folder, configuration, flags))
        return started[-1]

    yield start
    for controller in started:
        controller.kill()
        print(controller.log.read_text()[-20_000:])
    assert not any("Traceback" in controller.log.read_text() for controller in started)


@pytest.fixture
def packed(monkeypatch):
    """How many pods the `cheapest` expander has been given, call by call."""
    counts, pack = [], Cheapest.pack

    def counting(cheapest, batches, options):
        counts.append(sum(batch.left for batch in batches))
        return pack(cheapest, batches, options)

    monkeypatch.setattr(Cheapest, "pack", counting)
    return counts
