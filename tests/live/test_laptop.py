"""Working from a machine that shares no files with the node, and may not run Linux."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

from tests.support import manual
from tests.support.images import APPTAINER, make_root
from tests.support.laptop import PYTHONS, Laptop, lab_with_sam
from tests.support.live import as_account, until
from tests.support.needs import PROJECT, require

TOLD = "rota: gpu1 does not share the submitter's folder, so this has the environment of your login"
PROFILE = """\
echo Welcome; umask 027; export PATH=$HOME/bin:$PATH CUDA_VISIBLE_DEVICES=0,1,2,3
case $- in *i*) export CONDA_PREFIX=/opt/conda;; esac
sleep 1000 &
"""
every_system = pytest.mark.parametrize("system", PYTHONS)
other_systems = pytest.mark.parametrize("system", [*PYTHONS][1:])


@pytest.fixture(scope="module")
def whole_lab():
    with lab_with_sam() as lab:
        yield lab


@pytest.fixture
def lab(whole_lab):
    (whole_lab.sams_home / ".profile").write_text(PROFILE)
    yield whole_lab
    whole_lab.clear()


@pytest.fixture
def system():
    return "linux"


@pytest.fixture
def laptop(lab, system):
    return Laptop(lab, system).log_in()


def variables(done):
    return dict(each.split("=", 1) for each in done.stdout.split("\0") if each)


def running(laptop, *words):
    job = laptop.rota("submit", *words).stdout.strip()
    laptop.lab.client.wait(job, until="started")
    return job


@every_system
def test_a_task_has_its_users_login_on_the_node_and_what_was_asked_for(lab, laptop):
    asked = ("-g", "1", "-c", "2", "-e", "PASSED", "-e", "SET=*.py $HOME ~")
    done = laptop.rota("run", *asked, "--", "env", "-0", env={"PASSED": "é=1"})
    env, home = variables(done), str(lab.sams_home)
    assert {name: env.get(name) for name in ("HOME", "PWD", "USER", "SHELL", "CONDA_PREFIX")} == {
        "HOME": home,
        "PWD": home,
        "USER": "sam",
        "SHELL": "/bin/bash",
        "CONDA_PREFIX": "/opt/conda",
    }
    assert env["PATH"].startswith(f"{home}/bin:")
    assert (env["PASSED"], env["SET"]) == ("é=1", "*.py $HOME ~")
    assert (env["OMP_NUM_THREADS"], env["PYTHONUNBUFFERED"]) == ("2", "1")
    assert env["CUDA_VISIBLE_DEVICES"] in ("0", "1")
    assert not env.keys() & {"AGENTS_SECRET", "ON_THE_LAPTOP", "ROTA_HOME", "LD_LIBRARY_PATH"}
    assert f"{TOLD} there, and runs in {home} (see --snapshot and --cwd)\n" in done.stderr


def test_a_folder_of_the_same_name_does_not_make_a_laptop_a_login_node(lab, laptop):
    (namesake := lab.node_side / laptop.project.relative_to(lab.laptops)).mkdir(parents=True)
    (namesake / "the-nodes").touch()
    done = laptop.rota("run", "--", "sh", "-c", "ls; echo $HOME; umask", umask=0o002)
    assert done.stdout.split() == ["the-nodes", str(lab.sams_home), "0027"]
    assert f"runs in its own {laptop.project}" in done.stderr


@pytest.mark.parametrize("shares", ["folder", "home"])
def test_a_submitter_who_shares_files_with_the_node_keeps_their_environment(lab, laptop, shares):
    how = {"cwd": lab.shared} if shares == "folder" else {"env": {"HOME": str(lab.sams_home)}}
    done = laptop.rota("run", *["--snapshot"] * (shares == "home"), "--", "env", "-0", **how)
    env = variables(done)
    assert (env["PATH"], env["OMP_NUM_THREADS"], done.stderr) == (laptop.env["PATH"], "77", "")
    assert "CONDA_PREFIX" not in env


@every_system
def test_cwd_and_output_files_are_on_the_cluster(lab, laptop):
    (runs := lab.sams_home / "runs").mkdir(exist_ok=True)
    for stated in ("~/runs", "runs", *[laptop.home / "runs"] * (laptop.system != "wine")):
        assert laptop.rota("run", "--cwd", stated, "pwd").stdout == f"{runs}\n"
    laptop.rota("run", "--cwd", lab.shared, "-o", f"~/{laptop.system}.log", "pwd")
    assert (lab.sams_home / f"{laptop.system}.log").read_text() == f"{lab.shared}\n"
    said = laptop.rota("run", "--cwd", "~/none", "pwd", code=126).stderr
    assert f"cannot enter the folder '{lab.sams_home}/none' on gpu1" in said


@pytest.mark.parametrize("profile", ["case $- in *i*) exec sh;; esac", "export OMP_NUM_THREADS=5"])
def test_a_login_may_change_its_shell_or_override_a_default(lab, laptop, profile):
    (lab.sams_home / ".profile").write_text(f"export MINE=1\n{profile}\n")
    env = variables(laptop.rota("run", "-c", "2", "env", "-0"))
    assert (env["MINE"], env["OMP_NUM_THREADS"]) == ("1", "5" if "OMP" in profile else "2")


@pytest.mark.parametrize(
    "profile",
    [
        "[ -c /dev/stdout ] || export MINE=kept-in-memory",
        "exec >/dev/null",
        "while :; do echo noise; done &",
    ],
    ids=["is dropped", "is redirected", "goes on"],
)
def test_what_a_login_prints_does_not_matter(lab, laptop, profile):
    many = f"for i in $(seq 2000); do export V$i={'0' * 100}; done"  # which take many writes
    (lab.sams_home / ".profile").write_text(f"export MINE=1\n{many}\n{profile}\n")
    printed = laptop.rota("run", "env", "-0")
    assert (variables(printed)["MINE"], "noise" in printed.stdout) == ("1", False)


def test_a_login_that_fails_fails_the_task_and_says_so(lab, laptop):
    (lab.sams_home / ".profile").write_text("exit 1\n")
    assert "your login on gpu1 failed" in laptop.rota("run", "true", code=126).stderr


@pytest.mark.heavy
def test_a_container_and_its_steps_have_the_home_on_the_node_and_the_images_path():
    require(APPTAINER and shutil.which("busybox"), "Apptainer and busybox")
    with lab_with_sam("--container-runtime", APPTAINER) as lab:
        (lab.sams_home / ".profile").write_text(PROFILE + "export MINE=1\n")
        make_root(lab.sams_home / "image", "sams")
        script = "echo $HOME $PWD $MINE/$CONDA_PREFIX/$ON_THE_LAPTOP; echo $PATH"
        laptop = Laptop(lab, "linux").log_in()
        done = laptop.rota("run", "--image", "~/image", "sh", "-c", script)
        *seen, path = done.stdout.split()
        assert seen == [str(lab.sams_home), str(lab.sams_home), "1//"]
        assert str(lab.sams_home) not in path
        mounted = ("--cwd", "~", "--image", "~/image", "--mount", "~/image:/data")
        job = running(laptop, *mounted, "sleep", "999")
        assert laptop.rota("exec", job, "cat", "/data/mark").stdout == "sams\n"
        lab.clear()


def test_a_job_that_a_task_submits_has_the_tasks_environment(lab, laptop):
    how = {"env": {"ROTA_JOB_ID": "7"}}
    done = laptop.rota("run", "--cwd", lab.shared, "printenv", "ON_THE_LAPTOP", **how)
    assert (done.stdout, done.stderr) == ("yes\n", "")


def test_a_gang_keeps_its_ranks_whatever_the_laptop_has(laptop):
    script = "echo $RANK/$WORLD_SIZE/$LT_NUM_NODES"
    done = laptop.rota("run", "-n", "2", "sh", "-c", script, env={"RANK": "9", "LT_NUM_NODES": "9"})
    assert sorted(line.split()[-1] for line in done.stdout.splitlines()) == ["0/2/2", "1/2/2"]


@every_system
def test_run_brings_back_a_snapshots_results_even_after_a_failure(lab, laptop):
    project, script = (
        laptop.project,
        "#!/bin/sh\ncat src/a.txt > 'é 12:00'; echo new > model; exit 3\n",
    )
    (project / "src").mkdir()
    (project / "src/a.txt").write_text("code\n")
    (project / "model").write_text("old\n")
    (project / "go").write_text(script, newline="\r\n" if laptop.system == "wine" else "\n")
    (project / "go").chmod(0o755)
    done = laptop.rota("run", "--snapshot", "-o", "logs/out", "./go", code=3)
    assert "runs in a copy of its snapshot" in done.stderr
    assert "brought back" in done.stderr
    assert (project / "model").read_text() == "new\n"
    assert (
        project / ("é 12%3A00" if laptop.system == "wine" else "é 12:00")
    ).read_text() == "code\n"
    assert (project / "logs/out").exists()


@every_system
def test_ctrl_c_brings_results_back_beside_newer_work(laptop):
    (notes := laptop.project / "notes").write_text("old")
    script = "echo job > notes; trap 'echo saved > last; exit 1' TERM; echo ready; sleep 999 & wait"
    process = laptop.start("-m", "rota", "run", "--snapshot", "sh", "-c", script)
    assert process.stdout.readline() == "ready\n"
    notes.write_text("newer")
    process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 130, said
    [beside] = laptop.project.glob("notes.job-*")
    assert (notes.read_text(), beside.read_text()) == ("newer", "job\n")
    assert (laptop.project / "last").read_text() == "saved\n"
    assert "1 file here had to be kept" in said


@other_systems
def test_steps_streams_and_signals(lab, laptop):
    data = bytes(range(256)) * 1000 + b"\r\n\x1a\n"
    assert laptop.rota("run", "--stdin", "cat", input=data, text=False).stdout == data
    job = running(laptop, "sh", "-c", "trap 'exit 7' USR1; echo set; sleep 999 & wait")
    assert laptop.rota("exec", job, "cat", input=data, text=False).stdout == data
    script = "echo $PWD $CONDA_PREFIX $TERM; read line; echo got $line"
    shown = laptop.rota(
        "exec", job, "--pty", "sh", "-c", script, input="it\n", env={"TERM": "vt100"}
    )
    assert f"{lab.sams_home} /opt/conda vt100" in shown.stdout
    assert "got it" in shown.stdout
    assert "sam" in laptop.rota("exec", job, "--all", "whoami").stdout
    until(lambda: any(b"set\n" in each.data for each in lab.client.logs(job)))
    laptop.rota("signal", job, "USR1")
    assert lab.client.wait(job).exit_code == 7


def test_a_connection_is_never_in_two_threads_at_once(lab, laptop):
    code = """if True:
        import os, ssl, threading, time, rota
        inside, overlaps = set(), []
        def watched(real):
            def call(self, *arguments):
                overlaps.extend([self] * (self in inside))
                inside.add(self)
                try:
                    time.sleep(0.001)
                    return real(self, *arguments)
                finally:
                    inside.discard(self)
            return call
        ssl.SSLSocket.recv, ssl.SSLSocket.send = map(watched, (ssl.SSLSocket.recv, ssl.SSLSocket.send))
        client, data = rota.Client(), os.urandom(3_000_000)
        job = client.wait(client.submit(["sleep", "999"]).id, until="started")
        print(client.exec(job.id, ["cat"], input=data).stdout == data, len(overlaps))
    """
    assert laptop.python("-c", code).stdout == "True 0\n"


@other_systems
def test_a_forwarded_port_is_for_this_user_alone(lab, laptop):
    job = running(laptop, "--port", "web", "/usr/bin/python3", "-m", "http.server", "-b", "127.0.0.1", "{port.web}")  # fmt: skip
    until(lambda: any(b"Serving" in each.data for each in lab.client.logs(job)))
    process = laptop.start("-m", "rota", "forward", job)
    url = process.stdout.readline().strip()
    get = "import sys, urllib.request as r; print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).status)"
    assert laptop.python("-c", get, url).stdout == "200\n"
    stranger = [*as_account("nobody"), "/usr/bin/python3", "-c", get, url]
    assert subprocess.run(stranger, capture_output=True).returncode
    assert any("another user of this machine was refused" in line for line in process.stderr)


@other_systems
def test_the_python_api(laptop):
    code = """if True:
        import rota
        [getattr(rota, name) for name in rota.__all__]
        client = rota.Client()
        [job] = client.submit_many([{"command": ["sleep", "999"], "warn": "USR2@1m", "time": "1h"}])
        client.wait(job.id, until="started")
        with client.start_step(job.id, ["sleep", "999"]):
            print(client.exec(job.id, ["whoami"]).stdout.decode().strip())
    """
    assert laptop.python("-c", code).stdout == "sam\n"


@other_systems
def test_a_function_runs_under_the_python_of_the_login(lab, laptop):
    (packages := lab.sams_home / "packages").mkdir(exist_ok=True)
    shutil.copytree(Path(cloudpickle.__file__).parent, packages / "cloudpickle", dirs_exist_ok=True)
    (lab.sams_home / ".profile").write_text(f"export PYTHONPATH={packages}\n")
    require(
        shutil.which("python{}.{}".format(*sys.version_info), path="/usr/bin"),
        "this version of Python in /usr/bin",
    )
    code = """if True:
        import os, rota
        with rota.Executor() as executor:
            print(*executor.map(lambda name: os.environ[name], ["USER", "HOME"]))
    """
    assert laptop.python("-c", code).stdout.split() == ["sam", str(lab.sams_home)]


@other_systems
def test_every_other_command_works_or_says_that_it_needs_linux(lab, system):
    laptop = Laptop(lab, system)
    (laptop.project / "q.yaml").write_text("queues:\n  a: {}\n")
    assert "join a lab's with `rota login`" in laptop.rota("run", "true", code=1).stderr
    assert "100%" in laptop.rota("config", "check", "q.yaml").stdout
    listed = laptop.rota("--help").stdout.partition("Commands:")[2]
    assert {line.split()[0] for line in listed.splitlines() if "Needs Linux" in line} == {
        *("up", "down", "server", "agent", "kube", "service", "backup", "slurm", "hadoop")
    }
    assert laptop.rota("agent", "--cpus", "2", code=1).stderr.count("\n") == 1
    job = laptop.log_in().rota("submit", "--hold", "--begin", "2h", "true").stdout.strip()
    lines = f"""ps; status {job}; why {job}; logs {job}; update {job} -t 1h; release {job}; top
        cancel {job}; usage --since 7d; usage --waste; queues; nodes; events; ui --no-browser
        doctor; submit --dry-run true; simulate --jobs 20 --html report.html"""
    code = """if True:
        import sys
        from rota.cli.main import main
        for line in sys.argv[1].replace(";", "\\n").splitlines():
            try:
                sys.argv[1:] = line.split()
                main()
            except SystemExit as end:
                assert not end.code, line
    """
    assert f"https://{lab.address}/ui/#code=" in laptop.python("-c", code, lines).stdout


@other_systems
def test_the_commands_of_the_manual(lab, system):
    laptop = Laptop(lab, system)
    (laptop.project / "train.py").write_text("open('model.pt', 'w'); print('loss 0.12')")
    (lab.sams_home / "vision").mkdir(exist_ok=True)
    text = (PROJECT / "docs/start/laptop.md").read_text()
    here = {"head.example.org:7682": lab.address, "rota-user-...": lab.sams_token}
    for written, real in (here | {"/users/sam": str(lab.sams_home)}).items():
        text = text.replace(written, real)
    for block in manual.blocks(text, "console"):
        for _, line, shown in manual.typed(block):
            how = {"env": {"WANDB_API_KEY": "k"}, "stderr": subprocess.STDOUT}
            output = laptop.rota(*shlex.split(line)[1:], **how).stdout
            assert re.search(manual.pattern(shown), output), (line, output)
    assert (laptop.project / "model.pt").exists()
