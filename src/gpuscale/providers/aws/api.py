"""The SDK's clients, with short time-outs and its errors turned into ours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import boto3
from botocore.client import BaseClient
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, NoRegionError

from gpuscale.providers.failures import error_from, pass_fence
from gpuscale.providers.interface import PermissionDeniedError, ProviderError

if TYPE_CHECKING:
    from mypy_boto3_autoscaling import AutoScalingClient
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_eks import EKSClient

_Client = TypeVar("_Client", bound=BaseClient)


def _config(attempts: int) -> Config:
    return Config(connect_timeout=5, read_timeout=15, retries={"mode": "standard", "total_max_attempts": attempts})


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        code, message = (error.response.get("Error", {}).get(part, "") for part in ("Code", "Message"))
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        raise error_from(f"{error.operation_name}: {code}: {message}", status) from None
    except NoRegionError:
        raise ProviderError("no AWS region is known; set spec.provider.aws.region or AWS_DEFAULT_REGION") from None
    except NoCredentialsError:
        raise PermissionDeniedError("no AWS credentials were found") from None
    except BotoCoreError as error:
        raise ProviderError(str(error)) from None


class Aws:
    """Clients are made on first use, which belongs inside `translated`."""

    def __init__(self, region: str, fence: Callable[[], None] = lambda: None) -> None:
        self._region = region or None
        self._fence = fence

    def _fenced(self, client: _Client) -> _Client:
        """The SDK emits this event just before each attempt. Whatever is not known to be a read counts as a write."""

        def check(event_name: str, **_: object) -> None:
            if not event_name.rpartition(".")[2].startswith("Describe"):
                pass_fence(self._fence)

        client.meta.events.register("before-send", check)
        return client

    @cached_property
    def _session(self) -> boto3.Session:
        return boto3.Session(region_name=self._region)

    @cached_property
    def reader(self) -> "AutoScalingClient":
        return self._fenced(self._session.client("autoscaling", config=_config(3)))

    @cached_property
    def writer(self) -> "AutoScalingClient":
        """It never retries. Terminating takes no idempotency token, and sent twice can lower the capacity twice."""
        return self._fenced(self._session.client("autoscaling", config=_config(1)))

    @cached_property
    def ec2(self) -> "EC2Client":
        return self._fenced(self._session.client("ec2", config=_config(3)))

    @cached_property
    def eks(self) -> "EKSClient":
        return self._fenced(self._session.client("eks", config=_config(3)))

    def group(self, name: str) -> "AutoScalingGroupTypeDef":
        for group in self.reader.describe_auto_scaling_groups(AutoScalingGroupNames=[name])["AutoScalingGroups"]:
            return group
        raise ProviderError(f"there is no Auto Scaling group {name} in {self.reader.meta.region_name}")


def tags_of(group: "AutoScalingGroupTypeDef") -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in group.get("Tags", ())}


def instances_of(group: "AutoScalingGroupTypeDef") -> dict[str, str]:
    """Lifecycle states by provider ID."""
    instances = group.get("Instances", ())
    return {f"aws:///{each['AvailabilityZone']}/{each['InstanceId']}": each["LifecycleState"] for each in instances}
