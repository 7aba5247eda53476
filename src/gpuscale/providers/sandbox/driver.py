"""The ResourceSlices and labels that a sandbox node publishes."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpuscale.hardware.accelerators import NVIDIA_DRIVER
from gpuscale.model.dra import Attribute, Device, SliceContents


def as_published(slices: Sequence[SliceContents], node: str, driver_version: str) -> list[SliceContents]:
    """With what no template can know: identifiers of its own, and the driver's version."""

    def published(driver: str, device: Device) -> Device:
        attributes = {
            name: Attribute(string=f"{value.string.replace('-of-a-new-node', '')}-{node}"[-64:])
            if value.string and name.lower().endswith("uuid")
            else value
            for name, value in device.attributes.items()
        }
        version = {"driverVersion": Attribute(version=driver_version)} if driver == NVIDIA_DRIVER else {}
        return replace(device, attributes=version | attributes)

    return [replace(each, devices=tuple(published(each.driver, device) for device in each.devices)) for each in slices]


def version_labels(driver_version: str) -> dict[str, str]:
    """As feature discovery writes them."""
    parts = dict(zip(("major", "minor", "revision"), driver_version.split("."), strict=False), full=driver_version)
    return {f"nvidia.com/cuda.driver-version.{part}": value for part, value in parts.items()}


def laid_out(slices: Sequence[SliceContents], *, counters_apart: bool) -> list[SliceContents]:
    """Kubernetes 1.34 wants counter sets in the slice of their devices; from 1.35 they must be in another."""
    sets = [counter_set for each in slices for counter_set in each.shared_counters]
    with_devices = [replace(each, shared_counters=()) for each in slices if each.devices]
    if counters_apart:
        driver = slices[0].driver
        return [SliceContents(driver, (), tuple(sets[at : at + 8])) for at in range(0, len(sets), 8)] + with_devices

    def with_its_counters(contents: SliceContents) -> SliceContents:
        drawn_on = {use.counter_set for device in contents.devices for use in device.consumes_counters}
        return replace(contents, shared_counters=tuple(each for each in sets if each.name in drawn_on))

    return list(map(with_its_counters, with_devices))
