"""Real ssh, scp, sftp and rsync, into running tasks."""

import asyncio
import os
import pwd
import re
import shutil
import socket
import subprocess
import tempfile
import termios
import threading
from contextlib import closing
from pathlib import Path

import asyncssh
import psutil
import pytest

import rota
from rota.client.ssh import start_server
from tests.live.test_containers import join, lab_with
from tests.support import manual
from tests.support.console import Console
from tests.support.images import make_root
from tests.support.live import BIN, Site, as_account, gate, is_alive, until, words_in
from tests.support.needs import PROJECT, require
from tests.support.recipes import enter
from tests.support.ssh import dev_job, run, start, with_openssh


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A user whose paths are awkward, with a job called dev on the third and fourth GPUs."""
    with closing(Site(tmp_path_factory.mktemp("ssh") / "it's 100% $mine")) as site:
        with_openssh(site, tmp_path_factory.mktemp("user"))
        site.address, _ = site.listen()
        site.agent("n", "--cpus", "16", "--gpus", "4", "--allow-root")
        site.rota("ssh", "--config", "--write")
        dev_job(site, "-g", "2", name="first")
        site.job = dev_job(site, "-g", "2", env={"COLOUR": "teal"})
        yield site


def terminal(site, *words):
    outer, inner = os.openpty()
    termios.tcsetwinsize(outer, (31, 101))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], inner)
    env = {"TERM": "vt220", "ROTA_HOME": str(site.home)}
    process = start(site, "setsid", "--ctty", *words, env=env, **streams)
    os.close(inner)
    return Console(outer, process)


def below(site):
    """The site's processes, each with its `cmdline` as `info`."""
    every = psutil.process_iter(["ppid", "cmdline"])
    children, found = {}, []
    for each in every:
        children.setdefault(each.info["ppid"], []).append(each)
    pids = [pid for pid, each in site.processes.items() if each.poll() is None]
    for pid in pids:  # which grows meanwhile
        found += children.get(pid, [])
        pids += [each.pid for each in children.pop(pid, [])]
    return found


def running(site, word):
    return [each for each in below(site) if word in (each.info["cmdline"] or ())]


def ssh_servers(site):
    return running(site, "rota.agent.ssh")


def test_a_login_has_the_tasks_surroundings_and_its_own_streams_and_exit_code(desk):
    script = (
        'echo "$COLOUR $CUDA_VISIBLE_DEVICES $ROTA_JOB_ID $PWD"; tr a-z A-Z; echo oops >&2; exit 5'
    )
    done = run(desk, "ssh", "dev.rota", script, input="typed\n", code=5)
    assert (done.stdout, done.stderr) == (
        f"teal 2,3 {desk.job} {desk.user_home}\nTYPED\n",
        "oops\n",
    )
    assert [each.name for each in (desk.user_home / ".ssh").iterdir()] == ["config"]
    until(lambda: not ssh_servers(desk))


def test_rota_ssh_keeps_words_whole_and_begins_in_the_tasks_folder(desk):
    done = desk.rota("ssh", "dev", "--", "sh", "-c", 'pwd; echo "$0"; exit 4', "a  $b", code=4)
    assert (done.stdout, done.stderr) == (f"{desk.folder}\na  $b\n", "")
    assert desk.rota("ssh", f"{desk.job}.0", "echo $COLOUR | tr a-z A-Z").stdout == "TEAL\n"
    desk.rota("ssh", "dev", "kill $$", code=143)
    assert "ssh itself" in desk.rota("ssh", "dev", "-L", "1:a:1", code=2).stderr
    assert "takes no job" in desk.rota("ssh", "--config", "dev", code=2).stderr


def test_a_terminal_follows_its_window_and_ctrl_c_stops_only_the_command(desk):
    shell = terminal(desk, BIN / "rota", "ssh", "dev")
    shell.type("echo $TERM $(stty size)\n")
    shell.expect("vt220 31 101")
    termios.tcsetwinsize(shell.outer, (40, 120))
    shell.type_until("stty size\n", "40 120")
    shell.type("sh -c 'echo $((6 * 7))up; exec sleep 300'\n")
    shell.expect("42up")
    shell.type("\x03")
    shell.type_until("echo $((8 * 8))back\n", "64back")
    shell.type("exit 7\n")
    assert shell.process.wait(45) == 7
    os.close(shell.outer)


def drop_a_login(site):
    """A lost connection hangs up the shell, and spares what was put in the background."""
    (pids := site.user_home / "pids").unlink(missing_ok=True)
    shell = terminal(site, "ssh", "dev.rota")
    kept = (
        f"(trap '' HUP; echo kept >> pids; {gate('go')}; ls /bin/sh > ran)"  # busybox has no nohup
    )
    shell.type(f"{kept} >/dev/null 2>&1 &\n")
    shell.type("sh -c 'echo front >> pids; exec sleep 987'\n")
    words_in(pids, 2)

    [front] = until(lambda: running(site, "987"))
    site.kill(shell.process)
    until(lambda: not is_alive(front.pid))
    os.close(shell.outer)
    (site.user_home / "go").touch()
    assert words_in(site.user_home / "ran") == ["/bin/sh"]


def test_what_a_login_leaves_in_the_background_runs_until_the_task_ends(desk):
    drop_a_login(desk)
    job = dev_job(desk, name="Short.Lived")
    left = run(desk, "ssh", "Short.Lived.rota", "nohup sleep 300 >/dev/null 2>&1 & echo $!").stdout
    login = start(desk, "ssh", "Short.Lived.0.rota", "echo in; sleep 300")
    assert login.stdout.readline() == "in\n"
    assert is_alive(left)
    desk.rota("cancel", job)
    assert login.wait(45)
    until(lambda: not is_alive(left))


def untidy_tree(top):
    (top / "sub folder").mkdir(parents=True)
    (top / "sub folder/größe.bin").write_bytes(os.urandom(3 << 20))
    (top / "empty").touch()
    (top / "run.sh").write_bytes(b"#!/bin/sh\r\n\x1a")
    (top / "run.sh").chmod(0o755)
    return top


def contents(top):
    files = (each for each in top.rglob("*") if each.is_file())
    return {e.relative_to(top): (e.read_bytes(), os.access(e, os.X_OK)) for e in files}


def copy_there_and_back(site, program, source):
    name = "".join(program)
    run(site, *program, source, f"dev.rota:~/{name}")
    run(site, *program, f"dev.rota:{name}{'/' * (program[0] == 'rsync')}", back := site.top / name)
    assert contents(back) == contents(site.user_home / name) == contents(Path(source))


@pytest.mark.parametrize("program", ["scp -r", "scp -Or", "rsync -a"])
def test_files_are_copied_both_ways(desk, tmp_path, program):
    desk.top, source = tmp_path, untidy_tree(tmp_path / "tree")
    copy_there_and_back(desk, program.split(), f"{source}{'/' * program.startswith('rsync')}")


def test_sftp_treats_links_as_openssh_does(desk, tmp_path):
    """The oracle is OpenSSH's own server, on a twin of the folder."""
    require(Path(oracle := "/usr/lib/openssh/sftp-server").exists(), "OpenSSH's sftp-server")
    commands = """
        mkdir a; mkdir a/b; put {top}/file a/b/f; symlink {top}/a/b full; symlink a/../a/b near
        symlink nowhere loose; symlink loop loop; put {top}/file loose; get full/f {top}/got
        get near/../b/f {top}/got2; ls -1 full/; ls -1 near/..; rename full moved; rm near
        -get loop {top}/x; -rmdir moved; -mkdir loose; -get missing {top}/x; ln a/b/f hard
        chmod 700 moved; cd moved; pwd; ls -1; rm f; -symlink x ../loose
    """
    results = []
    for name, how in {"ours": ["dev.rota"], "twin": ["-D", oracle]}.items():
        (top := tmp_path / name).mkdir()
        (top / "file").write_text("text")
        batch = "\n".join([f"cd {top}", *re.split(r"\s*[;\n]\s*", commands.format(top=top))])
        output = run(desk, "sftp", "-b", "-", *how, input=batch).stdout
        tree = subprocess.check_output(["find", top, "-printf", r"%P %M %n %l\n"], text=True)
        results.append([sorted(each.replace(str(top), "").splitlines()) for each in (output, tree)])
    assert results[0] == results[1]


def test_a_copy_that_is_cut_short_fails(desk, tmp_path):
    job = desk.in_shell("ulimit -f 1; rota submit --name small -- sleep 600").stdout.strip()
    (tmp_path / "large").write_bytes(bytes(2000))
    done = run(desk, "scp", tmp_path / "large", f"small.rota:{tmp_path}/copy", code=1)
    assert "write remote" in done.stderr
    desk.rota("cancel", job)


def test_sftp_sees_a_snapshots_frozen_code(desk, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text("old")
    job = dev_job(desk, "--snapshot", name="frozen", cwd=project)
    (project / "train.py").write_text("new")
    there = desk.rota("ssh", "frozen", "--", "pwd").stdout.strip()
    run(desk, "scp", f"frozen.rota:{there}/train.py", tmp_path / "seen")
    assert (tmp_path / "seen").read_text() == "old"
    desk.rota("cancel", job)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def echoed(port, before=b"", skipped=0):
    with socket.create_connection(("127.0.0.1", port), 45) as near, near.makefile("rb") as answer:
        near.sendall(before)
        answer.read(skipped)
        near.sendall(b"hello\n")
        return answer.readline()


def test_ports_and_the_agent_are_forwarded(desk):
    """As VS Code does it: one connection has a shell on its input, and SOCKS to a port."""

    def echo(listener):
        for _ in range(3):
            with listener.accept()[0] as far:
                far.sendall(far.recv(100).upper())

    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as short:
        threading.Thread(target=echo, args=[listener], daemon=True).start()
        port, local, socks, remote = listener.getsockname()[1], *(free_port() for _ in range(3))
        agent = start(desk, "ssh-agent", "-D", "-a", f"{short}/agent")
        agent.stdout.readline()
        forwards = [f"-L127.0.0.1:{local}:localhost:{port}", f"-D127.0.0.1:{socks}"]
        forwards.append(f"-R0.0.0.0:{remote}:127.0.0.1:{port}")
        env = {"SSH_AUTH_SOCK": f"{short}/agent"}
        login = start(desk, "ssh", "-AT", *forwards, "dev.rota", "sh", env=env, bufsize=1)
        login.stdin.write("ssh-add -l\n")
        assert login.stdout.readline() == "The agent has no identities.\n"
        request = b"\4\1" + port.to_bytes(2) + socket.inet_aton("127.0.0.1") + b"\0"
        [server] = until(lambda: len(found := ssh_servers(desk)) == 1 and found)
        listening = until(
            lambda: [e.laddr for e in server.net_connections() if e.status == "LISTEN"]
        )
        assert listening == [("127.0.0.1", remote)]
        assert echoed(local) == echoed(socks, request, 8) == echoed(remote) == b"HELLO\n"
        desk.kill(login)
        desk.kill(agent)


def test_a_signal_reaches_the_command_and_many_sessions_share_a_connection(desk):
    proxy = ["env", f"ROTA_HOME={desk.home}", f"{BIN}/rota", "ssh", "--stdio", "dev"]
    unconfigured = {"config": None, "known_hosts": None, "client_keys": None, "agent_path": None}

    async def talk():
        async with asyncssh.connect("dev", proxy_command=proxy, **unconfigured) as connection:
            script = "trap 'exit 9' USR1; echo up; while sleep 0.1 || :; do :; done"
            sessions = [await connection.create_process(script) for _ in range(12)]
            for each in sessions:
                await each.stdout.readline()
                each.send_signal("USR1")
            return [(await each.wait()).exit_status for each in sessions]

    assert asyncio.run(talk()) == [9] * 12


def test_a_signal_for_the_whole_job_does_not_drop_its_connections(desk):
    script = "trap '' USR1; echo up; exec sleep 600"
    job = desk.submit("--", "sh", "-c", script)
    login = start(desk, "ssh", f"{job}.rota", "trap '' USR1; echo in; cat")
    assert login.stdout.readline() == "in\n"
    until(lambda: desk.rota("logs", job).stdout)
    desk.rota("signal", job, "USR1", "--to", "all")
    assert login.communicate("still\n", 45)[0] == "still\n"
    login.stdin = None
    desk.rota("cancel", job)


def test_nothing_waits_for_a_job_once_ssh_has_gone(desk):
    job = desk.submit("--hold", "--", "true")
    login = start(
        desk, "ssh", f"{job}.rota", env=desk.constants({"rota.cli.jobs.ssh._LAST_WORDS_S": 0})
    )
    assert "waiting" in login.stderr.readline()
    [proxy] = psutil.Process(login.pid).children()
    desk.kill(login)
    until(lambda: not is_alive(proxy.pid))
    desk.rota("cancel", job)


def test_the_page_on_editors_can_be_followed(site):
    with_openssh(site, site.folder / "user")
    site.server()
    site.agent("n1", "--gpus", "1")
    (site.folder / "project").mkdir()
    site.write("project/train.py", "print('trained')")
    page = (PROJECT / "docs/guides/editors.md").read_text().replace("8888", str(free_port()))
    lines = [each for block in manual.blocks(page, "console") for each in manual.typed(block)]
    assert lines
    for _, line, shown in lines:
        enter(site, line, manual.pattern(shown))


def test_another_user_is_refused(desk):
    token = desk.token("--admin", "other")
    env = {"ROTA_SERVER": desk.address, "ROTA_TOKEN": token}
    assert "only they" in desk.rota("ssh", desk.job, "--", "id", env=env, code=1).stderr
    assert "only they" in run(desk, "ssh", f"{desk.job}.rota", "id", env=env, code=255).stderr
    assert "job of yours" in run(desk, "ssh", "dev.rota", "id", env=env, code=255).stderr
    with pytest.raises(rota.AccessError, match="only they"):  # by the server, whatever the client
        start_server(rota.Client(desk.address, token), f"{desk.job}.0", "home")


def test_a_job_is_waited_for_and_reached_across_restarts(site):
    with_openssh(site, site.folder / "user")
    server, agent = site.server(), site.agent("n1")
    site.rota("ssh", "--config", "--write")
    job = site.submit("--name", "dev", "--hold", "--grace", "1s", "--", "sleep", "600")
    script = f"echo $ROTA_NODE; {gate('go')}; seq 50000"
    login = start(site, "ssh", "dev.rota", script)
    assert re.match(f"rota: waiting for job {job} to start: .*held", login.stderr.readline())
    site.rota("release", job)
    assert login.stdout.readline() == "n1\n"
    site.kill(server)
    site.kill(agent)
    (site.user_home / "go").touch()
    site.server()
    site.agent("n1")
    assert (login.stdout.read().split(), login.wait(45)) == ([*map(str, range(1, 50001))], 0)
    site.agent("n2")
    site.rota("node", "drain", "n1")
    site.rota("requeue", job)
    until(lambda: site.client.status(job).tasks[0].attempts[0].ended_at)
    done = run(site, "ssh", "dev.rota", "echo $ROTA_NODE")
    assert done.stdout == "n2\n"
    assert all(line.startswith("rota: waiting") for line in done.stderr.splitlines())
    site.clear()
    assert f"was job {job}" in run(site, "ssh", "dev.rota", code=255).stderr
    assert "has ended" in site.rota("ssh", job, code=1).stderr


def test_under_a_root_agent_logins_and_copies_have_only_the_owners_rights(desk):
    require(os.geteuid() == 0, "root, to run tasks as another user")
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as listener:
        (folder := Path(name)).chmod(0o777)
        (folder / "secret").touch(0o600)
        env = {"ROTA_SERVER": desk.address, "ROTA_TOKEN": desk.token("--user", "daemon")}
        job = dev_job(desk, "--mem", "300M", cwd=folder, env=env | {"PATH": "/usr/bin:/bin"})
        entry = pwd.getpwnam("daemon")
        done = run(desk, "ssh", f"{job}.rota", "id -u; id -G", env=env)
        assert done.stdout.split() == [str(entry.pw_uid), str(entry.pw_gid)]
        batch = f"cd {folder}\nput {__file__} copy\nls -l\nget secret {folder}/x"
        done = run(desk, "sftp", "-b", "-", f"{job}.rota", input=batch, env=env, code=1)
        assert "Permission denied" in done.stderr
        assert (folder / "copy").owner() == "daemon"
        stream = start(
            desk, "ssh", "-W", f"localhost:{listener.getsockname()[1]}", f"{job}.rota", env=env
        )
        listener.settimeout(45)
        with listener.accept()[0] as far:
            far.sendall(b"through\n")
            assert stream.stdout.readline() == "through\n"
        desk.kill(stream)
        desk.rota("cancel", job)


def test_no_root_is_needed():
    prefix = as_account("daemon")
    with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder))) as site:
        with_openssh(site, site.folder / "user")
        shutil.chown(site.folder, "daemon")
        site.rota("ssh", "--config", "--write")
        site.prefix = prefix
        site.server()
        site.agent("n", "--work-dir", site.folder)
        dev_job(site)
        run(site, *prefix, "scp", __file__, f"dev.rota:{folder}/copy")
        assert (site.folder / "copy").read_text() == Path(__file__).read_text()
        assert run(site, *prefix, "ssh", "dev.rota", "id -un").stdout == "daemon\n"


@pytest.mark.heavy
@pytest.mark.parametrize("runtime", ["apptainer", "podman"])
def test_in_a_container(runtime):
    """The image is busybox, with no sshd, sftp-server or scp. rsync is added to it."""
    with lab_with(runtime) as site:
        with_openssh(site, site.top / "user")
        join(site, "--gpus", "2", "--allow-mount", site.top / "data")
        root = make_root(site.top / "root", "image")
        rsync = shutil.which("rsync")
        for file in [
            rsync,
            *re.findall(r"/\S+", subprocess.check_output(["ldd", rsync], text=True)),
        ]:
            (target := root / file.lstrip("/").removeprefix("usr/")).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copy(file, target)
        (root / "link").symlink_to("/inside/f")
        image = site.registry.add("with-rsync", root)
        dev_job(site, "-g", "1", "--image", image, "--mount", f"{site.top}/data:/inside")
        site.rota("ssh", "--config", "--write")

        script = "cat /mark; echo $CUDA_VISIBLE_DEVICES $OF_IMAGE $PWD; cat; echo oops >&2; exit 3"
        done = run(site, "ssh", "dev.rota", script, input="typed", code=3)
        assert (done.stdout, done.stderr) == (f"image\n0 yes {site.user_home}\ntyped", "oops\n")
        source = untidy_tree(site.top / "tree")
        for program in ("scp -r", "scp -Opr", "rsync -a"):
            copy_there_and_back(
                site, program.split(), f"{source}{'/' * program.startswith('rsync')}"
            )
        batch = f"put {__file__} /link\nget /mark {site.top}/mark\nput {__file__} /mark"
        run(site, "sftp", "-b", "-", "dev.rota", input=batch, code=1)
        assert (site.top / "data/f").read_text() == Path(__file__).read_text()
        assert (site.top / "mark").read_text() == "image\n"

        drop_a_login(site)
        left = f"({gate('on')}; cat /mark > seen) >/dev/null 2>&1 &"
        run(site, "ssh", "dev.rota", left)
        (site.user_home / "on").touch()
        assert words_in(site.user_home / "seen") == ["image"]
        until(lambda: not [each for each in below(site) if "rota-login-" in str(each.info)])
        site.clear()


@pytest.mark.heavy
def test_what_a_login_leaves_behind_keeps_the_files_of_a_sif_image():
    with lab_with("apptainer") as site:
        with_openssh(site, site.top / "user")
        join(site)
        root, image = make_root(site.top / "root", "image"), site.top / "image.sif"
        subprocess.run([site.program, "--quiet", "build", image, root], check=True)
        dev_job(site, "--image", image)
        site.rota("ssh", "--config", "--write")
        left = f"({gate('on')}; cat /mark > seen) >/dev/null 2>&1 & echo left; exit 3"
        assert run(site, "ssh", "dev.rota", left, code=3).stdout == "left\n"
        run(site, "scp", "dev.rota:/mark", site.user_home / "on")
        assert words_in(site.user_home / "seen") == ["image"]
        site.clear()
