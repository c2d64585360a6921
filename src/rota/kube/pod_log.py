"""Joins the answers to several requests for one pod's log, with nothing in it twice.

The kubelet serves only the latest file of a log, so an answer may begin anywhere. Each line comes
with its time, which tells where the last answer left off.
"""

import re


class PodLog:
    """`held` counts down the bytes that an earlier server kept, whose times are unknown."""

    def __init__(self, held: int) -> None:
        self.held = held
        # The time of the last line that was seen, and how many bytes had that time.
        self._time, self._length = b"", 0
        self.begin()

    def begin(self) -> None:
        """Starts on a new answer. `has_gap` is set if it begins after the last one's end."""
        self._head: bytes | None = b""  # of a line whose time has not all come
        self._is_behind, self._is_first, self.has_gap = bool(self._time), True, False
        self._repeated = 0

    def take(self, data: bytes) -> bytes:
        """The output in this piece of the answer that is new, without its times."""
        new = bytearray()
        for piece in re.findall(rb"[^\n]*\n|[^\n]+", data):
            text = piece
            if self._head is not None:
                self._head, space, text = (self._head + piece).partition(b" ")
                if not space:
                    continue
                self._begin_line(self._head)
            self._head = b"" if piece.endswith(b"\n") else None
            if not self._is_behind:
                text, self._repeated = text[self._repeated :], max(0, self._repeated - len(text))
                self._length += len(text)
                text, self.held = text[self.held :], max(0, self.held - len(text))
                new += text
        return bytes(new)

    def _begin_line(self, time: bytes) -> None:
        if self._is_behind and time >= self._time:
            self._is_behind, self.has_gap = False, self._is_first and time > self._time
            self._repeated = self._length
        if not self._is_behind and time != self._time:
            self._time, self._length, self._repeated = time, 0, 0
        self._is_first = False
