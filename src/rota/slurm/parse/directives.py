"""A batch script, and the `#SBATCH` lines at its top."""

import re
from collections import defaultdict
from typing import IO

from rota.model.errors import InputError
from rota.model.phrases import listing
from rota.slurm.parse import options
from rota.slurm.parse.command_line import NO_HETJOBS, Given, UsageError, parse, say_warning

MAX_SCRIPT_BYTES = 2 * 1024**2
_MARK = "#SBATCH"
# `##SBATCH` and `# SBATCH` are how people turn one off.
_LIKE_A_DIRECTIVE, _ALIKE = re.compile(r"(\s*)(#[A-Za-z$]{4,8}):?\s*[-\u2013\u2014]"), 0.8
_NEXT_COMPONENT = re.compile(r"#SBATCH\s*(--)?(het|pack)job\b", re.I)
_PIECE = re.compile(
    r"""\\(\S)|"([^"]*)"|'([^']*)'|(?P<gap>\s+|#.*)|(?P<open_quote>["'])|\\|([^\\"'\s#]+)"""
)
_PLAIN = 6  # its group for text that is not quoted


def read_script(file: IO[bytes], name: str) -> str:
    data = file.read(MAX_SCRIPT_BYTES + 1)
    if len(data) > MAX_SCRIPT_BYTES:
        raise InputError(f"{name} is over 2 MiB; keep data in a file of its own")
    text = data.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise InputError(
            f"{name} is not a script in UTF-8; if it is in UTF-16, save it as UTF-8, "
            "and to run a program, use --wrap"
        )
    if not text.startswith("#!"):
        raise InputError(f"{name} {_why_no_interpreter(text)}")
    if re.match(r"[^\n]*\r", text):
        say_warning(f"{name} has the line ends of Windows, so its copy is given those of Linux")
        text = re.sub(r"\r\n?", "\n", text)
    return text


def _why_no_interpreter(script: str) -> str:
    if not (late := re.search(r"^[^\S\n]*#!", script, re.M)):
        return "must begin with #! and its interpreter, such as #!/bin/bash"
    number = script.count("\n", 0, late.start()) + 1
    before = f"its #! is on line {number}" if number > 1 else "there is a space before it"
    return f"must begin with #!, but {before}; move that to the very start"


def header(script: str) -> list[str]:
    """The lines up to the first that is neither blank nor a comment."""
    found = re.match(r"(?:[ \t\r]*(?:#[^\n]*)?(?:\n|$))*", script)
    return found[0].split("\n") if found else []


def has_directives(script: str, *marks: str) -> bool:
    return any(line.startswith(marks) for line in header(script))


def read_directives(script: str, name: str) -> Given:
    lines = header(script)
    for number, line in enumerate(lines, 1):
        if _NEXT_COMPONENT.match(line):
            raise InputError(f"{name}, line {number}: {NO_HETJOBS}")
        if line.startswith(_MARK) and (quote := _curly_quote(line[len(_MARK) :])):
            raise UsageError(
                f"{name}, line {number}: {quote} is a curly quote, which groups no words; "
                'type a straight one, "'
            )
    words = [
        word for line in lines if line.startswith(_MARK) for word in _words(line[len(_MARK) :])
    ]
    try:
        given, stray = parse(words, options.SBATCH)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    if stray:
        raise UsageError(
            f"{name}: {stray[0][:40]!r} in an #SBATCH line is no option; is there a stray space?"
        )
    for fault, numbers in _unread(script).items():
        which = "lines" if len(numbers) > 1 else "line"
        say_warning(
            f"{name} has an #SBATCH that is not read, on {which} {listing(numbers)}: {fault}"
        )
    return given


def _curly_quote(directive: str) -> str | None:
    """One that a word processor has put in the place of a quote that opens a value."""
    plain = (each[0] for each in _PIECE.finditer(directive) if each.lastindex == _PLAIN)
    found = (re.search("(?:^|=)([\u2018\u2019\u201c-\u201e])", each) for each in plain)
    return next((each[1] for each in found if each), None)


def _unread(script: str) -> dict[str, list[str]]:
    """The numbers of the lines that look like directives, by why Slurm passes over them."""
    found, top = defaultdict(list), header(script)
    for number, line in enumerate(script.split("\n"), 1):
        if not (like := _LIKE_A_DIRECTIVE.match(line)):
            continue
        indent, mark = like.groups()
        if mark != _MARK and not _is_like_the_mark(mark):
            continue
        if indent:
            found["it must begin in the first column"].append(str(number))
        elif not line.startswith(_MARK):
            found[f"it must be spelt {_MARK}, in capitals"].append(str(number))
        elif top[number - 1 : number] != [line]:
            found["it comes after its first command; move it up"].append(str(number))
    return found


def _is_like_the_mark(word: str) -> bool:
    from difflib import SequenceMatcher  # few scripts need it, and sbatch must start quickly

    return SequenceMatcher(None, word.upper(), _MARK).ratio() >= _ALIKE


def _words(line: str) -> list[str]:
    """A directive's words. Quotes group them, an unquoted `#` ends them, and none is expanded."""
    words: list[str | None] = [None]
    for piece in _PIECE.finditer(line):
        if piece.lastgroup == "open_quote":
            raise UsageError(f"a quote is not closed in '#SBATCH{line[:60]}'")
        if piece.lastgroup == "gap":
            words.append(None)
        elif piece.lastindex:
            words[-1] = (words[-1] or "") + piece[piece.lastindex]
    return [each for each in words if each is not None]
