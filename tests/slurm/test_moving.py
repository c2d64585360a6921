"""The example in "Moving a lab", typed into bash."""

import getpass
import re
import shlex
from contextlib import ExitStack, closing

import pytest

from tests.support import manual
from tests.support.live import Site, until


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path / "head")) as site:
        yield site


def test_the_example_can_be_followed(site, tmp_path):
    """`u1` is whoever runs the test, and each node is a home of its own with stand-in GPUs."""
    text = manual.sections("guides/moving.md")["An example"].replace(
        "'u1'", f"'{getpass.getuser()}'"
    )
    site.write("variables", "")
    with ExitStack() as nodes:
        for block in manual.blocks(text):
            if block.startswith("# "):
                site.write(block.split()[1], block)
            for machine, line, shown in manual.typed(block):
                expected = manual.pattern(shown.replace("head:7682", "..."))
                if line.startswith("rota server"):
                    _, join = site.listen(*shlex.split(line)[4:-1])
                    assert re.search(expected, (site.folder / "server.log").read_text())
                elif machine:
                    for name in ("gpu1", "gpu2", "gpu3"):
                        node = nodes.enter_context(closing(Site(tmp_path / name)))
                        made_up = ("--name", name, "--cpus", "8", "--gpus", "4", "--allow-root")
                        node.daemon("agent", *join, *made_up, "--container-runtime", "none")
                    until(lambda: [n.state for n in site.client.nodes()] == ["online"] * 3)
                else:
                    script = f"exec 2>&1; set -a; . ./variables; {line}; export -p > variables"
                    output = site.in_shell(script).stdout
                    assert re.search(expected, output), (line, output)
        assert [each.queue for each in site.client.list(ended=True)] == ["root.nlp"]
        answers = site.in_shell(f". ./variables; {OTHER_QUESTIONS}").stdout
    assert re.search(ANSWERS, answers), answers


OTHER_QUESTIONS = """
sinfo '-aho %A/%D/%C'; sinfo '-ahNO ,nodehost,gres:16,gresused:30' | uniq | sort -u
sacctmgr -nP show users withassoc format=account,cluster,partition,qos where user=me
scontrol show part -o | head -1; sshare -P -a; rota queues; rota token create --team nope 2>&1; true
"""
ANSWERS = manual.pattern(""" 0/3/3/0/24/0/24
gpu1...gpu:big:4...gpu:big:0(IDX:N/A)
nlp|rota||normal
PartitionName=main AllowAccounts=ALL ...Default=YES...MaxTime=3-00:00:00...Nodes=gpu[1-2]...gres/gpu=8
vision||0.250000|0.000000||inf
nlp||0.750000|1.000000||0.750000
nlp...75%...100%...2 of 2
scavenge...all...spare capacity only
there is no team 'nope'""")
