import asyncio
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from rota.model import events
from rota.model.effects import Changes
from rota.model.errors import InputError, RotaError, UnavailableError
from rota.model.protocol import Output
from rota.model.records import AttemptId, User
from rota.model.spec import JobSpec, RoleSpec
from rota.server.writer import Writer
from rota.store import schema
from rota.store.database import open_database
from rota.store.logs import Logs
from rota.store.store import Store
from tests.support.lab import Lab

HOUR = 3600
SUBMIT = events.Submit(JobSpec((RoleSpec("main", ("true",)),)), User("ada"))


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "rota.db")) as store:
        yield store


def test_the_migrations_give_the_schema_that_the_code_expects(tmp_path):
    with open_database(tmp_path / "rota.db").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_database_from_a_newer_release_is_refused(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "rota.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(RotaError, match="newer rota"):
        Store(tmp_path / "rota.db")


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
    store.commit(Changes(lab.records, lab.attempts, lab.infos, "order: fair"))
    assert store.jobs() == [lab.records[live], lab.records[done]]
    assert store.jobs(ended=False) == [lab.records[live]]
    assert store.attempts(done) == [
        lab.attempts[id] for id in sorted(lab.attempts) if id.job == done
    ]
    assert store.final_states([done, live, 99]) == {done: "succeeded"}
    assert (store.nodes(), store.queue_file()) == (list(lab.infos.values()), "order: fair")


def test_usage_counts_only_the_part_within_the_period(store):
    lab = Lab(gpus=8)
    start = lab.now
    ended = lab.submit(gpus=4, cpus=2, mem="8G")
    lab.submit(user="grace", gpus=1)
    lab.pass_time(2 * HOUR)
    lab.finish(ended)
    store.commit(Changes(lab.records, lab.attempts))
    found = store.usage(start + HOUR / 2, start + 3 * HOUR)
    assert [(each.user, each.gpu_hours, each.cpu_hours, each.mem_gib_hours) for each in found] == [
        ("ada", 6, 3, 12),
        ("grace", 2.5, 2.5, 0),
    ]
    assert store.usage(0, start) == []


def test_events_that_arrive_together_share_one_commit(store):
    commits = []

    async def submit_many():
        writer = Writer(store, commits.append, lambda: None)
        return await asyncio.gather(*(writer.request(SUBMIT) for _ in range(100)))

    assert asyncio.run(submit_many()) == list(range(1, 101))
    assert [len(each.changes.jobs) for each in commits if each.changes] == [100]


def test_a_submission_that_cannot_be_committed_is_not_acknowledged_and_leaves_no_trace(
    store, tmp_path
):
    def execute(statement):
        with closing(sqlite3.connect(tmp_path / "rota.db")) as database:
            database.execute(statement)

    async def submit_twice():
        writer = Writer(store, lambda outcome: None, lambda: None)
        execute("CREATE TRIGGER broken BEFORE INSERT ON jobs BEGIN SELECT RAISE(ABORT, 'no'); END")
        with pytest.raises(UnavailableError, match="could not write"):
            await writer.request(SUBMIT)
        assert not writer.cluster.jobs
        execute("DROP TRIGGER broken")
        return await writer.request(SUBMIT)

    assert asyncio.run(submit_twice()) == 1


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
