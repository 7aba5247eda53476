import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuscale.model.codec import convert
from gpuscale.model.dra import Device
from gpuscale.scheduling.dra.cel.program import Failure, compile_expression, selector_problem
from tests.builders import NVIDIA, gpu

OWN = f"device.attributes['{NVIDIA}']"
MEMORY = f"device.capacity['{NVIDIA}'].memory"
ATTRIBUTES = {
    "index": 3,
    "nvlink": True,
    "driverVersion": {"version": "580.65.6"},
    "lanes": {"ints": [1, 2]},
    "resource.kubernetes.io/pcieRoot": "pci0000:10",
}


def run(expression, **attributes):
    return compile_expression(expression).test(NVIDIA, convert(gpu(memory="40Gi", **ATTRIBUTES | attributes), Device))


@pytest.mark.parametrize(
    "expression",
    [
        f"device.driver == '{NVIDIA}' && !device.allowMultipleAllocations",
        f"{MEMORY} == quantity('40960Mi') && {MEMORY}.isGreaterThan(quantity('40G'))",
        f"{MEMORY}.sub(quantity('8Gi')).add(1).compareTo(quantity('32Gi')) > 0 && sign({MEMORY}) == 1",
        f"{MEMORY}.asInteger() == 42949672960 && !quantity('1500m').isInteger() && !isQuantity('16GB')",
        f"{OWN}.driverVersion.isGreaterThan(semver('580.9.0')) && {OWN}.driverVersion.minor() == 65",
        "semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && semver('1.0.0-a').isLessThan(semver('1.0.0'))",
        "semver('v1.02', true) == semver('1.2.0+build') && !isSemver('1.2')",
        f"{OWN}.driverVersion != '580.65.6'",
        "device.attributes['resource.kubernetes.io'].pcieRoot.startsWith('pci')",
        "!has(device.attributes['other.example.com'].model) && !('other.example.com' in device.attributes)",
        "size(device.attributes['other.example.com']) == 0",
        "cel.bind(all, device.attributes, !has(all['other.example.com'].model))",
        f"{OWN}.?absent.orValue('none') == 'none'",
        f"{OWN}.absent == 1 || {OWN}.nvlink",
        f"cel.bind(g, {OWN}, g.index > 2.5 && g.productName.lowerAscii().matches('l[0-9]$'))",
        f"cel.bind(d, device, d.driver == '{NVIDIA}')",
        "device.attributes[device.driver].index == 3",
        f"{OWN}.productName.find('[0-9]+') == '4' && 'a1b22'.findAll('[0-9]+') == ['1', '22']",
        f"{OWN}.lanes.includes(2) && {OWN}.index.includes(3) && {OWN}.lanes.isSorted() && [1, 2].sum() == 3",
        "sets.contains([1, 2], [2]) && ['a', 'b'].indexOf('b') == 1 && [1, 2].all(i, v, v > i)",
        "cidr('10.0.0.0/8').containsIP('10.1.2.3') && ip('::1').family() == 6",
        f"{OWN}.productName != 'device.attributes[' // device.attributes[\n && true",
    ],
)
def test_true(expression):
    assert run(expression) is True


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (f"{OWN}.productname == 'x'", "no such key: productname"),
        ("device.attributes['other.example.com'].model == 'x'", "no such key: model"),
        (f"{OWN}.driverVersion == '580.65.6'", "no such overload"),
        (f"{OWN}.index > 'x'", "no such overload"),
        (f"{OWN}.index", "not true or false"),
        (f"{MEMORY}.isGreaterThan(quantity('16GB'))", "not a Kubernetes quantity"),
        (f"{MEMORY} > quantity('1Gi')", "does not compile"),
        ("device.name == 'gpu-0'", "does not compile"),
        ("device.driver ==", "does not compile"),
    ],
)
def test_errors(expression, words):
    failure = run(expression)
    assert words in failure.message
    assert not failure.unknown


@pytest.mark.parametrize(
    "expression", ["isURL(device.driver)", "lists.range(200).all(a, lists.range(200).all(b, a + b >= 0))"]
)
def test_what_cannot_be_worked_out_is_unknown(expression):
    assert run(expression).unknown


@pytest.mark.parametrize("growth", ["{0} + {0}", "{0}.replace('', {0})", "[{0}, {0}].join('')"])
def test_an_expression_that_would_fill_memory_is_never_run(growth):
    expression = "size(v24) > 0"
    for level in range(24, 0, -4):
        value = f"v{level - 4}"
        for _ in range(4):
            value = f"({growth.format(value)})"
        expression = f"cel.bind(v{level}, {value}, {expression})"
    assert "not run" in selector_problem(f"cel.bind(v0, 'xx', {expression})").message


@pytest.mark.parametrize(
    "expression",
    [
        f"{OWN}.slot == 1",
        f"{OWN}['sl' + 'ot'] == 1",
        f"{OWN}.exists(k, {OWN}[k] == 1)",
        f"cel.bind(g, {OWN}, g.?slot.orValue(0) == 1)",
        f"[{OWN}][0].slot == 1",
        f"(true ? {OWN} : {OWN}).slot == 1",
    ],
)
def test_a_remembered_answer_is_not_given_to_a_device_that_differs(expression):
    assert [run(expression, slot=slot) for slot in (1, 2, 1)] == [True, False, True]


_PIECES = [
    OWN,
    MEMORY,
    "device",
    ".",
    "[",
    "]",
    "(",
    ")",
    "'",
    '"',
    "==",
    "<",
    "1",
    "2.5",
    "has(",
    "?",
    "&&",
    "\\",
    "é",
    "{",
    "}",
    ":",
    ",",
]


@given(
    st.lists(
        st.sampled_from([*_PIECES, ".index", "cel.bind(x,", "x", "quantity(", "r'", "\0", "\ud800", "//"]), max_size=12
    )
)
def test_any_text_gets_an_answer(pieces):
    assert isinstance(run("".join(pieces)), bool | Failure)
