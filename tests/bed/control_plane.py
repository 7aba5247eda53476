"""etcd, kube-apiserver, kube-scheduler and kube-controller-manager, with no kubelet."""

import contextlib
import json
import secrets
import socket
import subprocess
import time

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gpuscale.kube.client import ApiError, Client, path_of
from gpuscale.kube.credentials import Credentials

GATES = ("DRAPartitionableDevices", "DRADeviceTaints", "DRAExtendedResource")
"""DRAConsumableCapacity is off: with it, the 1.34.3 scheduler panics on a request served from two slices of a pool."""

_WIPED = (
    ("gpuscale.dev/v1alpha1", "nodegroups autoscalingpolicies"),
    ("apps/v1", "deployments statefulsets daemonsets replicasets"),
    ("batch/v1", "jobs"),
    ("policy/v1", "poddisruptionbudgets"),
    ("autoscaling.x-k8s.io/v1", "provisioningrequests"),
    ("v1", "podtemplates"),
    ("v1", "pods nodes resourcequotas limitranges persistentvolumeclaims persistentvolumes configmaps events"),
    ("resource.k8s.io/v1", "resourceclaims resourceclaimtemplates resourceslices deviceclasses"),
    ("resource.k8s.io/v1alpha3", "devicetaintrules"),
    ("scheduling.k8s.io/v1", "priorityclasses"),
    ("storage.k8s.io/v1", "storageclasses"),
    ("node.k8s.io/v1", "runtimeclasses"),
    ("coordination.k8s.io/v1", "leases"),
)
_BUILT_IN = ("system-", "kube-", "extension-apiserver", "apiserver-")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, what="", seconds=60):
    """Polls until `check` gives something true, and returns it. The deadline only ends a test that has failed."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or check}"
        time.sleep(0.1)
    return result


class ControlPlane:
    def __init__(self, programs, folder, gates=GATES, scheduler=None, apis="resource.k8s.io/v1alpha3=true"):
        self.programs = programs
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self._gates = ",".join(f"{gate}=true" for gate in gates)
        self._scheduler = scheduler or {}
        self._apis = apis
        self._processes = {}
        self._etcd, self._port = free_port(), free_port()
        self._plurals = {}

    def start(self, alone=False):
        """`alone` leaves out the scheduler and the controllers."""
        folder, token = self.folder, secrets.token_hex(16)
        key = rsa.generate_private_key(65537, 2048)
        plain = (
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (folder / "accounts.key").write_bytes(key.private_bytes(*plain))
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, {"token": token})
        clients, peers = f"http://127.0.0.1:{self._etcd}", f"http://127.0.0.1:{free_port()}"
        self._spawn(
            "etcd",
            f"--data-dir={folder}/etcd --unsafe-no-fsync",
            f"--listen-client-urls={clients} --advertise-client-urls={clients}",
            f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}",
        )
        self.start_api_server()
        if alone:
            return
        connection = {"kubeconfig": str(self.kubeconfig), "qps": 500, "burst": 1000}
        config = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        config |= {"clientConnection": connection, "leaderElection": {"leaderElect": False}, "podMaxBackoffSeconds": 2}
        (folder / "scheduler.json").write_text(json.dumps(config | self._scheduler))
        self._spawn("kube-scheduler", f"--config={folder}/scheduler.json --secure-port=0 --feature-gates={self._gates}")
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig} --secure-port=0 --leader-elect=false --feature-gates={self._gates}",
            f"--service-account-private-key-file={folder}/accounts.key --kube-api-qps=500 --kube-api-burst=1000",
            # Nodes that a test makes by hand have nothing to heartbeat for them.
            f"--node-monitor-period=500ms --node-monitor-grace-period=1h --flex-volume-plugin-dir={folder}/flex",
        )
        eventually(lambda: self.client.find(path_of("v1", "serviceaccounts", "default", "default")), "the controllers")

    def start_api_server(self):
        folder = self.folder
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd} --bind-address=127.0.0.1 --secure-port={self._port}",
            f"--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir={folder}/certs",
            f"--token-auth-file={folder}/tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc --allow-privileged",
            f"--feature-gates={self._gates} --runtime-config={self._apis}",
        )
        eventually(self._is_ready, "the API server", seconds=120)

    def _is_ready(self):
        for name, process in self._processes.items():
            assert process.poll() is None, f"{name} ended:\n{(self.folder / f'{name}.log').read_text()[-2000:]}"
        if not (self.folder / "certs/apiserver.key").exists():
            return False
        self.client = Client(Credentials(str(self.kubeconfig)))
        try:
            return self.client.read("GET", "/readyz", attempts=1) == b"ok"
        except ApiError:
            return False

    def _spawn(self, name, *flags):
        with open(self.folder / f"{name}.log", "ab") as log:
            command = [self.programs / name, *" ".join(flags).split()]
            self._processes[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def stop(self):
        for name in reversed(list(self._processes)):
            self.kill(name)

    def write_kubeconfig(self, path, user, namespace="default"):
        server = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": f"{self.folder}/certs/apiserver.crt",
        }
        context = {"cluster": "bed", "user": "bed", "namespace": namespace}
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "bed"}
        config |= {"clusters": [{"name": "bed", "cluster": server}], "users": [{"name": "bed", "user": user}]}
        path.write_text(yaml.safe_dump(config | {"contexts": [{"name": "bed", "context": context}]}))
        return path

    def kubeconfig_for(self, account, namespace="default"):
        """A kubeconfig with only a ServiceAccount's rights."""
        request = {
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": 3600},
        }
        token = self.client.create(path_of("v1", "serviceaccounts", account, namespace, "token"), request)["status"][
            "token"
        ]
        return self.write_kubeconfig(self.folder / f"{namespace}-{account}.kubeconfig", {"token": token}, namespace)

    def kubectl(self, *arguments, stdin=None):
        command = [self.programs / "kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def path(self, obj, sub="", named=True):
        api_version, kind, meta = obj["apiVersion"], obj["kind"], obj["metadata"]
        if (api_version, kind) not in self._plurals:
            listing = self.client.get(path_of(api_version, ""))["resources"]
            self._plurals |= {(api_version, each["kind"]): each for each in listing if "/" not in each["name"]}
        resource = self._plurals[api_version, kind]
        namespace = meta.get("namespace", "default") if resource["namespaced"] else ""
        return path_of(api_version, resource["name"], meta["name"] if named else "", namespace, sub)

    def create(self, *objects):
        for obj in objects:
            self.client.create(self.path(obj, named=False), obj)

    def pods(self, selector=""):
        return self.client.items("/api/v1/pods", labelSelector=selector)

    def nodes(self, selector=""):
        return self.client.items("/api/v1/nodes", labelSelector=selector)

    def events(self, reason):
        return self.client.items("/api/v1/events", fieldSelector=f"reason={reason}")

    def wipe(self):
        """Delete what a test made. Controllers may make more meanwhile, so go round until nothing is left."""
        while sum(self._wipe(version, plural) for version, plurals in _WIPED for plural in plurals.split()):
            pass

    def _wipe(self, api_version, plural):
        try:
            metas = [each["metadata"] for each in self.client.items(path_of(api_version, plural))]
        except ApiError:
            return 0  # not served
        metas = [meta for meta in metas if not meta["name"].startswith(_BUILT_IN)]
        for meta in metas:
            path = path_of(api_version, plural, meta["name"], meta.get("namespace", ""))
            self.client.delete(path, gracePeriodSeconds=0, propagationPolicy="Background")
            if meta.get("finalizers"):
                with contextlib.suppress(ApiError):
                    self.client.patch(path, {"metadata": {"finalizers": None}})
        return len(metas) if plural != "events" else 0
