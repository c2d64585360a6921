"""The manual and the examples say what is so."""

import re
import shlex
from contextlib import ExitStack, closing

import pytest

from docs import generate
from tests.support import manual
from tests.support.live import Site, until
from tests.support.needs import PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]


def test_the_tutorial_can_be_followed(tmp_path):
    """Each prompt is a home of its own, and `head` is a free port on loopback."""
    with ExitStack() as stack:
        sites = {
            name: stack.enter_context(closing(Site(tmp_path / name)))
            for name in ("head", "node", "laptop")
        }
        printed = ""
        for block in manual.blocks((PROJECT / "docs/start/tutorial.md").read_text()):
            if block.startswith("# "):
                sites["head"].write(block.split()[1], block)
            for machine, line, shown in manual.typed(block):
                site, line = sites[machine or "head"], line.replace("0.0.0.0:7682", "127.0.0.1:0")
                if pasted := re.search(r"head:7682 --token (rota-\w+-)\.\.\.", line):
                    line = line.replace(
                        pasted[0], re.findall(rf"\S+ --token {pasted[1]}\S+", printed)[-1]
                    )
                expected = manual.pattern(shown.replace("head:7682", "..."))
                words = shlex.split(line)[1:]
                if words[-1] == "&":
                    site.daemon(machine, *words[:-1])
                    log = site.folder / f"{machine}.log"
                    output = until(lambda: re.search(expected, log.read_text()))[0]  # noqa: B023
                    if words[0] == "agent":  # a person does not type the next line so soon
                        until(lambda: sites["head"].state_of("n1") == "online")
                else:
                    done = site.rota(*words, env={"BROWSER": "true"})
                    output = done.stdout + done.stderr
                    assert re.search(expected, output), (line, output)
                printed += output
    assert "nobody" in printed


def test_every_example_file_is_accepted(site):
    site.rota("up", "--cpus", "64", "--mem", "1T", "--gpus", "16")
    read_elsewhere = {".py", ".service", ".txt", ""}
    files = [each for each in (PROJECT / "examples").iterdir() if each.suffix not in read_elsewhere]
    for file in files:
        if file.stem == "queues":
            assert site.rota("config", "check", file).stderr == ""
        else:
            assert (
                "would be accepted"
                in site.rota("submit", "--dry-run", "--no-image", "-f", file).stdout
            )
    assert len(files) >= 5


def test_the_pages_that_come_from_the_code_are_current():
    for page, text in generate.pages().items():
        assert page.read_text() == text, "run `make docs`"


def test_the_reference_names_every_command_and_each_has_an_example():
    reference = (PROJECT / "docs/reference/commands.md").read_text()
    for name, command in generate.commands():
        assert f"`{name}`" in reference
        assert "Example" in command.help, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_a_page_has_only_links_and_options_that_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in map(generate.anchor, headings)
    for name, command in generate.commands():
        known = {
            "--help",
            *(flag for each in command.params for flag in each.opts + each.secondary_opts),
        }
        for rest in re.findall(rf"\brota {name} ([^`#|\n]*)", text):
            assert (
                set(re.findall(r"(?<!\S)--?[a-z][\w-]*", f" {rest}".partition(" -- ")[0])) <= known
            ), rest
