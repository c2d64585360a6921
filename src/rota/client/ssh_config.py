"""The settings with which OpenSSH reaches jobs, and their place in the user's config file."""

import codecs
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from rota.formats.files import MAX_FILE_BYTES, check_size
from rota.model.errors import InputError, RotaError

SUFFIX = ".rota"
# These choose the server. ssh may be started by an editor, which has none of a shell's variables.
CARRIED = ("ROTA_HOME", "ROTA_SERVER", "XDG_STATE_HOME")
# A host key would prove nothing: the only way to the job is rota's channel, which checks the
# server's own key. The job may also be waited for.
SETTINGS = (
    "StrictHostKeyChecking no",
    "UserKnownHostsFile /dev/null",
    "GlobalKnownHostsFile /dev/null",
    "LogLevel ERROR",
    "CanonicalizeHostname no",
    "ConnectTimeout 0",
)
_BEGIN, _END = "# rota: begin (`rota ssh --config --write` replaces these lines)", "# rota: end"
_MARKS = re.compile(rb"^[ \t]*# rota: (begin|end)\b.*\n?", re.M)
_SECTION = re.compile(rb"^[ \t]*(host|match)\b", re.M | re.I)
# The host's name goes to a shell, in quotes. A name that could get out of them is not matched.
_HOSTS = f"""Host *{SUFFIX} "!*'*" !*$* !*`*"""


def proxy_command(words: Sequence[str], host: str = "") -> str:
    """The setting that runs `rota ssh --stdio` with those words, and then with a token of ssh's."""
    python = Path(sys.executable).as_posix()
    quoted = [_quoted(each) for each in (python, "-P", "-m", "rota", "ssh", "--stdio", *words)]
    quote = '"' if sys.platform == "win32" else "'"
    return " ".join(["ProxyCommand", *quoted, *[quote + host + quote] * bool(host)])


def block() -> str:
    env = {name: value for name in CARRIED if (value := os.environ.get(name))}
    if "ROTA_HOME" in env:
        env["ROTA_HOME"] = Path(env["ROTA_HOME"]).expanduser().absolute().as_posix()
    proxy = proxy_command([*(f"--with={name}={value}" for name, value in env.items()), "--"], "%n")
    # The last `Host` gives the lines that follow the meaning that they had at the top of the file.
    lines = [_BEGIN, _HOSTS, *(f"    {each}" for each in (proxy, *SETTINGS)), "Host *", _END]
    return "".join(f"{line}\n" for line in lines)


def install(path: Path) -> bool:
    """Puts the block at the top, as ssh keeps the first value that it reads for each setting.

    Returns whether the file has changed. A link is followed, and stays a link.
    """
    real = Path(os.path.realpath(path))
    try:
        with real.open("rb") as file:
            old = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        old = b""
    check_size(len(old), str(path))
    rest = _without_block(_as_ssh_reads(old, path), path)
    ending = b"\r\n" if b"\r\n" in rest else b"\n"
    if (new := os.fsencode(block()).replace(b"\n", ending) + rest) == old:
        return False
    try:
        real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _replace(real, new)
    except OSError as error:
        raise RotaError(
            f"cannot write {real} ({error.strerror}); begin it with `rota ssh --config`'s lines"
        ) from None
    return True


def _quoted(word: str) -> str:
    if not word.isprintable() or (sys.platform == "win32" and '"' in word):
        raise InputError(f"{word[:200]!r} has a character that ssh's settings cannot hold")
    if sys.platform == "win32":
        word = re.sub(r"(\\*)$", r"\1\1", word, count=1)
        return (word if re.fullmatch(r"[\w.-]+", word) else f'"{word}"').replace("%", "%%")
    return shlex.quote(word).replace("%", "%%")


def _as_ssh_reads(data: bytes, path: Path) -> bytes:
    """The file without a byte order mark, which must not end up in its middle."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()  # which ssh cannot read at all
    if b"\0" in data:
        raise InputError(f"{path} is not a text file; save it as UTF-8")
    return data.removeprefix(codecs.BOM_UTF8)


def _without_block(data: bytes, path: Path) -> bytes:
    marks = [*_MARKS.finditer(data)]
    if [each[1] for each in marks] != [b"begin", b"end"] * (len(marks) // 2):
        raise InputError(
            f"{path} has `# rota: begin` or `{_END}` without the other; remove rota's lines from it"
        )
    for begin, end in reversed([*zip(marks[::2], marks[1::2], strict=True)]):
        before, after = data[: begin.start()], data[end.end() :]
        # What follows has been for every host, and must not join a section that is above.
        data = before + b"Host *\n" * bool(_SECTION.search(before)) + after
    return data


def _replace(path: Path, data: bytes) -> None:
    """Writes the file whole or not at all, with the mode and the owner that it had."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
            if sys.platform != "win32" and os.geteuid() == 0:  # sudo may keep the user's HOME
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
