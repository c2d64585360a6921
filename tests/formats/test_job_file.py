import codecs
import re

import pytest

from rota.client.submission import build_spec
from rota.formats.job_file import read_job
from rota.formats.yaml_tree import read_yaml
from rota.model.errors import InputError
from rota.model.resources import GIB
from rota.model.role_spec import Ports, RoleSpec
from rota.model.spec import Dependency
from tests.support.needs import PROJECT

JOB = """\
name: no
time: 1:30:00
mem: 1G
env: {SHARED: 007, MODE: plain}
roles:
  server:
    command: [serve, --port, 08, null, ""]
  worker:
    tasks: 4
    gpus: 2
    mem: 24 GB
    env: {MODE: on}
    command: python train.py --name 'a b'
"""


@pytest.fixture
def read(tmp_path):
    def read(content, *command, **options):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return build_spec(command, {"file": path, **options})

    return read


def test_values_stay_text_and_roles_inherit_from_the_top(read):
    job = read(JOB)
    server, worker = job.roles
    assert (job.name, job.time_s) == ("no", 5400)
    assert server.command == ("serve", "--port", "08", "null", "")
    assert worker.command == ("python", "train.py", "--name", "a b")
    assert (server.mem_bytes, worker.mem_bytes) == (GIB, 24 * GIB)
    assert worker.env == {"SHARED": "007", "MODE": "on"}


def test_options_win_over_the_file(read):
    job = read(JOB, gpus=1, name="mine", env={"MODE": "fast"})
    assert job.name == "mine"
    assert [(role.gpus, role.env["MODE"]) for role in job.roles] == [(1, "fast")] * 2


def test_anchors_and_merges_work(read):
    job = read("roles:\n  a: &base {command: x, gpus: 2}\n  b: {<<: *base, gpus: 3}")
    assert [(role.command, role.gpus) for role in job.roles] == [(("x",), 2), (("x",), 3)]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + JOB.encode(),
        JOB.replace("\n", "\r\n").encode(),
        JOB.replace("\n", "  \n").encode(),
        JOB.encode("utf-16"),
        JOB.replace("mem:", "Mem :").replace("roles", "ROLES").encode(),
        f"---\n{JOB}".encode(),
    ],
    ids=["bom", "crlf", "spaces", "utf-16", "case", "marker"],
)
def test_files_as_people_save_them(read, saved):
    assert read(saved) == read(JOB)


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("command: x\ngpu: 1", "job.yaml, line 2: gpu: unknown key 'gpu'; did you mean 'gpus'?"),
        (
            "roles:\n  w:\n    command: x\n    memory: 1G",
            "line 4: memory: unknown key 'memory'; did you mean 'mem'?",
        ),
        ("command: x\n\nmem: 8", "line 3: mem: 8 has no unit"),
        ("command: x\ngpus: -1", "line 2: gpus: '-1' is negative"),
        ("command: x\ntasks: 1.5", "line 2: tasks: 1.5 is not a whole number"),
        ("command: x\nmem: 1G\nmem: 2G", "line 3: mem: this key is given twice"),
        ("command: x\nmem: [1G]", "line 2: mem: expected one value"),
        ("roles:\n  w: {gpus: 1}", "line 2: w: there is no command"),
        ("roles:\n  a/b: {command: x}", "line 2: a/b: 'a/b' cannot be a name"),
        ("command: a | b", "line 1: command: a command runs without a shell"),
        ("command: echo $HOME", "without a shell"),
        ("command: |\n  one\n  two", "without a shell"),
        ("command: echo 'open", "cannot split it into words"),
        ("command: x\ntasks: 2\narray: 0-3", "an array repeats one plain task"),
        ("roles:\n\tw: {}", "line 2: YAML cannot be indented with tabs"),
        ("command: [x", "not valid YAML"),
        ("command: x\ngpus: 1.5", "line 2: gpus: 1.5 will not do"),
        ("command: x\ntasks: 8-2", "from fewer to more"),
        ("command: x\ntasks: 5000", "a gang has at most 4,096 tasks"),
        ("command: x\nports: {a: 80, b: {start: 79, count: 2}}", "fixed ports overlap"),
        ("command: x\nports: {a: 99999}", "line 2: a: 99999 is out of range"),
        ("command:\xa0x\nmem: 1G", "line 1: this has a no-break space"),
        ("```yaml\ncommand: x\n```", "Markdown fence"),
        ("command: x\nmatrix: {lr: [1]}", "did you mean 'grid'?"),
        ("command: x\nmascot: cat", "unknown key 'mascot'; choose"),
        ("roles: {a: {command: x, after: 3}}", "'after' belongs at the top of the file"),
        ("- x", "expected `key: value` lines"),
        ("", "there is no command"),
        ("command: caf\xe9".encode("latin-1"), "line 1: this is not UTF-8"),
        ("a: &a [*a]", "with its aliases written out"),
        pytest.param(BOMB, "with its aliases written out", id="bomb"),
        pytest.param("[" * 100 + "]" * 100, "nested more than", id="deep"),
        pytest.param("#" * 2_000_000, "larger than 1 MiB", id="huge"),
    ],
)
def test_mistakes_are_named_with_their_line(read, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content)


def test_a_quoted_script_is_one_argument(read):
    assert read("command: sh -c 'echo $HOME | wc'").roles[0].command[2] == "echo $HOME | wc"


def test_every_example_job_loads():
    files = [path for path in (PROJECT / "examples").glob("*.yaml") if "queues" not in path.name]
    assert files
    assert all(build_spec((), {"file": path}).roles for path in files)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"command: [&a {'x' * 500_000}{', *a' * 3000}]", "4 MiB of text"),
        (f"command: &a {'x' * 500_000}\nafter: [{'{*a : 1}, ' * 3000}]", "4 MiB of text"),
        (
            f"command: {'x ' * 250_000}\nroles: {{{', '.join(f'r{n}: ' for n in range(100))}}}",
            "over 4 MiB",
        ),
        (f"command: x\nports: {{{', '.join(f'p{n}: 1' for n in range(40_000))}}}", "100 ports"),
    ],
    ids=["aliases", "aliased keys", "role defaults", "ports"],
)
def test_a_small_file_that_describes_a_huge_job_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_job(read_yaml(text, "job.yaml"), {}, "/", {}, 0)


def test_ports_are_counted_before_they_are_listed():
    ports = dict.fromkeys(map(str, range(100_000)), Ports(1, 100))
    with pytest.raises(InputError, match="at most 100 ports"):  # and not that they overlap
        RoleSpec("main", ("x",), ports=ports)


def test_gpus_and_dependencies_may_be_spelled_as_in_slurm():
    job = read_job(
        read_yaml("{command: x, gpus: 'gpu:a100:2', after: 'afterok:1:2,3'}", ""), {}, "/", {}, 0
    )
    assert (job.roles[0].gpus, job.roles[0].gpu_models, job.depends_on) == (
        2,
        ("a100",),
        tuple(map(Dependency, "123")),
    )
    with pytest.raises(InputError, match="use --singleton"):
        read_job(read_yaml("{command: x, after: singleton}", ""), {}, "/", {}, 0)


@pytest.mark.parametrize(
    "values",
    [
        ("[64,64]", "[128,128]"),
        ("(1,[2,3])", '{"a": 1, "b": "],"}', "4"),
        ("'a,b'", '"c,d"', "e"),
        ("it's", "that's"),
        (":)", "a", ":("),
    ],
)
def test_a_grid_is_split_only_between_its_values(values):
    spec = build_spec(["fit", "{x}"], {"grid": ["x=" + ",".join(values)]})
    assert spec.sweep.values == {"x": values}


def test_a_grid_takes_an_escaped_comma_and_refuses_an_open_bracket():
    assert build_spec(["fit"], {"grid": [r"x=0\,1,2"]}).sweep.values == {"x": ("0,1", "2")}
    with pytest.raises(InputError, match="lacks a ]"):
        build_spec(["fit"], {"grid": ["x=[64,64],[128,128"]})
