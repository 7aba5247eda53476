"""moto behind a loopback server, with what it lacks: activities, stock-outs, refusals and stale reads."""

import os
import re
from functools import cache
from types import SimpleNamespace
from urllib.parse import parse_qsl

from boto3 import Session
from moto.core.model_instances import reset_model_data
from moto.moto_api._internal import moto_api_backend
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.test import Client

from tests.providers.loopback import Loopback, Wire

REGION = "us-east-1"
NO_CAPACITY = (
    "We currently do not have sufficient g6.xlarge capacity in the Availability Zone you requested (us-east-1a). "
    "Launching EC2 instance failed."
)
_MOTO = Client(DomainDispatcherApplication(create_backend_app))


class AwsBed:
    stock_out_words = NO_CAPACITY

    def __init__(self, monkeypatch):
        self.wire, self.server = Wire(), Loopback(self._answer)
        self.activities, self.calls = [], []
        self.refusal = self.frozen = self.stock = self.wanted = None
        self.before = {}
        """By action, something to do once, just before it is served."""
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        settings = {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy", "EC2_METADATA_DISABLED": "true"}
        settings |= {"ENDPOINT_URL": self.server.url, "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
        # One session for all, since each new one parses the service models again.
        monkeypatch.setattr("gpuscale.providers.aws.api.boto3", SimpleNamespace(Session=_session))
        self.scaling, self.ec2, self.eks = (_session(REGION).client(name) for name in ("autoscaling", "ec2", "eks"))

    def stop(self):
        self.server.stop()
        moto_api_backend.reset()
        reset_model_data()

    def add_group(self, name, instance_type="g6.xlarge", zones=("a",), tags=None, **fields):
        launch = {"InstanceType": instance_type, "ImageId": "ami-12345678"}
        self.ec2.create_launch_template(LaunchTemplateName=f"{name}-launch", LaunchTemplateData=launch)
        self.scaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            LaunchTemplate={"LaunchTemplateName": f"{name}-launch", "Version": "1"},
            AvailabilityZones=[REGION + zone for zone in zones],
            Tags=[{"Key": key, "Value": value} for key, value in (tags or {}).items()],
            **{"MinSize": 0, "MaxSize": 10, "DesiredCapacity": 0, **fields},
        )
        return {"aws": {"autoScalingGroup": name, "region": REGION}}

    def run_out(self, stock):
        self.stock = stock

    def settle(self):
        """moto acts at once."""

    def note(self, description, status, message=""):
        self.activities.insert(
            0,
            f"<member><ActivityId>{len(self.activities)}</ActivityId><Description>{description}</Description>"
            f"<StatusCode>{status}</StatusCode><StatusMessage>{message}</StatusMessage></member>",
        )

    def _answer(self, method, path, headers, body):
        form = dict(parse_qsl(body.decode()))
        action = form.get("Action", "")
        self.wire.requests += 1
        self.calls.append(form)
        self.before.pop(action, lambda: None)()
        if self.refusal:
            status, code = self.refusal
            return (
                status,
                f"<ErrorResponse><Error><Code>{code}</Code><Message>no</Message></Error></ErrorResponse>".encode(),
            )
        if action == "DescribeScalingActivities":
            result = f"<{action}Result><Activities>{''.join(self.activities)}</Activities></{action}Result>"
            return 200, f"<{action}Response>{result}</{action}Response>".encode()
        if action == "DescribeAutoScalingGroups" and self.frozen:
            return self.frozen
        if action.startswith(("Set", "Terminate")):
            return self.wire.carry(lambda: self._write(form, headers, body))
        status, text = _forward(method, path, headers, body)
        if action == "DescribeAutoScalingGroups":
            if self.wanted is not None:
                text = re.sub(rb"(?<=<DesiredCapacity>)\d+", b"%d" % self.wanted, text)
            self.last_description = status, text
        return status, text

    def _write(self, form, headers, body):
        """moto fills every request. So it is asked for no more than the stock, and the rest is kept in `wanted`."""
        if form["Action"] == "SetDesiredCapacity" and self.stock is not None:
            self.wanted = int(form["DesiredCapacity"])
            body = re.sub(rb"(?<=&DesiredCapacity=)\d+", b"%d" % min(self.wanted, self.stock), body)
            if self.wanted > self.stock:
                self.note("Launching a new EC2 instance.  Status Reason: none left", "Failed", NO_CAPACITY)
        elif form["Action"].startswith("Terminate"):
            self.note(f"Terminating EC2 instance: {form['InstanceId']}", "InProgress")
            self.wanted = self.wanted and self.wanted - 1
        return _forward("POST", "/", headers, body)


def _forward(method, path, headers, body):
    headers = {name: value for name, value in headers.items() if name != "Content-Length"}
    response = _MOTO.open(path, method=method, headers=headers, data=body)
    return response.status_code, response.data


@cache
def _session(region_name):
    return Session(region_name=region_name)
