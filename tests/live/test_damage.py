"""State that has been removed, replaced or damaged behind the server's back."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.live import gate, is_alive, until, words_in


def execute(site, statement):
    with closing(sqlite3.connect(site.home / "rota.db")) as database, database:
        return database.execute(statement).fetchall()


def test_a_job_never_shows_the_output_of_another_databases_job(site):
    database, away = site.home / "rota.db", site.folder / "away.db"
    site.rota("run", "echo", "OLD")
    site.rota("down")
    database.rename(away)
    assert site.rota("run", "echo", "new").stdout == "new\n"
    [kept] = site.home.glob("logs-set-aside-*/1.v1")
    assert b"OLD" in kept.read_bytes()

    site.rota("down")
    away.rename(database)
    site.rota("up")
    assert "new" not in site.rota("logs", "1").stdout
    assert sorted(b"OLD" in each.read_bytes() for each in site.home.glob("logs-set*/*")) == [0, 1]


def test_a_restored_database_keeps_its_own_logs_and_no_later_ones(site):
    site.rota("run", "echo", "first")
    site.rota("down")
    shutil.copy(site.home / "rota.db", site.folder / "backup.db")
    site.rota("run", "echo", "OLD")
    site.rota("down")
    shutil.copy(site.folder / "backup.db", site.home / "rota.db")
    assert site.rota("run", "echo", "new").stdout == "new\n"
    assert site.rota("logs", "1").stdout == "first\n"


def test_the_server_listens_again_when_its_sockets_are_removed(site):
    server = site.server("--shared")
    site.agent("n", "--allow-root")
    site.shell("echo $$ > pid; exec sleep 600")
    [pid] = words_in(site.folder / "pid")
    (shared := site.folder / "machine.sock").unlink()
    until(shared.exists)
    assert shared.stat().st_mode & 0o777 == 0o666
    (site.home / "rota.sock").unlink()
    assert "1 of 1 online" in site.rota("doctor", env={"ROTA_MACHINE_SOCKET": ""}).stdout
    (site.home / "rota.sock").unlink()
    site.rota("down", "--force")
    assert (server.wait(), is_alive(pid)) == (0, False)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE jobs SET admitted = substr(admitted, 1, 40) WHERE id = 1",
        "UPDATE jobs SET retry = x'ff00' WHERE id = 1",
        "UPDATE attempts SET record = '{}' WHERE job = 1",
        "UPDATE attempts SET record = replace(record, 'main', 'other') WHERE job = 1",
        "DELETE FROM environment_pieces WHERE variables LIKE '%ONLY_IN_ONE%' OR instr(variables, 'ONLY_IN_ONE')",
    ],
)
def test_a_damaged_job_is_failed_and_reported_and_the_others_go_on(site, damage):
    server, _ = site.server(), site.agent("n", "--cpus", "4")
    damaged = site.shell("echo $$ > pid; exec sleep 600", env={"ONLY_IN_ONE": "x"})
    sound, dependent = site.shell(gate("go")), site.shell("true", after=damaged)
    [pid] = words_in(site.folder / "pid")
    site.kill(server)
    execute(site, damage)
    site.server()
    assert "stored record is damaged" in site.rota("status", damaged).stdout
    until(lambda: not is_alive(pid))
    (site.folder / "go").touch()
    site.rota("wait", sound)
    assert [(job["id"], job["state"]) for job in site.json("ps")] == [
        (damaged, "failed"),
        (sound, "succeeded"),
        (dependent, "cancelled"),
    ]
    until(lambda: site.state_of("n") == "online")
    assert f"job {damaged}" in site.rota("doctor").stdout
    assert "Traceback" not in (site.folder / "server.log").read_text()


def test_other_damaged_records_stop_nothing_else(site):
    site.rota("run", "echo", "kept")
    site.rota("down")
    for table, column in (("jobs", "admitted"), ("nodes", "record"), ("events", "record")):
        execute(site, f"UPDATE {table} SET {column} = '{{'")
    execute(site, "UPDATE summaries SET name = CAST(x'74ff' AS text)")
    execute(site, "INSERT INTO tokens VALUES ('abc', '[')")
    execute(site, "INSERT OR REPLACE INTO settings VALUES ('queue_file', 'queues: [')")
    assert "start with --config" in site.rota("up", code=1).stderr
    site.rota("up", "--config", site.write("q.yaml", "order: fifo"))
    assert "succeeded: its stored record is damaged" in site.rota("status", "1").stdout
    assert site.rota("logs", "1").stdout == "kept\n"
    assert "is damaged" in site.rota("events").stdout
    assert "was damaged; resume it" in site.rota("nodes").stdout


def test_doctor_finds_a_damaged_page_and_the_server_can_still_be_stopped(site):
    site.rota("run", "true")
    site.rota("down")
    [(page, size)] = execute(
        site,
        "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = 'summaries'",
    )
    site.rota("doctor")
    with (site.home / "rota.db").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xa5" * size)
    assert "restore a backup" in site.rota("doctor", code=1).stdout

    site.rota("up")
    assert "restore a backup" in site.rota("submit", "true", code=1).stderr
    elsewhere = {
        "ROTA_HOME": str(site.folder / "other"),
        "ROTA_SERVER": str(site.home / "rota.sock"),
    }
    for env in ({}, elsewhere):
        assert site.rota("doctor", code=1, env=env).stdout.count("is damaged") == 1
    execute(
        site, "CREATE TRIGGER broken BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'no'); END"
    )
    assert "the cluster is down" in site.rota("down").stderr


def test_a_damaged_log_is_read_up_to_the_damage_and_says_so(site):
    site.rota("run", "echo", "sound")
    with (site.home / "logs/1.v1").open("ab") as log:
        log.write(b"\0\0\0\4junk")
    done = site.rota("logs", "1", code=2)
    assert (done.stdout, "damaged there" in done.stderr) == ("sound\n", True)


def test_a_job_that_runs_again_after_a_restore_shows_its_new_output(site):
    site.rota("up", "--name", "n")
    site.rota("node", "drain", "n")
    job = site.submit("cat", "input")
    site.rota("down")
    shutil.copy(site.home / "rota.db", site.folder / "backup.db")
    for text in ("first", "2nd"):
        site.write("input", text)
        shutil.copy(site.folder / "backup.db", site.home / "rota.db")
        site.rota("up")
        site.rota("node", "resume", "n")
        assert site.output(job) == text
        site.rota("down")
