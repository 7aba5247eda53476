"""Whether containerd or CDI can hand a machine's NVIDIA GPUs to containers."""

import shutil
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpuscale.lint.findings import mapping
from gpuscale.model.errors import InputError
from gpuscale.preflight.results import Result
from gpuscale.sources.yaml_fallback import load_carefully

_TITLE = "Container runtime"
_CONFIGS = (
    "etc/containerd/config.toml",
    "var/lib/rancher/k3s/agent/etc/containerd/config.toml",
    "var/lib/rancher/rke2/agent/etc/containerd/config.toml",
)
_CDI_FOLDERS = ("etc/cdi", "run/cdi", "var/run/cdi")


def inspect_runtime(root: Path) -> Result:
    faults: list[str] = []
    ways = [*_containerd_runtimes(root, faults), *_cdi_specs(root, faults)]
    if ways:
        return Result("pass", _TITLE, "containers can be given GPUs", evidence=tuple(ways), notes=tuple(faults))
    message = (
        "containerd has no working NVIDIA runtime, and there is no CDI spec for NVIDIA GPUs. Unless the GPU Operator "
        "will do it, install the NVIDIA Container Toolkit and run `nvidia-ctk runtime configure --runtime=containerd`"
    )
    return Result("warn", _TITLE, message, evidence=tuple(faults))


def _read_toml(path: Path, faults: list[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text())
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        faults.append(f"{path} cannot be read: {error.strerror}")
    except (ValueError, RecursionError) as error:
        faults.append(f"{path} is not valid TOML: {error}")
    return {}


def _with_imports(path: Path, root: Path, faults: list[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
    config = _read_toml(path, faults)
    yield path, config
    imports = config.get("imports")
    for pattern in map(Path, map(str, imports if isinstance(imports, list) else ())):
        full = root / pattern.relative_to("/") if pattern.is_absolute() else path.parent / pattern
        for each in sorted(each for each in _files_in(full.parent, faults) if full.name and each.match(full.name)):
            yield each, _read_toml(each, faults)


def _containerd_runtimes(root: Path, faults: list[str]) -> Iterator[str]:
    for main in _CONFIGS:
        default, found = "runc", {}
        for path, config in _with_imports(root / main, root, faults):
            # The plugin that holds the runtimes has another name in each version of the format.
            for plugin in mapping(config, "plugins").values():
                default = mapping(plugin, "containerd").get("default_runtime_name", default)
                for name, runtime in mapping(plugin, "containerd", "runtimes").items():
                    binary = str(mapping(runtime, "options").get("BinaryName", ""))
                    if "nvidia-container-runtime" in binary:
                        found[name] = path, binary
        for name, (path, binary) in found.items():
            if not _is_installed(binary, root):
                faults.append(f"{path}: the runtime {name} names {binary}, which is not there")
            else:
                use = "is the default" if name == default else f"needs a RuntimeClass with handler {name}"
                yield f"{path}: containerd's runtime {name} {use}"


def _is_installed(binary: str, root: Path) -> bool:
    if "/" in binary:
        return shutil.which(root / binary.lstrip("/")) is not None
    return shutil.which(binary) is not None or _is_installed(f"/usr/bin/{binary}", root)


def _files_in(folder: Path, faults: list[str]) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        faults.append(f"{folder} cannot be read: {error.strerror}")
    return []


def _cdi_specs(root: Path, faults: list[str]) -> Iterator[str]:
    # /var/run is most often a link to /run.
    paths = {path.resolve(): path for folder in _CDI_FOLDERS for path in _files_in(root / folder, faults)}
    for path in paths.values():
        if path.suffix not in (".json", ".yaml"):
            continue
        try:
            specs = load_carefully(path.read_text(errors="replace"), str(path))
        except OSError as error:
            faults.append(f"{path} cannot be read: {error.strerror}")
        except InputError as error:
            faults.append(str(error))
        else:
            for spec in map(mapping, specs):
                if "nvidia.com/gpu" in str(spec.get("kind")) and spec.get("devices"):
                    yield f"{path}: a CDI spec for {spec['kind']}"
