"""Schedules in virtual time: the real core, under the rule that the server's chore applies."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import tzlocal

from rota.formats.schedules import read_every
from rota.model import events
from rota.model.errors import InputError, RotaError
from rota.model.records import User
from rota.model.requests import Update
from rota.server.jobs.schedules import due, misplaced
from tests.support.lab import Lab

HOUR, DAY = 3600, 86400


@pytest.fixture
def in_zone(monkeypatch):
    def move(name):
        monkeypatch.setenv("TZ", name)
        tzlocal.reload_localzone()
        return ZoneInfo(name)

    yield move
    monkeypatch.undo()
    tzlocal.reload_localzone()


def lab_at(text, zone):
    lab = Lab()
    lab.now = datetime.fromisoformat(text).replace(tzinfo=zone).timestamp()
    return lab


def live(lab, seconds, step_s=900, finishing=True, restarting=False):
    """Returns the runs that were submitted meanwhile."""
    before = len(lab.records)
    for _ in range(seconds // step_s):
        lab.pass_time(step_s)
        if restarting:
            lab.restart()
        for event in [*due(lab.cluster, lab.now)]:
            lab.apply(event)
        if finishing:
            lab.end_together([*lab.running])
    return [lab.records[id] for id in sorted(lab.records)[before:]]


def times(runs, zone):
    return [f"{datetime.fromtimestamp(each.submitted_at, zone):%d %H:%M}" for each in runs]


@pytest.mark.parametrize("restarting", [False, True])
@pytest.mark.parametrize(
    ("zone", "start", "cron", "expected"),
    [
        ("America/New_York", "2027-03-12 12:00", "0 2 * * *", ["13 02:00", "14 03:00", "15 02:00"]),
        (
            "America/New_York",
            "2027-03-12 12:00",
            "30 2 * * *",
            ["13 02:30", "14 03:00", "15 02:30"],
        ),
        (
            "America/New_York",
            "2027-11-05 12:00",
            "30 1 * * *",
            ["06 01:30", "07 01:30", "08 01:30"],
        ),
        ("Europe/Berlin", "2027-03-26 12:00", "0 2 * * *", ["27 02:00", "28 03:00", "29 02:00"]),
        ("Europe/Berlin", "2027-10-29 12:00", "0 2 * * *", ["30 02:00", "31 02:00", "01 02:00"]),
        ("America/Santiago", "2027-09-03 12:00", "@daily", ["04 00:00", "05 01:00", "06 00:00"]),
    ],
)
def test_a_change_of_the_clocks_neither_doubles_nor_drops_a_run(
    in_zone, zone, start, cron, expected, restarting
):
    lab = lab_at(start, zone := in_zone(zone))
    lab.submit(every=cron)
    assert times(live(lab, 3 * DAY, restarting=restarting), zone) == expected


@pytest.mark.parametrize("start", ["2027-03-27 20:10", "2027-10-30 20:10"])
def test_an_hourly_run_stays_hourly_as_the_clocks_change(in_zone, start):
    lab = lab_at(start, in_zone("Europe/Berlin"))
    lab.submit(every="0 * * * *")
    at = [each.submitted_at for each in live(lab, 12 * HOUR, step_s=600)]
    assert [each - at[0] for each in at] == [n * HOUR for n in range(12)]


def test_a_schedule_made_in_the_repeated_hour_waits_for_tomorrow(in_zone):
    lab = lab_at("2027-10-31 02:45", zone := in_zone("Europe/Berlin"))
    lab.now += HOUR / 2  # 02:15 again
    lab.submit(every="30 2 * * *")
    assert times(live(lab, 25 * HOUR), zone) == ["01 02:30"]


def test_after_an_outage_one_run_is_made_up(in_zone):
    lab = lab_at("2027-01-01 12:00", zone := in_zone("Asia/Tokyo"))
    lab.submit(every="0 2 * * *")
    lab.now += 5 * DAY
    lab.restart()
    assert times(live(lab, DAY), zone) == ["06 12:15", "07 02:00"]


def test_runs_never_overlap_and_an_interval_does_not_drift():
    lab = Lab()
    began, schedule = lab.now, lab.submit(every="1h", name="sync", gpus=0, cpus=2)
    [run] = live(lab, 4 * HOUR + 900, finishing=False)
    assert (run.name, lab.status(run.id).run_of, lab.counts(schedule)) == (
        "sync",
        str(schedule),
        [0],
    )
    lab.apply()
    assert lab.status(schedule).reason == f"its next run is due, and waits for job {run.id} to end"
    lab.finish(run.id)
    assert [each.submitted_at - began for each in live(lab, HOUR)] == [4.5 * HOUR, 5 * HOUR]


def test_an_event_that_comes_twice_submits_one_run():
    lab = Lab()
    lab.submit(every="1h")
    [event] = due(lab.cluster, lab.now)
    lab.finish(lab.apply(event))
    with pytest.raises(RotaError, match="no longer due"):
        lab.apply(event)


def test_an_old_run_is_retried_only_between_runs():
    lab = Lab()
    lab.submit(every="1h")
    [old] = live(lab, 900)
    [new] = live(lab, HOUR, finishing=False)
    with pytest.raises(RotaError, match=f"never overlap; try after `rota wait {new.id}`"):
        lab.retry(old.id)
    lab.finish(new.id)
    lab.retry(old.id)
    assert live(lab, 2 * HOUR, finishing=False) == []


def test_a_schedule_is_held_changed_and_cancelled_like_a_job():
    lab = Lab()
    schedule = lab.submit(every="6h", hold=True)
    assert live(lab, DAY + HOUR) == []
    lab.release(schedule)
    lab.update(schedule, cpus=3)
    assert lab.status(schedule).reason == "its next run is in 5h"
    [run] = live(lab, 5 * HOUR, finishing=False)
    assert lab.status(run.id).roles[0].size.cpus == 3
    lab.cancel(schedule)
    assert lab.states(schedule, run.id) == ["cancelled", "running"]
    assert live(lab, DAY) == []


def test_a_schedule_takes_no_place_among_the_running_jobs():
    lab = Lab("queues: {a: {max_running_jobs: 1}}")
    lab.submit(every="1h")
    assert lab.states(lab.submit()) == ["running"]


def test_a_clock_that_is_set_back_doubles_no_run_and_strands_none(in_zone):
    lab = lab_at("2027-06-01 01:00", zone := in_zone("UTC"))
    lab.submit(every="0 2 * * *")
    live(lab, HOUR)
    for back_s, expected in [(2 * HOUR, ["02 02:00"]), (400 * DAY, ["29 02:00"])]:
        lab.now -= back_s
        lab.restart()
        lab.apply(*misplaced(lab.cluster, lab.now))
        assert times(live(lab, 26 * HOUR), zone) == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("0 2 * *", "does not have five fields"),
        ("0 0 2 * * *", "does not have five fields"),
        ("0 25 * * *", "bad hour"),
        ("0 0 30 2 *", "bad day-of-month"),
        ("nightly", "such as 6h"),
        ("0", "such as 6h"),
    ],
)
def test_a_time_that_cannot_be_read_is_refused(text, said):
    with pytest.raises(InputError, match=said):
        read_every(text)


def test_the_first_run_follows_a_new_begin():
    lab = Lab()
    schedule = lab.submit(every="1d", begin="2999-01-01")
    assert live(lab, HOUR) == []
    lab.apply(events.Amend(schedule, User("ada"), Update(begin_at=lab.now)))
    assert len(live(lab, HOUR)) == 1


def test_what_could_never_work_on_a_schedule_is_refused():
    lab = Lab()
    schedule = lab.submit(every="1d", array="0-3", name="sync")
    with pytest.raises(InputError, match="is a schedule; name it whole"):
        lab.cancel(schedule, "2")
    with pytest.raises(InputError, match="is a schedule, which never ends"):
        lab.submit(after=schedule)
    assert lab.states(lab.submit(name="sync", singleton=True)) == ["running"]
