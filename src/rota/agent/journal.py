"""One file for each attempt, which its supervisor writes and the agent reads.

It outlives both. Creating it is what makes an attempt launch at most once, and the exit is its
last entry, so all output is reported before the exit is.
"""

import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, msgpack

from rota.agent.cgroups import Group
from rota.agent.processes import Identity
from rota.model.frames import frame, read_frames
from rota.model.protocol import Exited, Output, Started


class Claim(Struct, frozen=True, tag="claim"):
    """The first entry: all that a restarted agent needs to take the attempt back."""

    supervisor: Identity
    groups: list[Group]


Entry = Claim | Started | Output | Exited
_decode = msgpack.Decoder(Entry).decode


class JournalWriter:
    def __init__(self, path: Path, claim: Claim) -> None:
        """It appears with its claim already in it, or raises if the attempt has been launched."""
        draft = path.with_name(f"new-{os.getpid()}")
        self._file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        self._size = 0
        try:
            if not self.write(claim):
                raise OSError(f"cannot write to {draft}")
            os.link(draft, path)
        finally:
            draft.unlink()

    def write(self, entry: Entry) -> bool:
        """All or nothing: false if the disk is full."""
        data = frame(msgpack.encode(entry))
        with suppress(OSError):
            if os.write(self._file, data) == len(data):
                self._size += len(data)
                return True
            os.ftruncate(self._file, self._size)
        return False

    def close(self) -> None:
        os.close(self._file)


def read_entries(path: Path, offset: int, most_bytes: int) -> tuple[list[Entry], int]:
    """Whole entries from `offset`, and the offset after them. Damage reads as the end."""
    entries, end = [], offset
    with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
        file.seek(offset)
        for body in read_frames(file.read):
            entries.append(_decode(body))
            end = file.tell()
            if end - offset >= most_bytes:
                break
    return entries, end
