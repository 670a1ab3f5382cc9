import pytest

from topologies import InputError
from topologies.support.units import format_size, format_time, parse_bandwidth, parse_size, parse_time


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_size, "100MB", 1e8),
        (parse_size, " 1.5 gb ", 1.5e9),
        (parse_size, "2MiB", 2**21),
        (parse_size, "1e6", 1e6),
        (parse_size, 12, 12),
        (parse_bandwidth, "400Gbps", 5e10),
        (parse_bandwidth, "400 Gb/s", 5e10),
        (parse_bandwidth, "400Gbit/s", 5e10),
        (parse_bandwidth, "50GB/s", 5e10),
        (parse_bandwidth, "50GBps", 5e10),
        (parse_bandwidth, "1GiB/s", 2**30),
        (parse_time, "1us", 1e-6),
        (parse_time, "1 µs", 1e-6),
        (parse_time, "0.000025ms", 25e-9),
        (parse_time, "0", 0),
        (parse_time, "2min", 120),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize("parse", [parse_size, parse_bandwidth, parse_time])
@pytest.mark.parametrize(
    "bad", ["-1", -2.0, "nan", "inf", "1e999", float("nan"), "3 parsecs", "", True, None]
)
def test_a_bad_quantity_is_quoted_with_its_field(parse, bad):
    with pytest.raises(InputError) as error:
        parse(bad, "field")
    assert str(error.value).startswith("field: ") and repr(bad) in str(error.value)


@pytest.mark.parametrize(("parse", "text"), [(parse_size, "1G"), (parse_bandwidth, "50gb/s")])
def test_an_ambiguous_unit_is_refused(parse, text):
    with pytest.raises(InputError, match="ambiguous"):
        parse(text)


def test_zero_is_no_size_or_bandwidth():
    for parse in (parse_size, parse_bandwidth):
        with pytest.raises(InputError, match="positive"):
            parse(0)


def test_formatting():
    assert [format_size(n) for n in (0, 999, 1.5e6, 2e15)] == ["0 B", "999 B", "1.5 MB", "2000 TB"]
    assert [format_time(t) for t in (0, 25e-9, 1.2345e-3, 90)] == ["0 s", "25 ns", "1.234 ms", "90 s"]
