import asyncio
from contextlib import closing
from random import Random

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec import json
from msgspec.structs import replace
from sqlalchemy import select, update

from rota.model import events
from rota.model.effects import Changes
from rota.model.errors import DeposedError, InputError, RotaError, UnavailableError
from rota.model.protocol import Exited, Output
from rota.model.records import AttemptId, Cause, Exit, State, User
from rota.model.requests import Update
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.server.writer import Writer
from rota.store import schema
from rota.store.environments import without_environments
from rota.store.job_lists import JobFilter
from rota.store.logs import Logs
from rota.store.store import Store
from tests.support.lab import Lab

HOUR = 3600
_LATER_TABLES = ("summaries", "environments", "environment_pieces", "stays", "past_use", "runs")
BACK_TO_0013 = [f"ALTER TABLE jobs DROP COLUMN {name}" for name in ("paused_s", "paused_at")]
BACK_TO_0011 = (
    *BACK_TO_0013,
    "DROP TABLE calls",
    *(
        f"ALTER TABLE {table} DROP COLUMN {name}"
        for table in ("attempts", "past_use")
        for name in ("failed_from", "peak_mem_bytes", "marks")
    ),
    *(f"ALTER TABLE past_use DROP COLUMN {name}" for name in ("job", "name")),
)
BACK_TO_0003 = (
    *BACK_TO_0011,
    "ALTER TABLE attempts DROP COLUMN lost_from",
    *(f"DROP TABLE {name}" for name in (*_LATER_TABLES, "let_down")),
    *(f"ALTER TABLE jobs DROP COLUMN {name}" for name in ("later_turn", "requeued_at")),
    "ALTER TABLE attempts DROP COLUMN gpu_model",
)
SUBMIT = events.Submit(JobSpec((RoleSpec("main", ("true",)),)), User("ada"))


def execute(store, statement):
    with store.database.writing() as connection:
        connection.exec_driver_sql(statement)


def writer_on(store, on_commit=lambda *_: None):
    return Writer(store, None, on_commit, lambda: None, pytest.fail)


def test_the_migrations_give_the_schema_that_the_code_expects(store):
    with store.database.writing() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_database_from_a_newer_release_is_refused(where):
    with closing(Store(where)) as store:
        execute(store, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(RotaError, match="newer rota"):
        Store(where)


def test_a_damaged_database_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "rota.db").write_bytes(junk := b"not a database" * 100)
    with pytest.raises(RotaError, match="cannot open"):
        Store(path)
    assert path.read_bytes() == junk


def test_records_come_back_as_they_went_in(store):
    lab = Lab(gpus=2)
    done, live = lab.submit(array="0-1", gpus=1, retries=1), lab.submit(mem="1G")
    lab.finish(done, code=1)
    lab.finish(done)
    store.commit(
        Changes(lab.records, lab.attempts, lab.nodes, "order: fair", new_jobs=[done, live])
    )
    assert [job for job, _ in store.unfinished(lab.now)] == [lab.records[live]]
    admitted = lab.records[done].admitted
    bare = replace(admitted, spec=without_environments(admitted.spec))
    assert list(store.jobs(ended=True)) == [replace(lab.records[done], admitted=bare)]
    assert store.attempts(done) == [
        lab.attempts[id] for id in sorted(lab.attempts) if id.job == done
    ]
    assert store.final_states([done, live, 99]) == {done: "succeeded"}
    assert (store.nodes(), store.queue_file()) == (list(lab.nodes.values()), "order: fair")


def test_a_job_is_read_back_as_it_is_after_each_step_of_its_life(store):
    lab = Lab(gpus=1)
    first, job = lab.submit(gpus=1), lab.submit(gpus=1, job_retries=1, retries=0)
    store.commit(Changes(lab.records, new_jobs=[first, job]))
    for step in (
        lambda: lab.finish(first),
        lambda: lab.update(job, name="Renamed"),
        lambda: lab.finish(job, code=1),
        lambda: lab.apply(events.OutputLost(lab.live(job)[0], "the disk is full")),
        lambda: lab.finish(job),
        lambda: lab.retry(job),
        lambda: lab.finish(job),
    ):
        before = lab.records[job]
        step()
        assert lab.records[job] != before
        store.commit(Changes({job: lab.records[job]}))
        assert store.whole(job)[0] == lab.records[job]
    assert [each.id for each in store.search(JobFilter(name="renamed"), None, 10)] == [job]


def test_usage_counts_only_the_part_within_the_period(store):
    lab = Lab(gpus=8)
    start = lab.now
    ended = lab.submit(gpus=4, cpus=2, mem="8G")
    lab.submit(user="grace", gpus=1)
    lab.pass_time(2 * HOUR)
    lab.finish(ended)
    store.commit(Changes(lab.records, lab.attempts))
    found = store.usage.totals(start + HOUR / 2, start + 3 * HOUR)
    assert [(each.user, each.gpu_hours, each.cpu_hours, each.mem_gib_hours) for each in found] == [
        ("ada", 6, 3, 12),
        ("grace", 2.5, 2.5, 0),
    ]
    assert store.usage.totals(0, start) == []


def test_usage_by_model_and_queue_outlives_the_jobs(store):
    lab = Lab("queues: {a: , b: }", models=["A100"] * 2)
    lab.add_node("other", models=["T4"])
    jobs = [lab.submit(gpus=gpus, queue="a") for gpus in ("A100:2", "T4:1")]
    lab.pass_time(HOUR)
    for job in jobs:
        lab.finish(job)
    lab.submit(queue="b")
    store.commit(Changes(lab.records, lab.attempts))
    before = store.usage.totals(lab.now - HOUR / 2, lab.now)
    assert before[0].gpu_hours_by_model == {"A100": 1, "T4": 0.5}
    assert sorted(store.purge_jobs(lab.now + 1)) == jobs
    assert store.usage.totals(lab.now - HOUR / 2, lab.now) == before


def lab_that_has_lost_work(**saving):
    lab = Lab("preempt_within: 0\nqueues: {a: {guarantee: 100%}, b: }", gpus=2)
    victim = lab.submit(queue="b", gpus=2, cpus=3, **saving)
    lab.pass_time(4 * HOUR)
    owner = lab.submit(queue="a", gpus=1)
    lab.finish_stopping()
    lab.pass_time(HOUR)
    lab.cancel(victim)
    lab.finish(owner)
    return lab


@pytest.mark.parametrize(
    ("checkpoint", "hours"), [(None, [1, 1, 1, 1, 0]), ("90m", [0, 0, 0.5, 1, 0])]
)
def test_lost_hours_count_in_the_periods_of_the_lost_work_and_outlive_the_jobs(
    store, checkpoint, hours
):
    lab = lab_that_has_lost_work(checkpoint=checkpoint)
    store.commit(Changes(lab.records, lab.attempts))
    for _ in range(2):
        found = store.usage.by_period(lab.now - 5 * HOUR, HOUR, 5, lab.now)
        assert [sum(each.lost_gpu_hours for each in rows) / 2 for rows in found] == hours
        assert [sum(each.lost_cpu_hours for each in rows) / 3 for rows in found] == hours
        store.purge_jobs(lab.now + 1)


def test_preempted_attempts_of_an_earlier_schema_count_as_lost(where):
    lab = lab_that_has_lost_work()
    with closing(Store(where)) as store:
        store.commit(Changes(lab.records, lab.attempts, lab.nodes))
        for step in (*BACK_TO_0003, "UPDATE alembic_version SET version_num = '0003'"):
            execute(store, step)
    with closing(Store(where)) as store:
        assert [each.lost_gpu_hours for each in store.usage.totals(0, lab.now)] == pytest.approx(
            [0, 8]
        )


def test_jobs_of_an_earlier_schema_gain_their_pauses(where):
    lab = Lab()
    jobs = rerun, held, _ = [lab.submit() for _ in range(3)]
    lab.pass_time(12)
    lab.finish(rerun, 1)
    lab.hold(held)
    lab.requeue(held)
    lab.finish_stopping()
    lab.pass_time(540)
    lab.retry(rerun)
    lab.pass_time(12)
    lab.finish(rerun)
    expected = [(540, None), (0, lab.now - 552), (0, None)]
    with closing(Store(where)) as store:
        store.commit(Changes(lab.records, lab.attempts, lab.nodes))
        assert [(it.paused_s, it.paused_at) for it in map(store.job, jobs)] == expected
        for step in (*BACK_TO_0013, "UPDATE alembic_version SET version_num = '0013'"):
            execute(store, step)
    with closing(Store(where)) as store:
        assert [(it.paused_s, it.paused_at) for it in map(store.job, jobs)] == expected
        assert [each.paused_s for each in store.summaries(True, None, 9)] == [540]


def test_attempts_of_an_earlier_schema_take_their_nodes_gpu_model(where):
    lab = Lab(models=["A100"])
    lab.submit(gpus=1)
    with closing(Store(where)) as store:
        store.commit(Changes(lab.records, lab.attempts, lab.nodes))
        for step in (*BACK_TO_0003, "UPDATE alembic_version SET version_num = '0003'"):
            execute(store, step)
    with closing(Store(where)) as store:
        assert store.usage.totals(0, lab.now + HOUR)[0].gpu_hours_by_model == pytest.approx(
            {"A100": 1}
        )


def test_usage_by_period_is_each_attempts_overlap_with_it(store):
    lab, random = Lab(gpus=64), Random(1)
    start, running = lab.now + 1000, []
    for _ in range(40):
        running.append(lab.submit(gpus=random.randint(1, 2), cpus=0.1))
        lab.pass_time(random.choice([1, 200, 600, 2000]))
        if random.random() < 0.8:
            lab.finish(running.pop(random.randrange(len(running))))
    store.commit(Changes(lab.records, lab.attempts))

    def gpu_hours(since, until):
        return sum(
            max(0, min(until, each.ended_at or lab.now) - max(since, each.allocated_at))
            * len(each.gpus)
            / HOUR
            for each in lab.attempts.values()
        )

    found = store.usage.by_period(start, 600, 70, lab.now)
    assert [sum(each.gpu_hours for each in period) for period in found] == pytest.approx(
        [gpu_hours(start + 600 * at, start + 600 * (at + 1)) for at in range(70)]
    )


def test_jobs_stored_by_an_earlier_schema_can_be_searched(where):
    lab = Lab()
    failed, waiting = lab.submit(name="Écho 1"), lab.submit(name="écho 2")
    lab.finish(failed, code=1)
    with closing(Store(where)) as store:
        store.commit(Changes(lab.records, lab.attempts))
        for step in (
            *BACK_TO_0003,
            "DROP TABLE events",
            "DROP INDEX jobs_to_search",
            "ALTER TABLE jobs DROP COLUMN name",
            "ALTER TABLE jobs DROP COLUMN ended_as",
            "UPDATE alembic_version SET version_num = '0002'",
        ):
            execute(store, step)
    with closing(Store(where)) as store:
        assert [
            [job.id for job in store.search(wanted, None, 9)]
            for wanted in (
                JobFilter(name="*ÉCHO*"),
                JobFilter(state=State.FAILED),
                JobFilter(name="%"),
            )
        ] == [[waiting, failed], [failed], []]


def test_verdicts_that_were_stored_as_words_gain_their_codes(where):
    expected = {
        "cancelled by ada": ("cancelled-by-user", "ada"),
        "it was to run after job 1, which failed": ("dependency-failed", ""),
        "2 of 1,000 tasks did not run": ("tasks-left-out", ""),
        "cancelled by its master, whose password is hunter2": ("ended", ""),
    }
    lab = Lab(nodes=0)
    for words in expected:
        lab.apply(events.Cancel(lab.submit(), words))
    with closing(Store(where)) as store:
        store.commit(Changes(lab.records, new_jobs=[*lab.records]))
        for step in BACK_TO_0011:
            execute(store, step)
        for table in ("attempts", "past_use"):
            execute(store, f"ALTER TABLE {table} DROP COLUMN lost_from")
        execute(store, "UPDATE alembic_version SET version_num = '0009'")
    with closing(Store(where)) as store:
        verdicts = [each.verdict for each in store.summaries(True, None, 9)]
    assert {each.message: (each.code, each.cancelled_by) for each in verdicts} == expected


def test_events_that_arrive_together_share_one_commit(store):
    commits = []

    async def submit_many():
        writer = writer_on(store, lambda outcome, _: commits.append(outcome))
        return await asyncio.gather(*(writer.request(SUBMIT) for _ in range(100)))

    assert asyncio.run(submit_many()) == list(range(1, 101))
    assert [len(each.changes.jobs) for each in commits if each.changes] == [100]


def test_a_submission_that_cannot_be_committed_is_not_acknowledged_and_leaves_no_trace(store):
    async def submit_thrice():
        writer = writer_on(store)
        await writer.request(SUBMIT)
        execute(store, "CREATE UNIQUE INDEX obstacle ON jobs (owner)")
        with pytest.raises(UnavailableError, match="could not write"):
            await writer.request(SUBMIT)
        assert list(writer.cluster.jobs) == [1]
        execute(store, "DROP INDEX obstacle")
        return await writer.request(SUBMIT)

    assert asyncio.run(submit_thrice()) == 2


def test_submissions_with_one_key_are_one_job_even_in_one_batch(store):
    async def submit_twice():
        writer, keyed = writer_on(store), replace(SUBMIT, key="k")
        return await asyncio.gather(writer.request(keyed), writer.request(keyed))

    assert asyncio.run(submit_twice()) == [1, 1]
    assert [store.jobs_with_keys(user, ["k", "x"]) for user in ("ada", "grace")] == [{"k": 1}, {}]


def test_old_jobs_are_purged_but_no_id_is_given_twice(store):
    lab = Lab()
    old, waiting, newest = lab.submit(), lab.submit(), lab.submit()
    lab.finish(old)
    lab.finish(newest)
    store.commit(Changes(lab.records, lab.attempts))
    assert store.purge_jobs(lab.now - 1) == []
    assert store.purge_jobs(lab.now + 1) == [old]
    assert ([job.id for job in store.jobs()], store.attempts(old)) == ([newest, waiting], [])


def test_a_later_turn_and_who_was_let_down_are_stored(store):
    lab = Lab()
    leader = lab.submit()
    follower, requeued = lab.submit(after=str(leader)), lab.submit()
    lab.finish(leader, code=1)
    lab.requeue(requeued)
    lab.finish_stopping()
    for _ in range(2):
        store.commit(Changes(lab.records, lab.attempts))
    assert store.job(requeued).later_turn == lab.records[requeued].turn
    assert store.let_down_by(leader) == [follower]
    store.purge_jobs(lab.now + 1)
    assert store.let_down_by(leader) == []


def test_snapshots_are_their_owners_and_stay_while_needed(store):
    for digest in ("needed", "spent"):
        store.snapshots.add("ada", digest, b"\0data", now=1)
    store.snapshots.purge(2, {"needed"})
    assert [store.snapshots.get("ada", digest) for digest in ("needed", "spent")] == [
        b"\0data",
        None,
    ]
    assert not store.snapshots.has("grace", "needed")
    assert [store.snapshots.size_bytes(user) for user in ("ada", "grace")] == [5, 0]


@pytest.mark.parametrize("way", ["its session ends", "it has only lost the lock"])
def test_an_old_leader_cannot_write(postgres, way):
    url = postgres.new_database()
    with closing(Store(url)) as old:
        if way == "its session ends":
            postgres.end_sessions(url)
        else:
            execute(old, "SELECT pg_advisory_unlock_all()")
        with closing(Store(url)) as new:
            for _ in range(2):
                with pytest.raises(DeposedError):
                    old.commit(Changes(config_source="stale"))
            assert new.queue_file() == ""


def test_logs_drop_repeats_and_mend_a_torn_end(tmp_path):
    attempt = AttemptId(1, "main", 0, 1)
    one, two = Output(attempt, "stdout", 3, b"one"), Output(attempt, "stderr", 6, b"two")
    logs = Logs(tmp_path)
    logs.append(one)
    logs.append(two)
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-2])
    logs = Logs(tmp_path)
    assert logs.held(attempt) == 3
    for output in (one, two, two):
        logs.append(output)
    chunks, cursor, _ = logs.read(1, 0)
    assert [(each.stream, each.data) for each in chunks] == [("stdout", b"one"), ("stderr", b"two")]
    assert logs.read(1, cursor) == ([], cursor, False)
    with pytest.raises(InputError, match="not a cursor"):
        logs.read(1, 5)


@pytest.mark.parametrize("lost_bytes", [0, 5, 900_000])
def test_a_long_log_is_taken_up_from_its_bookmark_as_it_would_be_from_its_start(
    tmp_path, lost_bytes
):
    logs, attempts = Logs(tmp_path), [AttemptId(1, "main", index, 1) for index in range(3)]
    logs.append(Output(attempts[0], "stdout", 1, b"x"))
    for at in range(1, 500):
        logs.append(Output(attempts[1 + at % 2], "stdout", 10_000 * at, bytes(10_000)))
    assert logs.read(1, logs.near_end(1))[0][0].end > 2_500_000
    (file := tmp_path / "1.v1").write_bytes(file.read_bytes()[: -lost_bytes or None])
    quick = list(map(Logs(tmp_path).held, attempts))
    (tmp_path / "1.bookmark").unlink(missing_ok=True)
    assert quick == list(map(Logs(tmp_path).held, attempts))


def test_an_id_that_was_promised_is_not_given_again_after_a_restart(store):
    async def promise():
        with closing(writer_on(store)) as writer:
            return await writer.request(events.PromiseId("ada"))

    assert [asyncio.run(promise()) for _ in range(2)] == [1, 2]


def pieces_in(store):
    return store.database.read(select(schema.environment_pieces))


def test_like_environments_are_stored_once_and_go_when_the_last_job_is_old(store):
    lab, env = Lab(), {f"V{number}": f"{number:0100}" for number in range(5000)}
    old, new = (lab.submit(env={**env, "V2500": word}) for word in ("secret", "other"))
    store.commit(Changes(lab.records, lab.attempts, new_jobs=[old, new]))
    assert sum(len(row.variables) for row in pieces_in(store)) < 1.2 * len(str(env))
    restored = [job for job, _ in store.unfinished(lab.now)]
    assert restored == [lab.records[old], lab.records[new]]
    assert list(restored[0].admitted.spec.roles[0].env) == list(env)

    lab.finish(old)
    store.commit(Changes(lab.records, lab.attempts))
    assert not store.environments.purge(lab.now)
    assert store.environments.purge(lab.now + 1)
    assert not any(b"secret" in row.variables for row in pieces_in(store))
    assert [job for job, _ in store.unfinished(lab.now)] == [lab.records[new]]


def test_environments_in_the_rows_of_an_earlier_schema_are_moved_out(where):
    lab = Lab()
    sound, damaged = lab.submit(env={"KEY": "hush é"}, priority=3, name="Écho"), lab.submit()
    with closing(Store(where)) as store:
        store.commit(Changes(lab.records, lab.attempts))
        with store.database.writing() as connection:
            for id, admitted in (
                (sound, json.encode(lab.records[sound].admitted)),
                (damaged, b"{"),
            ):
                connection.execute(update(schema.jobs).filter_by(id=id).values(admitted=admitted))
        for step in BACK_TO_0003:
            execute(store, step)
        execute(store, "UPDATE alembic_version SET version_num = '0003'")
    with closing(Store(where)) as store:
        assert [job for job, _ in store.unfinished(lab.now)] == [lab.records[sound]]
        assert "hush" not in repr(store.job(sound))
        failed, waiting = store.summaries(None, None, 9)
        assert (waiting.name, waiting.priority, failed.verdict.state) == ("Écho", 3, "failed")


def test_a_gap_in_output_is_marked_once_and_remembered(tmp_path):
    attempt, logs = AttemptId(1, "main", 0, 1), Logs(tmp_path)
    assert logs.append(Output(attempt, "stdout", 3, b"one")) == ""
    for _ in range(2):
        assert logs.append(Output(attempt, "stdout", 2054, b"two", "it was wet")) == "it was wet"
    exited = Exited(attempt, 0, Exit(Cause.EXITED, 0), output_bytes=2054)
    assert Logs(tmp_path).finish(exited) == "it was wet"
    assert [each.data for each in logs.read(1, 0)[0]] == [
        b"one",
        b"\nrota: 2 KiB of output was lost here: it was wet\n",
        b"two",
    ]


def test_a_moved_jobs_hours_stay_in_the_queues_where_they_were_used(store):
    lab = Lab("queues: {a: , b: }", gpus=8)
    start, job = lab.now, lab.submit(queue="a", array="0-1", gpus=2)
    lab.pass_time(HOUR)
    lab.finish(job, count=1)
    moves = []
    for queue, hours in (("b", 2), ("a", 4), ("b", 8)):
        lab.pass_time(HOUR * hours)
        outcome = lab.cluster.apply(
            events.Tick(lab.now), events.Amend(job, User("ada"), Update(queue=queue))
        )
        lab.records |= outcome.changes.jobs
        moves += outcome.changes.moves
    store.commit(Changes(lab.records, lab.attempts, moves=moves))

    def gpu_hours(since):
        return {each.queue: each.gpu_hours for each in store.usage.totals(since, lab.now + HOUR)}

    assert gpu_hours(start) == pytest.approx({"root.a": 2 + 2 * (3 + 8), "root.b": 2 * (4 + 1)})
    assert gpu_hours(lab.now - HOUR) == pytest.approx({"root.a": 2, "root.b": 2})
    recalled = [
        (each.queue, (each.until - each.since) / HOUR) for each in store.usage.past(0, lab.now)
    ]
    assert sorted(each for each in recalled if each[1]) == [
        *(("root.a", hours) for hours in (1, 3, 8)),
        ("root.b", 4),
    ]


def test_a_changed_environment_is_noticed_and_the_next_submission_mends_it(store):
    lab = Lab()
    first = lab.submit(env={"KEY": "right"})
    store.commit(Changes(lab.records, new_jobs=[first]))
    with store.database.writing() as connection:
        connection.execute(update(schema.environment_pieces).values(variables=b'{"KEY":"wrong"}'))
    assert (list(store.unfinished(lab.now)), store.damaged_jobs) == ([], [first])
    second = lab.submit(env={"KEY": "right"})
    store.commit(Changes({second: lab.records[second]}, new_jobs=[second]))
    assert [job for job, _ in store.unfinished(lab.now)] == [lab.records[second]]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1", "EUC_TW"])
def test_a_database_that_is_not_in_utf8_is_refused_with_the_fix(postgres, encoding):
    with pytest.raises(RotaError, match=f"encoding {encoding}, and rota needs UTF-8.*createdb"):
        Store(postgres.new_database(encoding))


def test_the_encoding_of_the_environment_does_not_count(postgres, monkeypatch):
    url = postgres.new_database()
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    with closing(Store(url)) as store:
        store.set_setting("name", "学习")
        assert store.setting("name") == "学习"
