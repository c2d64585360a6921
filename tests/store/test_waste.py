"""What became of each allocated hour, from the real core, meters and store."""

from contextlib import closing
from random import Random

import pytest
from msgspec.structs import astuple

from rota.model import events
from rota.model.effects import Changes
from rota.model.on_the_node import TerminalSize
from rota.model.protocol import Exited, TaskReading
from rota.model.records import Cause, Exit, User
from rota.model.requests import Update
from rota.model.resources import GIB
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.model.waste import Hours, MemoryHours
from rota.server.monitoring.gpu_use import Use
from rota.server.monitoring.task_use import Meters
from rota.store import waste
from rota.store.store import Store
from tests.store.test_store import BACK_TO_0011, execute
from tests.support.lab import Lab

HOUR = 3600
TEAMS = "preempt_within: 0\nqueues: {a: {guarantee: 100%}, default: }"
only_sqlite = pytest.mark.parametrize("where", ["sqlite"], indirect=True)


class MeasuredLab(Lab):
    """Its nodes report what each task uses once a minute."""

    def __init__(self, store, gpus=4):
        self.store, self.meters, self.cpu_s, self.moves = store, Meters(), {}, []
        super().__init__(TEAMS, gpus=gpus)
        self.start = self.now

    def work(self, hours, percents=(100,), cpus=1, gib=1):
        """Each task's GPUs are as busy as `percents` says in turn. With none, they are stand-ins."""
        for _ in range(round(hours * 60)):
            self.pass_time(60)
            for id in self.running:
                attempt, self.cpu_s[id] = self.attempts[id], self.cpu_s.get(id, 0) + 60 * cpus
                uses = [Use(each, 0, 0) for each in percents * 4][: len(attempt.gpus)]
                reading = TaskReading(id, self.cpu_s[id], gib * GIB)
                if due := self.meters.note(attempt, reading, uses, self.now):
                    self.apply(events.AttemptMeasured(id, due))

    def end(self, attempt, code=0, cause=Cause.EXITED):
        self.stopping.discard(attempt)
        exited = Exited(attempt, self.now, Exit(cause, code), cpu_s=self.cpu_s.get(attempt))
        used = self.meters.at_end(self.attempts[attempt], exited)
        node = self.running.pop(attempt)
        self.apply(events.AttemptExited(node, attempt, self.now, exited.exit, used))

    def move(self, job, queue):
        amend = events.Amend(job, User("ada"), Update(queue=queue))
        changes = self.cluster.apply(events.Tick(self.now), amend).changes
        self.records |= changes.jobs
        self.moves += changes.moves

    def save(self):
        self.store.commit(Changes(self.records, self.attempts, moves=self.moves))
        self.moves = []

    def stored(self, since_h=0, until_h=None, worst=10):
        until = self.now if until_h is None else self.start + until_h * HOUR
        running = {id: self.meters.with_use(self.attempts[id]) for id in self.running}
        return waste.report(self.store.database, self.start + since_h * HOUR, until, worst, running)

    def report(self, *period, **terms):
        self.save()
        return self.stored(*period, **terms)


@pytest.fixture
def lab(store):
    return MeasuredLab(store)


def assert_close(found, expected, within=0.01):
    assert astuple(found) == pytest.approx(astuple(expected), abs=within)


def test_hours_are_set_beside_their_use_in_each_period_and_outlive_the_job(lab):
    job = lab.submit(gpus=2, cpus=4, mem="16G", name="Train")
    lab.work(2, (100, 50), cpus=3, gib=4)
    lab.work(2, (0,), cpus=0, gib=1)
    lab.finish(job)
    lab.submit(hold=True)  # the newest job is never removed
    whole, late = lab.report(), lab.report(3, 3.5)
    [user] = whole.users
    assert_close(user.gpu_hours, Hours(8, used=3, idle=5))
    assert_close(user.cpu_hours, Hours(16, used=6, idle=10))
    assert_close(user.mem_gib_hours, MemoryHours(64, used=16, untouched=48))
    assert_close(late.users[0].gpu_hours, Hours(1, idle=1))
    assert (user.worst_job.id, user.worst_job.name) == (str(job), "Train")
    assert whole.worst_jobs == [user.worst_job]
    assert lab.store.purge_jobs(lab.now + 1) == [job]
    assert (lab.stored(), lab.stored(3, 3.5)) == (whole, late)
    assert lab.stored(4, 5).users == []


def test_a_job_that_runs_counts_up_to_its_latest_reading(lab):
    lab.submit(gpus=1)
    lab.work(0.05, (25,))  # too briefly for a reading to be stored
    assert astuple(lab.report().users[0].gpu_hours) == (0.05, 0.0125, 0.0375, 0, 0, 0)


@only_sqlite
@pytest.mark.parametrize(
    ("gpus", "percents", "expected"),
    [
        (2, (), Hours(2, unknown=2)),
        (0.5, (80,), Hours(0.5, unknown=0.5)),  # it may have been a neighbour's work
        (0.5, (0,), Hours(0.5, idle=0.5)),
    ],
)
def test_what_no_reading_tells_of_is_unknown(lab, gpus, percents, expected):
    job = lab.submit(gpus=gpus)
    lab.work(1, percents)
    lab.finish(job)
    assert_close(lab.report().users[0].gpu_hours, expected)


@only_sqlite
def test_the_gpus_use_during_an_outage_of_the_server_is_unknown(lab):
    job = lab.submit(gpus=1)
    lab.work(61 / 60)
    lab.pass_time(5 * HOUR - 120)
    lab.meters = Meters()
    lab.restart()
    lab.work(61 / 60, (0,))
    lab.finish(job)
    assert_close(lab.report().users[0].gpu_hours, Hours(7, 1, 1, unknown=5), within=0.05)


def test_what_an_earlier_release_stored_is_unknown(where):
    with closing(Store(where)) as store:
        lab = MeasuredLab(store)
        for _ in range(2):
            job = lab.submit(gpus=1, mem="2G")
            lab.work(1, (0,))
            lab.finish(job)
        lab.save()
        assert len(store.purge_jobs(lab.now + 1)) == 1
        for step in (*BACK_TO_0011, "UPDATE alembic_version SET version_num = '0011'"):
            execute(store, step)
    with closing(Store(where)) as lab.store:
        report = lab.stored()
    [user] = report.users
    assert user.gpu_hours == user.cpu_hours == Hours(2, unknown=2)
    assert user.mem_gib_hours == MemoryHours(4, unknown=4)
    assert (user.worst_job, report.worst_jobs) == (None, [])


@only_sqlite
@pytest.mark.parametrize(
    ("options", "code", "cause", "failed"),
    [
        ({}, 1, Cause.EXITED, 2),
        ({"retries": 1}, 137, Cause.OUT_OF_MEMORY, 2),
        ({}, None, Cause.LOST, 2),
        ({"time": "2h"}, 143, Cause.TIME_LIMIT, 2),
        ({"checkpoint": "30m"}, 1, Cause.EXITED, 0.5),
        ({"checkpoint": "on-stop"}, 1, Cause.EXITED, 2),
        ({"checkpoint": "on-stop", "time": "2h"}, 143, Cause.TIME_LIMIT, 0),
        ({"checkpoint": "on-stop", "time": "2h"}, 137, Cause.TIME_LIMIT, 2),
    ],
)
def test_hours_lost_to_a_failure_are_not_also_idle(lab, options, code, cause, failed):
    job = lab.submit(gpus=1, **options)
    lab.work(2, (0,))
    lab.finish(job, code, cause)
    assert_close(lab.report().users[0].gpu_hours, Hours(2, idle=2 - failed, failed=failed))


@only_sqlite
def test_how_a_persons_session_ends_is_no_failure(lab):
    spec = JobSpec((RoleSpec("main", ("bash",), gpus=1),), terminal=TerminalSize())
    job = lab.apply(events.Submit(spec, User("ada")))
    lab.work(1, (0,))
    lab.finish(job, code=127)
    assert_close(lab.report().users[0].gpu_hours, Hours(1, idle=1))


@only_sqlite
@pytest.mark.parametrize("job_retries", [0, 1])
def test_a_gang_loses_the_hours_of_every_task_even_if_it_succeeds_later(lab, job_retries):
    job = lab.submit(gpus=1, tasks=4, job_retries=job_retries)
    lab.work(1)
    lab.finish(job, code=1, count=1)
    lab.finish_stopping()
    if not job_retries:
        lab.retry(job)
    lab.pass_time(5)
    lab.work(1)
    lab.finish(job)
    assert_close(lab.report().users[0].gpu_hours, Hours(8, used=4, failed=4))


@only_sqlite
@pytest.mark.parametrize("action", [Lab.cancel, Lab.requeue])
def test_what_a_person_stops_has_not_failed(lab, action):
    job = lab.submit(gpus=1, tasks=2)
    lab.work(1, (50,))
    action(lab, job)
    lab.finish_stopping()
    assert_close(lab.report().users[0].gpu_hours, Hours(2, used=1, idle=1))


@only_sqlite
def test_only_the_work_since_a_checkpoint_is_lost_to_preemption(lab):
    lab.submit(gpus=2, tasks=2, checkpoint="30m")
    lab.work(1.5, (0,))
    lab.work(0.5)
    lab.submit(gpus=4, queue="a", user="grace")
    lab.finish_stopping()
    assert_close(lab.report().users[0].gpu_hours, Hours(8, idle=6, preempted=2), within=0.1)


def test_a_moved_job_is_listed_once_and_its_hours_stay_in_their_queues(lab):
    job = lab.submit(gpus=1)
    lab.work(1, (0,))
    lab.move(job, "a")
    lab.work(2, (50,))
    report = lab.report()
    assert {it.queue: round(it.worst_job.gpu_hours.allocated) for it in report.users} == {
        "root.default": 1,
        "root.a": 2,
    }
    [worst] = report.worst_jobs
    assert (worst.queue, worst.gpu_hours.idle) == ("root.a", pytest.approx(2, abs=0.02))


@only_sqlite
def test_the_worst_come_first_and_their_number_changes_no_total(lab):
    jobs = [lab.submit(gpus=gpus, user=user) for gpus, user in [(0, "x"), (1, "y"), (3, "z")]]
    lab.work(0.1, (0,), cpus=0)
    report = lab.report()
    assert [each.user for each in report.users] == ["z", "y", "x"]
    assert [int(each.id) for each in report.worst_jobs] == jobs[::-1]
    for worst in (0, 1):
        few = lab.stored(worst=worst)
        assert (few.users, few.worst_jobs) == (report.users, report.worst_jobs[:worst])


def test_every_hour_of_rota_usage_is_counted_once_however_the_time_is_cut(lab):
    random = Random(1)
    for _ in range(30):
        terms = {"queue": random.choice(["a", "default"]), "user": random.choice("xy")}
        terms |= random.choice([{}, {"tasks": 2}, {"checkpoint": "5m"}, {"retries": 1}])
        lab.submit(gpus=random.choice([0, 0.5, 1, 2]), mem="2G", **terms)
        percents = random.choice([(), (0,), (30, 100)])
        lab.work(random.choice([0, 0.05, 0.3]), percents, random.random() * 2, random.randint(1, 3))
        lab.pass_time(random.choice([0, 7, 900]))
        lab.finish_stopping()
        if random.random() < 0.6 and lab.running:
            lab.end(random.choice(sorted(lab.running)), code=random.choice([0, 0, 1]))

    def parts(report):
        return [
            sum(figures)
            for key in ("gpu_hours", "cpu_hours", "mem_gib_hours")
            for figures in zip(*(astuple(getattr(it, key)) for it in report.users), strict=True)
        ]

    whole = lab.report()
    assert all(parts(whole))
    halves = zip(parts(lab.stored(0, 2.345)), parts(lab.stored(2.345)), strict=True)
    assert [*map(sum, halves)] == pytest.approx(parts(whole))
    users = {(each.queue, each.user): each for each in whole.users}
    for billed in lab.store.usage.totals(lab.start, lab.now):
        user = users[billed.queue, billed.user]
        assert user.gpu_hours.preempted == pytest.approx(billed.lost_gpu_hours)
        for key in ("gpu_hours", "cpu_hours", "mem_gib_hours"):
            allocated, *rest = astuple(getattr(user, key))
            assert [allocated, sum(rest)] == pytest.approx([getattr(billed, key)] * 2)
