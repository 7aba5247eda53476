import pytest

from gpuscale.hardware.catalog import _data, find_instance_type, neuron_allocatable
from gpuscale.hardware.templates import build_template
from gpuscale.model.codec import to_plain
from gpuscale.model.config import NodeGroup, NodeGroupSpec, NodeTemplate


@pytest.mark.parametrize(
    ("instance_type", "cpu", "memory", "pods"),
    [
        ("g4dn.xlarge", "3920m", "14481Mi", "29"),
        ("g5.4xlarge", "15890m", "57691Mi", "110"),
        ("p4d.24xlarge", "95690m", "1082712Mi", "250"),
        ("p5.48xlarge", "191450m", "1938410Mi", "100"),
        ("inf1.xlarge", "3920m", "6804Mi", "38"),
        ("g2-standard-4", "3920m", "13130Mi", "110"),
        ("Standard_NC4as_T4_v3", "3860m", "21371Mi", "30"),
        ("Standard_NC64as_T4_v3", "63260m", "411618Mi", "30"),
    ],
)
def test_a_type_gets_the_limit_and_reservations_of_its_own_cloud(instance_type, cpu, memory, pods):
    template = build_template(NodeGroup(spec=NodeGroupSpec(1, template=NodeTemplate(instance_type))))
    found = {name: amount for name, amount in to_plain(template.allocatable).items() if "/" not in name}
    assert found == {"cpu": cpu, "memory": memory, "pods": pods}


def test_every_aws_type_has_a_pod_limit():
    limits = [find_instance_type(name).allocatable()["pods"].units for name in _data()["instances"]["aws"]]
    limits += [neuron_allocatable(name)["pods"].units for name in _data()["neuron"]]
    assert (min(limits), max(limits)) == (8, 250)
