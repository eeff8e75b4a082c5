import pytest

from deltos.features.importers.reading import parse_timestamp
from deltos.model.time import iso


@pytest.mark.parametrize(
    "spelt",
    [
        "2025-03-14T21:30:00Z",
        " 2025-03-14 21:30 ",
        "2025-03-14t21:30:00z",
        "2025-03-14T23:30:00+0200",
        "2025-03-14 16:30:00 -05:00",
        "2025-03-14 21:30:00 UTC",
        "2025-03-15 03:00:00 GMT+5:30",
        "2025-03-14T21:30:00.000000000Z",
        "20250314T213000Z",
        "20250314213000",
        "2025/03/14 (Fri) 21:30",
        "2025.3.14 21:30",
        "14.03.2025 21:30",
        "14/03/2025 21:30",
        "3/14/2025, 9:30:00 PM",
        "14-Mar-2025 21:30",
        "Fri, 14 Mar 2025 21:30:00 GMT",
        "Fri, 14 Mar 2025 22:30:00 +0100",
        "Fri Mar 14 21:30:00 2025",
        "Fri Mar 14 2025 22:30:00 GMT+0100 (Central European Standard Time)",
        "March 14th, 2025 at 9:30 p.m.",
        "9:30 pm on 14 March, 2025",
        1741987800,
        1741987800.0,
        "1741987800",
        1741987800000,
        1741987800000000,
    ],
)
def test_one_moment_in_many_spellings(spelt):
    assert iso(parse_timestamp(spelt)) == "2025-03-14T21:30:00Z"


@pytest.mark.parametrize(
    ("spelt", "meant"),
    [
        ("03.04.2025", "2025-04-03T00:00:00Z"),
        ("4/4/2025", "2025-04-04T00:00:00Z"),
        ("20250314", "2025-03-14T00:00:00Z"),
        (20250314, "2025-03-14T00:00:00Z"),
        ("1 Sept 2025 12 am", "2025-09-01T00:00:00Z"),
    ],
)
def test_days(spelt, meant):
    assert iso(parse_timestamp(spelt)) == meant


@pytest.mark.parametrize(
    ("spelt", "cause"),
    [
        ("03/04/2025", "day first or month first"),
        ("14/03/25", "not a time"),
        ("2025-03-14 21:30 EST", "not a time"),
        ("2025-02-30", "not a time"),
        ("yesterday", "not a time"),
        (True, "not a time"),
        (45730, "not a time"),
        (float("inf"), "not a time"),
        ("0001-01-01T00:00:00+05:00", "out of range"),
        ("1492-10-12", "between the years"),
    ],
)
def test_nothing_is_guessed(spelt, cause):
    with pytest.raises(ValueError, match=cause):
        parse_timestamp(spelt)
