"""Reads the manual's pages, so that tests can do what they say."""

import re

from tests.support.needs import PROJECT


def text_of(page):
    return (PROJECT / "docs" / page).read_text()


def sections(page):
    parts = re.split(r"^## (.*)\n", text_of(page), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def blocks(text, language=r"\w+"):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def rows(text):
    """The cells of a table, without its heading."""
    lines = re.findall(r"^\|(.*)\|$", text, re.M)[2:]
    assert lines
    return [[cell.strip(" `") for cell in line.split("|")] for line in lines]


def typed(block):
    """Each command of a console block: its prompt's name, its line and its output."""
    return re.findall(r"^(\w*)\$ (.*)\n((?:(?!\w*\$ ).*\n)*)", block, re.M)


def pattern(shown):
    return re.escape(shown).replace(r"\.\.\.", ".*").replace("\\\n", r"(.|\n)*")
