"""What happens to a task's processes: at its end, at its limits, and when daemons die."""

import os
import signal
import sys

import pytest

from rota.host import cgroups
from tests.support.live import gate, is_alive, until, words_in

# A shell under a shell, a new session, and a double fork that also ignores SIGTERM.
ESCAPERS = """
sh -c 'sh -c "echo \\$\\$ >> pids; exec sleep 600" & wait' &
setsid sh -c 'echo $$ >> pids; exec sleep 600' &
(env -i setsid sh -c 'trap "" TERM; echo $$ >> pids; while :; do sleep 1; done' &)
until [ $(wc -l < pids) = 3 ]; do sleep 0.02; done
"""
HOG = "import time; held = bytearray(b'x') * 300_000_000; time.sleep(600)"


@pytest.mark.parametrize("ending", ["cancel", "exit"])
def test_the_whole_tree_is_dead_before_its_gpu_is_given_again(cluster, tmp_path, ending):
    (tmp_path / "pids").touch()
    (tmp_path / "job.yaml").write_text("grace: 0.3s\ngpus: 4")
    options = {"cwd": tmp_path, "file": tmp_path / "job.yaml"}
    first = cluster.client.submit(["sh", "-c", f"{ESCAPERS}{gate('go')}"], **options).id
    survivors = "for pid in $(cat pids); do [ -e /proc/$pid ] && echo $pid; done; echo checked"
    second = cluster.client.submit(["sh", "-c", survivors], **options).id
    assert all(map(is_alive, words_in(tmp_path / "pids", 3)))
    if ending == "cancel":
        cluster.rota("cancel", first)
    else:
        (tmp_path / "go").touch()
    assert cluster.output(second) == "checked\n"
    assert cluster.client.wait(first).state == ("cancelled" if ending == "cancel" else "succeeded")


def test_a_time_limit_gives_sigterm_then_a_grace_period_then_sigkill(cluster):
    file = cluster.write("job.yaml", "time: 1s\ngrace: 1s")
    script = "trap 'sleep 0.2; echo saved' TERM; while :; do sleep 0.05; done"
    done = cluster.rota("run", "-f", file, "--", "sh", "-c", script, code=137)
    assert done.stdout == "saved\n"
    assert "time limit of 1s" in done.stderr


def test_a_task_that_exits_cleanly_at_its_time_limit_has_still_failed(cluster):
    cluster.rota(
        "run", "-t", "1s", "--", "sh", "-c", "trap 'exit 0' TERM; sleep 600 & wait", code=1
    )


def test_a_kill_for_memory_is_reported_as_that(cluster):
    done = cluster.rota("run", "-m", "64M", "--", sys.executable, "-c", HOG, code=137)
    assert "ran out of memory and was killed (its limit is 64 MiB)" in done.stderr
    cluster.rota("run", "-m", "0.5G", "--", sys.executable, "-c", "bytearray(b'x') * 300_000_000")


def test_a_child_that_runs_out_of_memory_ends_the_task(cluster):
    job = cluster.shell(f'{sys.executable} -c "{HOG}"; sleep 600', mem="64M")
    assert "out of memory" in cluster.client.wait(job).reason


def test_a_plain_sigkill_is_not_blamed_on_memory(cluster):
    assert "signal 9" in cluster.client.wait(cluster.shell("kill -9 $$", mem="64M")).reason


def test_cpu_weights_and_caps_are_set_below_the_agents_group_and_removed(cluster):
    own = cgroups.own_groups().get("cpu")
    if not own or own.v2 or not os.access(own.folder, os.W_OK):
        pytest.skip("needs a cgroup v1 CPU hierarchy that this user can write to")
    file = cluster.write("job.yaml", "cpus: 0.5\ncpu_cap: true")
    report = "from rota.host.cgroups import *; g = own_groups()['cpu']; print(g.folder, *g.read('cpu.shares'), g.cpu_quota_millicores(), oct(os.stat(g.folder).st_mode & 0o777))"
    folder, shares, quota, mode = cluster.rota(
        "run", "-f", file, sys.executable, "-c", report
    ).stdout.split()
    assert (folder.rpartition("/")[0], shares, quota, mode) == (own.folder, "512", "500", "0o755")
    assert not os.access(folder, os.F_OK)


def test_when_a_supervisor_is_killed_its_task_is_ended_and_retried_at_no_cost(cluster, tmp_path):
    job = cluster.shell(
        f"[ $ROTA_ATTEMPT = 2 ] && exit; setsid sleep 600 & echo $PPID $! > {tmp_path}/pids; wait"
    )
    supervisor, child = words_in(tmp_path / "pids", 2)
    os.kill(int(supervisor), signal.SIGKILL)
    assert cluster.client.wait(job).state == "succeeded"
    assert not is_alive(child)
    assert cluster.client.status(job).tasks[0].attempts[0].cause == "lost"


def test_an_idle_supervisor_ends_on_sigterm_and_the_next_job_has_another(cluster):
    supervisor = cluster.output(cluster.shell("echo $PPID")).strip()
    os.kill(int(supervisor), signal.SIGTERM)
    until(lambda: not is_alive(supervisor))
    assert cluster.output(cluster.shell("echo $PPID")).strip() not in (supervisor, "")


def test_tasks_outlive_the_agent_and_the_server(site):
    server, agent = site.server(), site.agent("n")
    ends = site.shell(f"echo before; {gate('go')}; echo after; echo >> ended x; exit 5", cpus=0.1)
    lasts = site.shell("echo $$ > pid; sleep 600", cpus=0.1)
    [pid] = words_in(site.folder / "pid")
    follower = site.start("logs", "-f", ends)
    assert follower.stdout.readline() == "before\n"
    site.kill(agent)
    site.kill(server)
    (site.folder / "go").touch()
    words_in(site.folder / "ended")
    site.server()
    site.agent("n")
    assert site.client.wait(ends).exit_code == 5
    assert follower.stdout.read() == "after\n"
    assert is_alive(pid)
    site.rota("cancel", lasts)
    until(lambda: not is_alive(pid))
    assert [site.client.status(job).tasks[0].attempt for job in (ends, lasts)] == [1, 1]


def test_an_acknowledged_submission_survives_a_crash(site):
    server = site.server()
    job = site.shell("echo kept")
    site.kill(server)
    site.server()
    site.agent("n")
    assert site.output(job) == "kept\n"


HELPERS = """
import os, signal, sys, time

def note(text):
    print(text, file=open("notes", "a"), flush=True)

is_helper = os.fork() == 0
if is_helper:
    print(sys.argv[1], end="", file=open("/proc/self/comm", "w"), flush=True)
signal.signal(signal.SIGTERM, lambda *_: note("helper") or sys.exit() if is_helper else note("main"))
note("ready")
while is_helper or not os.path.exists("saved"):
    time.sleep(0.02)
note("saved")
"""


@pytest.mark.parametrize(
    ("name", "signal_all", "at_once"),
    [("pt_data_worker", False, False), ("pt_data_worker", True, True), ("python", False, True)],
)
def test_only_pytorchs_workers_are_told_to_stop_after_the_process_that_they_serve(
    cluster, tmp_path, name, signal_all, at_once
):
    (tmp_path / "main.py").write_text(HELPERS)
    command = ["sh", "-c", f"python main.py {name}; true"]  # the shell dies at once
    job = cluster.client.submit(command, cwd=tmp_path, grace="5m", signal_all=signal_all).id
    words_in(tmp_path / "notes", 2)
    cluster.client.cancel(job)
    words_in(tmp_path / "notes", 3 + at_once)
    (tmp_path / "saved").touch()
    cluster.client.wait(job)
    *told, last = words_in(tmp_path / "notes")[2:]
    assert (sorted(told), last) == (
        (["helper", "main"], "saved") if at_once else (["main", "saved"], "helper")
    )
