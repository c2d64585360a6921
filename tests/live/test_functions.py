"""What `rota.Executor` adds to a pool: jobs, their faults, other interpreters and other users."""

import getpass
import os
import pickle
import pwd
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import venv
from concurrent import futures
from contextlib import closing
from pathlib import Path

import cloudpickle
import pytest
from msgspec import msgpack

import rota
from rota.client.functions import script
from rota.model import calls
from tests.live.test_containers import join, lab_with
from tests.support import callables as its
from tests.support.images import make_root
from tests.support.live import Site, until, words_in
from tests.support.needs import require

QUEUES = "{preempt_by_priority: true, min_run: 0s, queues: {default: {admins: [steward]}}}"


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    """Its node and its users come over TLS, as from other machines."""
    with closing(Site(tmp_path_factory.mktemp("head"))) as site:
        site.address, join = site.listen("--config", site.write("queues.yaml", QUEUES))
        far = {"ROTA_HOME": str(site.folder / "far")}
        site.agent("far", *join[1:], "--allow-root", "--cpus", "4", "--gpus", "2", env=far)
        site.owner = rota.Client(site.address, site.token("--user", getpass.getuser()))
        yield site


@pytest.fixture
def executor(head):
    yield lambda **options: rota.Executor(client=head.owner, **options)
    head.clear()


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


def begun(gate):
    [pid] = words_in(mark := Path(f"{gate}.begun"))
    mark.unlink()
    return int(pid)


def ask(client, method, path, body=None, **query):
    return client._transport.call(method, path, object, body, **query)


def stored_rows(site):
    with closing(sqlite3.connect(site.home / "rota.db")) as database:
        return database.execute("SELECT count(*) FROM calls").fetchone()[0]


def test_a_map_is_one_array_with_the_options_and_leaves_nothing_stored(head, executor):
    def seen(name):
        return os.environ[name]

    with executor(gpus=1, time="1h", env={"COLOUR": "red"}, max_running=1) as it:
        assert [*it.map(seen, ["COLOUR", "CUDA_VISIBLE_DEVICES"])] == ["red", "0"]
    [job] = head.owner.overview(name="seen")
    assert (job.state, job.array, job.max_running, job.time_s) == ("succeeded", [(0, 1)], 1, 3600)
    assert stored_rows(head) == 0


def test_a_script_sends_its_own_classes_and_with_a_snapshot_its_modules(head, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/helper.py").write_text("def double(x): return 2 * x")
    (tmp_path / "lib/main.py").write_text(
        "import dataclasses, helper, pathlib, rota\n"
        "@dataclasses.dataclass\n"
        "class Point: x: int\n"
        "future = rota.Executor(snapshot=True, hold=True).submit(\n"
        "    lambda point: Point(helper.double(point.x)), Point(2))\n"
        "pathlib.Path(helper.__file__).write_text('raise SystemExit')\n"
        "rota.Client().release(future.job_id)\n"
        "print(future.result() == Point(4))\n"
    )
    done = subprocess.run(
        [sys.executable, "-B", "lib/main.py"], cwd=tmp_path, env=head.env, capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"True\n", b"")


def test_the_first_call_starts_a_personal_cluster_and_a_call_may_make_more(site):
    text = "import rota; print(rota.Executor(cpus=0.1).submit(lambda: [*rota.Executor(cpus=0.1).map(abs, [-1])]).result())"
    assert site.in_shell(f"python -c '{text}'").stdout == "[1]\n"


def test_output_goes_to_the_log_and_the_result_does_not(head, executor):
    def noisy():
        print("x" * 3_000_000)
        sys.stdout.close()
        return os.urandom(calls.MAX_BYTES - 100)

    future = executor().submit(noisy)
    assert len(future.result()) == calls.MAX_BYTES - 100
    assert head.output(future.job_id) == "x" * 3_000_000 + "\n"


def test_a_call_or_a_result_past_the_limit_is_refused(executor):
    with pytest.raises(rota.InputError, match="the limit is 16 MiB"):
        executor().submit(len, bytes(calls.MAX_BYTES))
    with pytest.raises(rota.InputError, match="at most 100,000 tasks"):
        executor().map(abs, iter(int, 1))
    with pytest.raises(ValueError, match="the limit is 16 MiB; save it in a file"):
        executor().submit(bytes, calls.MAX_BYTES).result()
    large = [bytes(calls.MAX_BYTES - 5000)] * 2
    assert [*executor().map(len, large)] == [*map(len, large)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu": 1}, "did you mean 'gpus'"),
        ({"array": "0-3"}, "`map` makes the array"),
        ({"max_workers": 4}, "max_running"),
        ({"max_running": 0}, "from 1 up"),
        ({"time": "soon"}, "time"),
        ({"gpus": 64}, "GPU"),
    ],
)
def test_wrong_options_are_refused_at_once(head, executor, options, message):
    before = stored_rows(head)
    with pytest.raises(rota.InputError, match=message):
        executor(**options).submit(abs, 1)
    assert stored_rows(head) <= before


def test_an_exception_fails_its_job_and_is_shown_even_if_it_cannot_be_unpickled(head, executor):
    future = executor().submit(its.throw, its.FussyError, "this", "that")
    with pytest.raises(rota.CallError, match="cannot be unpickled here") as caught:
        future.result()
    assert "FussyError: this and that" in "".join(traceback.format_exception(caught.value))
    assert "FussyError: this and that" in head.owner.status(future.job_id).first_failure.error


def test_a_task_that_dies_fails_only_its_own_call(executor):
    def outstays():
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.pause()
        return "half done"

    def swells():
        return [b"x" * 2**29, time.sleep(60)]

    failing = {
        "time limit": executor(time="2s").submit(outstays),
        "memory": executor(mem="100M").submit(swells),
        "signal 10": executor().submit(signal.raise_signal, signal.SIGUSR1),
        "ended its own process": executor().submit(os._exit, 0),
    }
    for cause, future in failing.items():
        with pytest.raises(rota.CallError, match=f"job {future.job_id} .*{cause}"):
            future.result()


def test_a_job_or_a_task_that_is_cancelled_from_outside(head, executor, gate):
    running, waiting = (executor(hold=hold).submit(its.held, gate) for hold in (False, True))
    begun(gate)
    for future in (running, waiting):
        head.client.cancel(future.job_id)
        with pytest.raises(futures.CancelledError, match=f"cancelled by {getpass.getuser()}"):
            future.result()
    results = executor(hold=True).map(abs, [1, 2])
    head.client.cancel(f"{int(waiting.job_id) + 1}.0")
    with pytest.raises(rota.CallError, match=r"task \d+\.0 .*cancelled"):
        next(results)


def test_only_the_last_attempt_counts(head, executor, gate):
    def flaky(last):
        attempt = int(os.environ["ROTA_ATTEMPT"])
        if attempt == 1 or last == "raise":
            raise ValueError(attempt)
        return os._exit(5) if last == "die" else attempt

    def preempted():
        signal.signal(signal.SIGTERM, lambda *_: gate.touch())
        return its.held(gate, os.environ["ROTA_ATTEMPT"])

    retrying = executor(retries=1)
    assert [*retrying.map(flaky, ["return"])] == [2]
    assert (error := retrying.submit(flaky, "raise").exception()).args == (2,)
    assert "in flaky\n    raise ValueError(attempt)" in str(error.__cause__)
    assert "code 5" in str(retrying.submit(flaky, "die").exception())
    victim = executor(gpus=2).submit(preempted)
    begun(gate)
    assert executor(gpus=2, priority=5).submit(abs, 1).result() == 1
    assert victim.result() == "2"


def test_every_task_of_a_gang_makes_the_call(executor, tmp_path):
    def train(failing):
        if (rank := int(os.environ["RANK"])) == failing:
            raise ValueError(rank)
        (tmp_path / str(rank)).touch()
        return its.lock() if rank else os.environ["WORLD_SIZE"]

    assert executor(tasks=2).submit(train, None).result() == "2"
    assert (tmp_path / "1").exists()
    assert executor(tasks=2).submit(train, 1).exception().args == (1,)


def test_thousands_of_calls_take_one_thread_and_few_requests(head, executor, monkeypatch):
    it, threads, paths = executor(hold=True), threading.active_count(), []
    real = head.owner._transport.call_once
    monkeypatch.setattr(
        head.owner._transport,
        "call_once",
        lambda *words, **query: paths.append(words[1]) or real(*words, **query),
    )
    results = it.map(abs, range(12_000))
    assert threading.active_count() <= threads + 1
    it.shutdown(cancel_futures=True)
    with pytest.raises(futures.CancelledError):
        next(results)
    assert len(paths) < 200
    assert head.owner.list(limit=1)[0].counts["cancelled"] == 12_000


def test_a_python_that_does_not_fit_says_why(executor, tmp_path, monkeypatch):
    venv.create(bare := tmp_path / "it's bare", symlinks=True)
    python = bare / "bin/python"
    with pytest.raises(rota.CallError, match="far has no /no/python; give"):
        executor(python="/no/python").submit(abs, 1).result()
    with pytest.raises(rota.CallError, match="needs cloudpickle 3, and has none"):
        executor(python=python, env={"PYTHONPATH": ""}).submit(abs, 1).result()

    [packages] = bare.glob("lib/*/site-packages")
    (packages / "cloudpickle").symlink_to(Path(cloudpickle.__file__).parent)
    without_rota = executor(python="~/it's bare/bin/python", env={"HOME": str(tmp_path)})
    assert without_rota.submit(lambda: sys.executable).result() == str(python)
    error = without_rota.submit(msgpack.encode, 1).exception()
    assert isinstance(error, ModuleNotFoundError)
    assert "snapshot=True" in error.__notes__[0]

    monkeypatch.setattr(sys, "executable", "/Users/me/venv/bin/python")  # only a laptop has it
    on_path = executor(env={"PATH": f"{python.parent}:/usr/bin"})
    assert on_path.submit(lambda: sys.prefix).result() == str(bare)
    monkeypatch.setattr(script, "_VERSION", "3.99")
    with pytest.raises(rota.CallError, match=r"is Python 3\.\d+, .* comes from Python 3\.99"):
        on_path.submit(abs, 1).result()


def test_nobody_else_reads_or_writes_calls_and_results(head, executor, gate):
    def with_its_token():
        Path(f"{gate}.token").write_text(os.environ["ROTA_JOB_TOKEN"])
        return its.held(gate, "true")

    other = executor().submit(with_its_token)
    begun(gate)
    future = executor().submit(its.held, gate, "true")
    begun(gate)
    job, key = future.job_id, future.batch.key
    named = calls.Selection([calls.Calls(job, key, frozenset([0]))])
    forged = pickle.dumps((pickle.dumps(["forged"]), ""))
    tokens = [
        head.token(*who)
        for who in (["--user", "grace"], ["--user", "steward"], ["--admin", "boss"])
    ]
    for token in [*tokens, Path(f"{gate}.token").read_text()]:
        stranger = rota.Client(head.address, token)
        for method, body in (("GET", None), ("PUT", forged)):
            with pytest.raises(rota.AccessError):
                ask(stranger, method, f"/jobs/{job}/call", body, task=0, attempt=1)
    for stranger in (rota.Client(head.address, token) for token in tokens):
        for route in ("changes", "withdraw"):
            with pytest.raises(rota.AccessError, match="only they"):
                ask(stranger, "POST", f"/calls/{route}", named)
        ask(stranger, "PUT", f"/calls/{key}", msgpack.encode({0: b"forged"}))
        ask(stranger, "POST", "/calls/collected", calls.Collected({key: None}))
    with pytest.raises(rota.InputError, match="no calls"):
        ask(head.owner, "PUT", f"/calls/{key}", b"\xc1")
    head.client.requeue(job)  # so that it needs its call again
    begun(gate)
    with pytest.raises(rota.RotaError, match=r"attempt 1 .* is not running"):
        ask(head.owner, "PUT", f"/jobs/{job}/call", forged, task=0, attempt=1)
    gate.touch()
    assert (future.result(), other.result()) == ("true", "true")


def test_calls_and_results_outlast_the_server_and_the_agent(site, gate):
    server, agent = site.server(), site.agent("n", "--cpus", "1")
    it = rota.Executor(client=site.client)
    results = it.map(its.held, [gate, gate], "ab")
    begun(gate)
    site.kill(server)
    site.kill(agent)
    gate.touch()
    site.server()
    site.agent("n", "--cpus", "1")
    assert [*results] == ["a", "b"]
    assert [task.attempt for task in site.client.status("1").tasks] == [1, 1]


def test_a_task_waits_while_its_owner_has_no_room_for_results(site):
    site.server(env=site.constants({"rota.store.calls.MAX_USER_BYTES": 10_000}))
    site.agent("n", "--cpus", "2")
    with pytest.raises(rota.InputError, match="your calls on the server"):
        rota.Executor(client=site.client).submit(len, bytes(10_000))
    gone = "import os, rota; rota.Executor(hold=True).submit(bytes, 6000); os._exit(0)"
    site.in_shell(f"python -c '{gone}' && rota release 1 && rota wait 1")
    future = rota.Executor(client=site.client).submit(bytes, 6000)
    until(lambda: b"rota remove-logs 1`" in b"".join(it.data for it in site.client.logs("2")))
    site.rota("remove-logs", "1")
    assert future.result() == bytes(6000)


def test_a_root_agent_runs_a_call_as_its_owner_who_reaches_the_shared_socket():
    python = shutil.which("python{}.{}".format(*sys.version_info), path="/usr/bin")
    require(os.geteuid() == 0 and python, "root, and this Python's version in /usr/bin")
    with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder))) as site:
        site.folder.chmod(0o1777)
        shutil.copytree(Path(cloudpickle.__file__).parent, site.folder / "cloudpickle")
        address, _ = site.listen("--shared")
        (work := site.folder / "work").mkdir(mode=0o755)
        site.agent("n", "--work-dir", work)
        client = rota.Client(address, site.token("--user", "daemon"))
        env = {"PYTHONPATH": folder, "ROTA_MACHINE_SOCKET": site.env["ROTA_MACHINE_SOCKET"]}
        it = rota.Executor(client=client, python=python, cwd=folder, env=env)
        assert it.submit(os.getuid).result() == pwd.getpwnam("daemon").pw_uid


@pytest.mark.heavy
@pytest.mark.parametrize("runtime", ["apptainer", "podman"])
def test_a_call_in_an_image_reaches_the_servers_socket(runtime):
    """The image borrows this machine's Python, and sees no other folder of the server's."""
    python = shutil.which("python{}.{}".format(*sys.version_info), path="/usr/bin")
    require(python, "this Python's version in /usr/bin")
    with lab_with(runtime) as site:
        join(site, "--allow-mount", "/usr")
        root, folder = make_root(site.top / "root", "python"), site.top / "data"
        (root / "usr").mkdir()
        for name in ("lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        shutil.copytree(Path(cloudpickle.__file__).parent, folder / "cloudpickle")
        image = {"image": site.registry.add("python", root), "mounts": ["/usr:ro"]}
        env = {"PYTHONPATH": folder, "PATH": "/usr/bin:/bin"}
        it = rota.Executor(client=site.client, cwd=folder, environ=site.env, env=env, **image)
        assert it.submit(Path("/mark").read_text).result(timeout=120) == "python\n"
