"""Follows a recipe of the manual: saves its files, and types its commands into bash."""

import re
import shlex
import shutil

from tests.support import manual
from tests.support.live import until
from tests.support.needs import PROJECT


def follow(site, text, replacements=(), agent_options=()):
    """Follows a page, or a section of one, on a new cluster."""
    start_cluster(site, *agent_options)
    type_in(site, text, replacements)


def start_cluster(site, *agent_options):
    """Two nodes with 4 CPUs and 4 stand-in GPUs each. The folder is HOME, and has the examples."""
    shutil.copytree(PROJECT / "examples", site.folder, dirs_exist_ok=True)
    site.env["HOME"] = str(site.folder)
    site.server()
    for node in ("n1", "n2"):
        site.agent(node, "--cpus", "4", "--gpus", "4", "--address", "127.0.0.1", *agent_options)


def type_in(site, text, replacements=()):
    """Saves each block with a line `# NAME` as that file, and checks what each `$` line prints."""
    for written, here in dict(replacements).items():
        text = text.replace(written, here)
    for block in manual.blocks(text):
        if file := re.search(r"^# (\S+)$", block, re.M):
            site.write(file[1], block)
        for _, line, shown in manual.typed(block):
            enter(site, line, manual.pattern(shown))


def enter(site, line, expected=""):
    """Types a line, whose output must match. Its variables last. After `&`, it is one of rota's."""
    if line.endswith("&"):
        site.daemon("typed", *shlex.split(line)[1:-1])
        until(lambda: re.search(expected, (site.folder / "typed.log").read_text()))
    else:
        (site.folder / "variables").touch()
        script = f"exec 2>&1; set -ae; . ./variables; {line}; export -p > variables"
        shell = site.start(prefix=["bash", "-c", script])
        output, _ = shell.communicate(timeout=120)
        assert shell.returncode == 0, f"{line} failed:\n{output}"
        assert re.search(expected, output), f"{line} printed:\n{output}"
