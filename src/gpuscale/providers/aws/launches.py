"""What a group may launch, from its launch templates or its launch configuration, and their images."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from gpuscale.providers.aws.api import Aws, translated
from gpuscale.providers.aws.user_data import UserData, read_user_data
from gpuscale.providers.interface import PermissionDeniedError

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef

_Fields = Mapping[str, Any]
_ARCHITECTURES = ("x86_64", "arm64")


@dataclass(frozen=True)
class Launch:
    """One override of a mixed instances policy, or else the group's only way to launch."""

    types: list[str]
    """Empty where they are not known."""
    by_attributes: bool
    user_data: UserData
    volume_gibibytes: int
    """Of the disk that has the kubelet's files. 0 where it is not known."""
    has_efa: bool


def launches_of(aws: Aws, group: "AutoScalingGroupTypeDef") -> list[Launch]:
    mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    shared = group.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification")
    version_of, image_of = cache(partial(_version, aws)), cache(partial(_image, aws))
    launches = []
    for override in mixed.get("Overrides") or [{}]:
        if template := override.get("LaunchTemplateSpecification") or shared:
            name = template.get("LaunchTemplateName", "")
            settings = version_of(template.get("LaunchTemplateId", ""), name, template.get("Version") or "$Default")
        else:
            settings = _configuration(aws, group.get("LaunchConfigurationName", ""))
        image = image_of(override.get("ImageId") or settings.get("ImageId", ""))
        choice: _Fields = override if override.keys() & {"InstanceType", "InstanceRequirements"} else settings
        if requirements := choice.get("InstanceRequirements"):
            types = _matching_types(aws, requirements, image)
        else:
            types = [choice["InstanceType"]] if choice.get("InstanceType") else []
        user_data = read_user_data(settings.get("UserData", ""))
        efa = any(each.get("InterfaceType", "").startswith("efa") for each in settings.get("NetworkInterfaces", ()))
        launches.append(Launch(types, bool(requirements), user_data, _volume_size(settings, image, user_data), efa))
    return launches


def _version(aws: Aws, template_id: str, name: str, version: str) -> _Fields:
    which: dict[str, Any] = {"LaunchTemplateId": template_id} if template_id else {"LaunchTemplateName": name}
    versions = aws.ec2.describe_launch_template_versions(Versions=[version], **which)["LaunchTemplateVersions"]
    return versions[0]["LaunchTemplateData"] if versions else {}


def _configuration(aws: Aws, name: str) -> _Fields:
    found = name and aws.reader.describe_launch_configurations(LaunchConfigurationNames=[name])["LaunchConfigurations"]
    return found[0] if found else {}


def _image(aws: Aws, image_id: str) -> _Fields:
    """Empty for one that is named by an SSM parameter, is gone, or may not be read."""
    if not image_id.startswith("ami-"):
        return {}
    try:
        images = aws.ec2.describe_images(ImageIds=[image_id])["Images"]
    except ClientError as error:
        if not error.response.get("Error", {}).get("Code", "").startswith(("InvalidAMIID", "UnauthorizedOperation")):
            raise
        return {}
    return images[0] if images else {}


def _matching_types(aws: Aws, requirements: _Fields, image: _Fields) -> list[str]:
    """This call knows no prices. So it may list types that price protection would spare, which is the safe side."""
    wanted: Any = {name: value for name, value in requirements.items() if "Price" not in name}
    pages = aws.ec2.get_paginator("get_instance_types_from_instance_requirements").paginate(
        ArchitectureTypes=[image["Architecture"]] if image else _ARCHITECTURES,  # type: ignore[arg-type]
        VirtualizationTypes=["hvm"],
        InstanceRequirements=wanted,
    )
    try:
        with translated():
            return [each["InstanceType"] for page in pages for each in page["InstanceTypes"]]
    except PermissionDeniedError:  # the group's labels and taints are still worth having
        return []


def _volume_size(settings: _Fields, image: _Fields, user_data: UserData) -> int:
    """Only the image says which device is the root, and how large it is unless the settings say."""
    if user_data.mounts_disks:
        return 0
    device = "/dev/xvdb" if user_data.is_bottlerocket else image.get("RootDeviceName")
    mappings = (each for source in (settings, image) for each in source.get("BlockDeviceMappings", ()))
    sizes = (each.get("Ebs", {}).get("VolumeSize") for each in mappings if each.get("DeviceName") == device)
    return next(filter(None, sizes), 0) if device else 0
