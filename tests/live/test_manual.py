"""The manual and the examples say what is so."""

import re

import pytest

from docs import generate
from tests.support import manual
from tests.support.needs import PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]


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


def test_each_page_with_commands_to_type_is_followed_by_a_test():
    tests = "".join(each.read_text() for each in PROJECT.glob("tests/**/test_*.py"))
    pages = [each for each in PAGES if each.parent.name in ("start", "guides")]
    with_commands = [each for each in pages if manual.typed(each.read_text())]
    assert len(with_commands) > 20
    names = [f"{each.parent.name}/{each.name}" for each in with_commands]
    assert [name for name in names if name not in tests] == []


def test_the_readme_leads_to_every_page():
    linked = {PROJECT / each for each in re.findall(r"\]\(([^)#]+)", PAGES[0].read_text())}
    assert [each for each in PAGES[1:] if each not in linked] == []
