import pytest

BUS, SMI, RUNTIME = "GPUs on the PCI bus", "nvidia-smi", "Container runtime"
ROW = "echo 'NVIDIA L4, 23034, 580.65.06'\n"
CONTAINERD = """
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia.options]
BinaryName = "/usr/bin/nvidia-container-runtime"
"""
TOOLKIT = {"usr/bin/nvidia-container-runtime": ""}
CDI = "cdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices: [{name: all}]\n"
NVIDIA = ("0x10de", "0x030200", "nvidia")
# A management chip's display, a GPU's own audio function, and an NVSwitch.
OTHERS = [("0x1a03", "0x030000", "ast"), ("0x10de", "0x040300", ""), ("0x10de", "0x068000", "")]


@pytest.fixture
def inspect(gpuscale, tmp_path, monkeypatch):
    def run(cards=(NVIDIA, NVIDIA), smi=ROW * 2, files=None):
        files = dict(files or {}) | ({"bin/nvidia-smi": f"#!/bin/sh\n{smi}"} if smi else {})
        for i, (vendor, kind, driver) in enumerate([*cards, *OTHERS]):
            folder = tmp_path / f"sys/bus/pci/devices/0000:{i + 1:02}:00.0"
            folder.mkdir(parents=True)
            files |= {folder / "vendor": f"{vendor}\n", folder / "class": f"{kind}\n", folder / "device": "0x27b8\n"}
            if driver:
                (folder / "driver").symlink_to(f"../../drivers/{driver}")
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        report = gpuscale("check", "--host", "--host-root", tmp_path, "-o", "json").json
        return {
            entry["title"]: (verdict, " ".join([entry["message"], *entry.get("evidence", ())]))
            for verdict, entries in report.items()
            for entry in entries
        }

    return run


@pytest.mark.parametrize(
    "machine, title, verdict, words",
    [
        ({}, BUS, "pass", "2 NVIDIA GPUs"),
        ({"cards": []}, BUS, "fail", "no discrete GPU"),
        ({"cards": [("0x10de", "0x030200", "nouveau")]}, BUS, "warn", "(nouveau)"),
        ({"cards": [("0x1002", "0x120000", "amdgpu")]}, BUS, "pass", "1 AMD GPU"),
        ({"cards": [("0x1002", "0x120000", "amdgpu")], "smi": ""}, SMI, "skipped", "no GPU here is NVIDIA's"),
        ({}, SMI, "pass", "2 x NVIDIA L4, 23034Mi, driver 580.65.06"),
        ({"smi": ""}, SMI, "warn", "not on PATH"),
        ({"smi": ROW}, SMI, "fail", "sees 1 of the 2"),
        ({"smi": "echo 'Driver/library version mismatch' >&2; exit 18"}, SMI, "fail", "18: Driver/library version"),
        ({}, RUNTIME, "warn", "nvidia-ctk"),
        ({"files": {"run/cdi/nvidia.yaml": CDI}}, RUNTIME, "pass", "a CDI spec for nvidia.com/gpu"),
        ({"files": {"etc/cdi/nvidia.yaml": "a: [1"}}, RUNTIME, "warn", "not valid YAML"),
        ({"files": {"etc/containerd/config.toml": CONTAINERD, **TOOLKIT}}, RUNTIME, "pass", "needs a RuntimeClass"),
        ({"files": {"etc/containerd/config.toml": CONTAINERD}}, RUNTIME, "warn", "which is not there"),
        ({"files": {"etc/containerd/config.toml": "[plugins"}}, RUNTIME, "warn", "not valid TOML"),
    ],
)
def test_findings(inspect, machine, title, verdict, words):
    found, text = inspect(**machine)[title]
    assert (found, words in text) == (verdict, True), text


def test_follows_containerds_imports(inspect):
    default = '[plugins."io.containerd.cri.v1.runtime".containerd]\ndefault_runtime_name = "nvidia"\n'
    files = {
        "etc/containerd/config.toml": 'imports = ["/etc/containerd/conf.d/*.toml"]',
        "etc/containerd/conf.d/99-nvidia.toml": default + CONTAINERD,
    }
    assert "99-nvidia.toml: containerd's runtime nvidia is the default" in inspect(files=files | TOOLKIT)[RUNTIME][1]


def test_a_hung_nvidia_smi_is_a_finding(inspect, monkeypatch):
    monkeypatch.setattr("gpuscale.probing.host._PATIENCE", 0.2)
    assert "no answer" in inspect(smi="exec /bin/sleep 30")[SMI][1]
