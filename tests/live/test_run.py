import os
import signal
import sys

import pytest

from tests.support.live import gate, until


def test_streams_stay_apart_and_the_exit_code_comes_through(cluster):
    done = cluster.rota("run", "--", "sh", "-c", "echo out; echo err >/dev/stderr; exit 7", code=7)
    assert done.stdout == "out\n"
    assert done.stderr.startswith("err\n")


def test_death_by_signal_is_reported_as_a_shell_would(cluster):
    assert "signal 11" in cluster.rota("run", "sh", "-c", "kill -SEGV $$", code=139).stderr


def test_arguments_arrive_exactly(cluster):
    arguments = [b"a b", b"", b"$HOME;*", b"--mem", b"'\"\\\n", "é".encode(), b"\xff\xfe"]
    done = cluster.rota("run", "--", "printf", "%s\\0", *arguments, text=False)
    assert done.stdout.split(b"\0")[:-1] == arguments


def test_a_job_has_the_submitters_folder_environment_and_umask(cluster, tmp_path):
    (tool := tmp_path / "only-here").write_text('#!/bin/sh\necho "$PWD $MINE $SET $(umask)"')
    tool.chmod(0o755)
    env = {"MINE": "x", "PATH": f"{tmp_path}:{cluster.env['PATH']}"}
    done = cluster.rota("run", "-e", "SET=a=b", "only-here", env=env, cwd=tmp_path, umask=0o027)
    assert done.stdout == f"{tmp_path} x a=b 0027\n"


def test_a_task_knows_who_it_is_and_sees_no_gpu_that_it_was_not_given(cluster):
    job = cluster.submit("--array", "5", "--", "env", env={"CUDA_VISIBLE_DEVICES": "0,1"})
    seen = dict(line.partition("=")[::2] for line in cluster.output(job).splitlines())
    expected = {
        "ROTA_JOB_ID": job,
        "ROTA_ROLE": "main",
        "ROTA_TASK_INDEX": "5",
        "ROTA_ATTEMPT": "1",
        "ROTA_NODE": "cpu1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    assert {name: seen[name] for name in expected} == expected


def test_output_is_live_and_a_flood_of_it_arrives_whole(cluster, tmp_path):
    script = f"import os, sys; print('first'); os.system({gate(tmp_path / 'go')!r}); sys.stdout.write('x' * 20_000_000)"
    run = cluster.start("run", sys.executable, "-c", script)
    assert run.stdout.readline() == "first\n"
    (tmp_path / "go").touch()
    assert len(run.stdout.read()) == 20_000_000


def test_a_waiting_run_says_why(cluster):
    holder = cluster.shell("sleep 600", gpus=4)
    run = cluster.start("run", "-g", "3", "--", "echo", "at last")
    assert "gpu1 is short of free GPUs" in run.stderr.readline()
    cluster.rota("cancel", holder)
    assert (run.stdout.read(), run.wait()) == ("at last\n", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupting_run_cancels_the_job_and_shows_its_last_words(cluster, number):
    run = cluster.start(
        "run", "sh", "-c", "trap 'echo saved; exit' TERM; echo up; sleep 600 & wait"
    )
    assert run.stdout.readline() == "up\n"
    run.send_signal(number)
    assert (run.stdout.read(), run.wait()) == ("saved\n", 128 + number)
    assert cluster.client.list(limit=1)[0].state == "cancelled"


def test_closing_the_pipe_cancels_the_job(cluster):
    read_end, write_end = os.pipe()
    run = cluster.start("run", "yes", stdout=write_end)
    os.close(write_end)
    assert os.read(read_end, 2) == b"y\n"
    os.close(read_end)
    assert run.wait() == 128 + signal.SIGPIPE
    until(lambda: cluster.client.list(limit=1)[0].state == "cancelled")


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("no-such-program", 127, "the executable 'no-such-program' was not found on cpu1"),
        ("echo hello", 127, "each argument as a word of its own"),
        ("crlf", 127, "did you mean './crlf'?"),
        ("./crlf", 127, "the interpreter on the #! line"),
        ("./plain", 126, "is not executable"),
    ],
)
def test_a_program_that_cannot_start_fails_the_job_and_says_why(
    cluster, tmp_path, command, code, message
):
    (tmp_path / "plain").write_text("true")
    (tmp_path / "crlf").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (tmp_path / "crlf").chmod(0o755)
    assert (
        message
        in cluster.rota("run", "--retries", "2", "--", command, code=code, cwd=tmp_path).stderr
    )
    assert cluster.client.status(cluster.client.list(limit=1)[0].id).tasks[0].attempt == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mem", "8"], "--mem: 8 has no unit"),
        (["-g", "-1"], "--gpus: '-1' is negative"),
        (["-t", "soon"], "--time: 'soon' is not a duration"),
        (["-e", "NOVALUE"], "write NAME=VALUE"),
        (["-g", "8"], "4 GPUs, on gpu1"),
        (["--after", "99999"], "no job 99999"),
        (["--name", "\x1b[2J"], "printable"),
        (["-f", "absent.yaml"], "cannot read absent.yaml"),
    ],
)
def test_bad_input_exits_with_2_and_queues_nothing(cluster, options, message):
    before = cluster.client.list()
    assert message in cluster.rota("submit", *options, "--", "true", code=2).stderr
    assert cluster.client.list() == before


def test_a_dry_run_shows_what_was_understood(cluster):
    before = cluster.client.list()
    shown = cluster.rota("run", "--dry-run", "-m", "24GB", "-t", "2-00:00:00", "true").stdout
    assert "24 GiB of memory" in shown
    assert "up to 2d" in shown
    assert cluster.client.list() == before
