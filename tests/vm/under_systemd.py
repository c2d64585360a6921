"""Runs in the guest, as root: the services under a real systemd, with cgroup v2.

It is a plain script, because Python starts thirty times slower there, and pytest with it.
"""

import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import rota
from tests.support.devices import make_devices

PROJECT, WORK = Path.cwd(), Path("/var/tmp/checks")
OWN_GROUP = "g=/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
STAND_IN_GPUS = f"""
[Service]
Environment=LD_LIBRARY_PATH={PROJECT}/.venv/vm "FAKE_GPUS=GPU-a:1 GPU-b:2 GPU-c:3 GPU-d:4"
Environment=FAKE_STATE={WORK}
"""
client = rota.Client("/run/rota/rota.sock")


def run(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(1)


def submit(script, **options):
    return client.submit(["sh", "-c", script], cwd=WORK, **options).id


def output(job):
    return b"".join(chunk.data for chunk in client.logs(job, follow=True)).decode()


def joins():
    return run("journalctl -o cat -u rota-agent").count("joined the server")


def install_the_services():
    WORK.mkdir()
    Path("/etc/systemd/system/rota-agent.service.d").mkdir()
    Path("/etc/systemd/system/rota-agent.service.d/test.conf").write_text(STAND_IN_GPUS)
    run("systemctl start dbus; rota service install server --listen 127.0.0.1:7682")
    until(lambda: "rota-join-" in run("journalctl -u rota-server"))
    join = re.search("rota (agent .*)", run("journalctl -o cat -u rota-server"))[1]
    run(f"""rota service install {join} --allow-root --cpus 8 --work-dir '{WORK}/50% "$x"'""")
    until(joins)


def check_the_agent_has_the_options_of_its_install():
    assert client.nodes()[0].total.cpus == 8
    (WORK / '50% "$x"').mkdir()
    assert output(submit("echo $ROTA_STOP_FILE")).startswith(f'{WORK}/50% "$x"/')


def check_a_server_is_not_installed_with_a_file_that_it_could_not_read():
    (key := WORK / "key.pem").touch(mode=0o600)
    install = f"rota service install server --listen 127.0.0.1:7682 --tls-cert {key}"
    assert f"cannot read {key}" in run(f"! {install} 2>&1")


def check_a_task_has_its_limits_and_can_read_them():
    script = f"{OWN_GROUP}; runuser -u alice cat $g/memory.max $g/cpu.weight; ulimit -Hl; echo $g"
    *limits, group = output(submit(script, mem="100M", cpus=2)).split()
    assert limits == [str(100 * 1024**2), "200", "unlimited"], limits
    assert "/rota-tasks-" in group, group
    assert not Path(group).exists()


def check_a_task_past_its_memory_is_killed_alone():
    other, greedy = submit("sleep 6000"), submit("tail /dev/zero", mem="50M")
    assert "ran out of memory" in client.wait(greedy).reason
    assert client.status(other).state == "running"
    client.cancel(other)


def check_a_machine_that_runs_out_of_memory_does_not_blame_the_tasks_limit():
    script = "echo 1000 > /proc/self/oom_score_adj; touch first-to-go; exec sleep 6000"
    job = submit(script, mem="1G")
    until((WORK / "first-to-go").exists)
    Path("/proc/sysrq-trigger").write_text("f")
    assert (
        reason := client.wait(job).reason
    ) == "was killed, as its whole node ran out of memory", reason


def check_a_task_can_open_only_its_own_gpus():
    command = make_devices(WORK / "dev", cards=4)
    shown = [output(client.submit(command, gpus=gpus, cwd=WORK).id) for gpus in (0, 2)]
    assert shown == ["none opens 255\n", "0,1 opens 1 3 255\n"], shown


def check_the_manuals_way_to_keep_logins_off_the_gpus():
    command = shlex.join(make_devices(WORK / "dev-of-logins", cards=1))
    login = "systemd-run -q --scope --slice user-1001.slice --uid bob env CUDA_VISIBLE_DEVICES=0"
    assert run(f"{login} {command}") == "0 opens 0 255\n"
    run(re.search("`(systemctl set-property .*?)`", Path("docs/operating.md").read_text())[1])
    assert run(f"{login} {command}") == "0 opens\n"


def check_a_restart_of_the_agent_leaves_its_tasks_alone():
    job = submit("touch began; until [ -e go ]; do sleep 1; done; echo $ROTA_ATTEMPT", mem="100M")
    until((WORK / "began").exists)
    before = joins()
    run("systemctl restart rota-agent")
    until(lambda: joins() > before or "failed" in run("systemctl show rota-agent -p ActiveState"))
    assert run("systemctl show rota-agent -p NRestarts") == "NRestarts=0\n"
    assert output(submit(f"{OWN_GROUP}; cat $g/memory.max", mem="1G")) == f"{1024**3}\n"
    (WORK / "go").touch()
    assert output(job) == "1\n"
    until(lambda: len(run("systemctl list-units --no-legend 'rota-tasks-*'").splitlines()) == 1)


def check_a_user_has_a_scope_only_if_it_outlasts_the_logout():
    code = (
        "from rota.agent import cgroups, task_scope;"
        "print(task_scope.why_no_scope(cgroups.own_groups()))"
    )
    in_a_login = (
        "systemd-run -q --scope --slice user-1000.slice --uid alice "
        f"env XDG_RUNTIME_DIR=/run/user/1000 {sys.executable} -c '{code}'"
    )
    assert "enable-linger" in run(in_a_login)
    run("loginctl enable-linger alice; systemctl start user@1000")
    assert (answer := run(in_a_login)) == "None\n", answer


if __name__ == "__main__":
    print(run("systemctl --version").splitlines()[0], flush=True)
    os.umask(0o022)
    try:
        install_the_services()
        for name, check in list(globals().items()):
            if name.startswith("check_"):
                check()
                print("passed:", name.removeprefix("check_").replace("_", " "), flush=True)
    except BaseException:
        print(run("journalctl -n 60 -u 'rota-*'; cat /var/lib/rota-agent/*/*/*.log || true"))
        raise
