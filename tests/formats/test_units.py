import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import json

from rota.formats import units
from rota.model import phrases
from rota.model.errors import InputError
from rota.model.resources import GIB, MIB
from rota.model.text import to_bytes, to_portable
from rota.model.values import Text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.5G", 512 * MIB),
        ("512Mi", 512 * MIB),
        ("24GB", 24 * GIB),
        ("24 gb", 24 * GIB),
        (" 24GiB ", 24 * GIB),
        (".5k", 512),
        ("0.1K", 103),
        ("1T", 1024 * GIB),
        ("100B", 100),
    ],
)
def test_sizes_are_exact_and_round_up(text, expected):
    assert units.size_bytes(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("90m", 5400),
        ("1:30:00", 5400),
        ("2-00:00:00", 172800),
        ("1-02:30", 95400),
        ("36:00:00", 129600),
        ("1h30m", 5400),
        ("1.5 Hours", 5400),
        ("0.5s", 0.5),
        ("2w", 1209600),
    ],
)
def test_durations(text, expected):
    assert units.seconds(text) == expected


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (units.size_bytes, "8", "no unit; write 8M or 8G"),
        (units.size_bytes, "-1G", "negative"),
        (units.size_bytes, "0G", "zero"),
        (units.size_bytes, "1,5G", "not a size"),
        (units.size_bytes, "1e3G", "not a size"),
        (units.size_bytes, "99999P", "too large"),
        (units.seconds, "90", "no unit"),
        (units.seconds, "-5m", "negative"),
        (units.seconds, "1:30", "ambiguous; write 1h30m or 1m30s"),
        (units.seconds, "1:75:00", "not a duration"),
        (units.seconds, "5 parsecs", "not a duration"),
        (units.seconds, "9999999d", "too long"),
        (units.array, "9-0", "backwards"),
        (units.array, "0-999999999", "at most 100,000"),
        (units.array, "0-9%0", "out of range"),
        (units.array, "a-b", "not an array"),
    ],
)
def test_refusals_say_what_to_write(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_arrays():
    array = units.array("0-2, 10-30:10,2%3")
    assert (array.indices, array.max_running) == ((0, 1, 2, 10, 20, 30), 3)


@given(
    st.text("0123456789.:-%, gGmMihsdbe²", max_size=12),
    st.sampled_from([units.size_bytes, units.seconds, units.array]),
)
def test_any_text_is_parsed_or_refused(text, parse):
    try:
        assert parse(text)
    except InputError as refusal:
        assert ";" in str(refusal)  # noqa: PT017


@given(st.integers(1, 2**50))
def test_a_size_as_shown_can_be_asked_for_and_is_no_larger(size):
    assert 0.99 * size <= units.size_bytes(phrases.size(size)) <= size


@given(st.binary().filter(lambda data: b"\0" not in data))
def test_any_argument_survives_json(data):
    sent = json.encode(to_portable(os.fsdecode(data)))
    assert to_bytes(json.decode(sent, type=Text)) == data


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        *[
            ("2-12", 3600),
            ("1-0", 1440),
            ("0-1:5", 65),
            ("1:5:0", 65),
            ("0:90:00", 90),
            ("90m", 90),
        ],
        *((none, None) for none in ("UNLIMITED", " Infinite", "-1", "0", "00:00:00", "0-0")),
    ],
)
def test_a_time_limit_may_be_spelled_as_in_slurm(text, minutes):
    assert units.time_limit_s(text) == (minutes and minutes * 60)


@pytest.mark.parametrize("text", ["90", "1:30", "90:00", "1:5", "0s", "2-", "1-2-3"])
def test_a_time_limit_with_two_readings_or_none_is_refused(text):
    with pytest.raises(InputError):
        units.time_limit_s(text)


def test_an_index_that_is_named_twice_counts_once():
    assert len(units.array("0-59999,0-59999").indices) == 60_000
    assert len(units.array("[0-59999,30000-99999]").indices) == 100_000
    with pytest.raises(InputError, match="overlap too many times"):
        units.array(",".join(f"{first}-99999" for first in range(20_000)))
