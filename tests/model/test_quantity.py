from fractions import Fraction

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gpuscale.model.duration import Duration, show_duration
from gpuscale.model.quantity import NANO, Quantity, scheduler_units


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1", 1),
        ("500m", Fraction(1, 2)),
        ("1.5Gi", 3 << 29),
        ("1e9", 10**9),
        ("1E3", 1000),
        ("1E", 10**18),
        (".5", Fraction(1, 2)),
        ("5.", 5),
        ("-2k", -2000),
        ("0.1n", Fraction(1, NANO)),
        ("9007199254740993", 2**53 + 1),
        ("100Ei", 2**63 - 1),
        (0.1, Fraction(1, 10)),
    ],
)
def test_exact_values(text, value):
    assert Quantity(text).nano == value * NANO


@pytest.mark.parametrize(
    ("text", "hint"), [("16GB", "16Gi"), ("1K", "1k"), ("", "500m"), ("1 Gi", "1Gi"), ("٣", "500m")]
)
def test_refusals_say_what_to_write(text, hint):
    with pytest.raises(ValueError, match=hint):
        Quantity(text)


def test_the_scheduler_rounds_up():
    assert scheduler_units("cpu", Quantity("100100u").nano) == 101
    assert scheduler_units("memory", Quantity("1500m").nano) == 2


@given(st.text("0123456789.+-eEinumkKMGTPhsd ", max_size=12))
@example("1e999")
@example("1e-999")
def test_any_text_is_read_or_refused(text):
    for parse in (Quantity, Duration):
        try:
            value = parse(text)
        except ValueError:
            continue
        assert parse(repr(value)) == value


@pytest.mark.parametrize(("text", "seconds", "shown"), [("1h30m", 5400, "1h30m"), ("90s", 90, "1m30s"), ("0", 0, "0s")])
def test_durations(text, seconds, shown):
    assert (Duration(text).seconds, show_duration(seconds)) == (seconds, shown)
