"""Inspects a machine: the GPUs on its PCI bus, their driver, and whether containers can be given them."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gpuscale.model.errors import InputError
from gpuscale.model.wording import counted, listed
from gpuscale.preflight.results import Result
from gpuscale.probing import nvidia_smi
from gpuscale.probing.runtime import inspect_runtime

_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel", "0x1da3": "Intel"}
_DISPLAY, _ACCELERATOR = "0x03", "0x12"
_DRIVERS = ("nvidia", "amdgpu", "i915", "xe", "habanalabs")
_PATIENCE = 30
_BUS, _SMI = "GPUs on the PCI bus", "nvidia-smi"


class PciGpu(NamedTuple):
    address: str
    vendor: str
    device: str
    driver: str


def inspect_host(root: str) -> list[Result]:
    if not Path(root).is_dir():
        raise InputError(f"--host-root: {root} is not a folder")
    devices = Path(root, "sys/bus/pci/devices")
    gpus = _pci_gpus(devices)
    nvidia = sum(gpu.vendor == "NVIDIA" for gpu in gpus or ())
    if gpus is None:
        results = [Result("warn", _BUS, f"{devices} cannot be read, so the bus is unknown")]
    else:
        results = [_bus_result(gpus)]
    if gpus and not nvidia:
        return [
            *results,
            Result("skipped", _SMI, "no GPU here is NVIDIA's, and the others need no runtime of their own"),
        ]
    return [*results, _smi_result(nvidia), inspect_runtime(Path(root))]


def _pci_gpus(devices: Path) -> list[PciGpu] | None:
    """A server's management chip is a display device too, so only the makers of GPUs count."""
    try:
        folders = sorted(devices.iterdir())
    except OSError:
        return None
    gpus = []
    for folder in folders:
        try:
            kind, vendor, device = ((folder / name).read_text().strip() for name in ("class", "vendor", "device"))
        except (OSError, UnicodeError):
            continue  # unplugged meanwhile
        chipset = vendor == "0x8086" and (kind.startswith(_ACCELERATOR) or folder.name.endswith(":00:02.0"))
        if vendor in _VENDORS and kind.startswith((_DISPLAY, _ACCELERATOR)) and not chipset:
            driver = (folder / "driver").readlink().name if (folder / "driver").is_symlink() else ""
            gpus.append(PciGpu(folder.name, _VENDORS[vendor], f"{vendor[2:]}:{device[2:]}", driver))
    return gpus


def _bus_result(gpus: list[PciGpu]) -> Result:
    if not gpus:
        return Result("fail", _BUS, "there is no discrete GPU from NVIDIA, AMD or Intel")
    found = listed(counted(count, f"{vendor} GPU") for vendor, count in Counter(gpu.vendor for gpu in gpus).items())
    evidence = tuple(f"{gpu.address}: {gpu.vendor} {gpu.device}, driver {gpu.driver or 'none'}" for gpu in gpus)
    if idle := [gpu for gpu in gpus if gpu.driver not in _DRIVERS]:
        which = listed(f"{gpu.address} ({gpu.driver or 'no driver'})" for gpu in idle)
        return Result("warn", _BUS, f"{found}, but the vendor's driver is not bound to {which}", evidence=evidence)
    return Result("pass", _BUS, found, evidence=evidence)


def _smi_result(on_bus: int) -> Result:
    program = shutil.which("nvidia-smi")
    if program is None:
        advice = "; install NVIDIA's driver, unless the GPU Operator will" if on_bus else ""
        return Result("warn" if on_bus else "skipped", _SMI, f"it is not on PATH{advice}")
    try:
        done = subprocess.run(
            [program, *nvidia_smi.QUERY],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_PATIENCE,
        )
    except subprocess.TimeoutExpired:
        return Result("fail", _SMI, f"it gave no answer in {_PATIENCE}s, as when a GPU or its driver hangs")
    except OSError as error:
        return Result("fail", _SMI, f"{program} cannot be run: {error.strerror}")
    output = done.stdout.decode(errors="replace")
    seen, complaint = nvidia_smi.parse(output), nvidia_smi.complaint(output)
    if done.returncode or not seen:
        return Result("fail", _SMI, f"it exited with {done.returncode}: {complaint or 'it lists no GPU'}")
    if len(seen) < on_bus:
        message = f"it sees {len(seen)} of the {on_bus} NVIDIA GPUs on the bus; look for Xid errors in dmesg"
        return Result("fail", _SMI, message, evidence=(nvidia_smi.describe(seen),))
    return Result("pass", _SMI, nvidia_smi.describe(seen), notes=(complaint,) if complaint else ())
