"""Whether what listens on a task's port is the task's own. A port is free until it is bound."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path

from rota.agent.system import processes

_LISTENING = "0A"
_MOST_REMEMBERED = 1000
_own: set[tuple[str, int]] = set()  # remembered, as the search goes through every process


def has_a_stranger(port: int, supervisor: int) -> bool:
    found = {(inode, supervisor) for inode in _listeners(port)} - _own
    if any(_is_a_strangers(*each) for each in found):
        return True
    if len(_own) > _MOST_REMEMBERED:
        _own.clear()
    _own.update(found)
    return False


def _listeners(port: int) -> Iterator[str]:
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), Path("/proc/net", table).open() as lines:
            rows = map(str.split, islice(lines, 1, None))
            for row in takewhile(lambda each: each[3] == _LISTENING, rows):  # they come first
                if row[1].endswith(f":{port:04X}"):
                    yield row[9]


def _is_a_strangers(inode: str, supervisor: int) -> bool:
    for process in processes.below(supervisor, processes.children_by_parent()):
        try:
            for link in Path(f"/proc/{process.pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    if str(link.readlink()) == f"socket:[{inode}]":
                        return False
        except PermissionError:  # it may well be this one's
            return False
        except OSError:  # it has ended
            continue
    return True
