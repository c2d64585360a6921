"""Joins the answers to several requests for one pod's log, with nothing in it twice.

The kubelet serves only the latest file of a log, so an answer may begin anywhere. Each line comes
with its time, which tells where the last answer left off.
"""

import re

_TIME = re.compile(rb"\d{4}-\d\d-\d\dT\S+")
_REMOVED = b"unable to retrieve container logs"


class PodLog:
    """An earlier server may have kept `held` bytes, which began with `beginning`.

    Their times are unknown, so that many bytes are passed over, if the log still begins that way.
    """

    def __init__(self, held: int = 0, beginning: bytes = b"") -> None:
        self.held, self._beginning, self._passed_over = held, beginning, b""
        # The latest time that was seen, and how many bytes have come since its first line began.
        self._time, self._length = b"", 0
        self._is_whole = False
        self.begin()

    def begin(self) -> None:
        """Starts on a new answer. `has_gap` is set if it begins after the last one's end."""
        self._head: bytes | None = b""  # of a line whose time has not all come
        self._is_behind, self._is_first, self.has_gap = bool(self._time), True, False
        self._repeated, self._is_from_the_task, self._complaint = 0, True, b""
        self._was_whole, self._is_whole = self._is_whole, False

    def end(self) -> str:
        """Ends the answer. Returns the kubelet's error, if that may have cost some output.

        A deleted pod's container is removed as it exits, when the answer before has had all of it.
        """
        complaint = self._complaint
        self._is_whole = not complaint or (self._was_whole and complaint.startswith(_REMOVED))
        return "" if self._is_whole else complaint.decode(errors="replace").strip()

    def take(self, data: bytes) -> bytes:
        """The output in this piece of the answer that is new, without its times."""
        new = bytearray()
        for piece in re.findall(rb"[^\n]*\n|[^\n]+", data):
            text = piece
            if self._head is not None:
                line = self._head = self._head + piece
                if not re.search(rb"[ \n]", line):
                    continue
                text = self._begin_line(line)
            self._head = b"" if piece.endswith(b"\n") else None
            if not self._is_from_the_task:
                self._complaint = (self._complaint + text)[:500]
            elif not self._is_behind:
                text, self._repeated = text[self._repeated :], max(0, self._repeated - len(text))
                self._length += len(text)
                new += self._past_what_is_held(text)
        return bytes(new)

    def _begin_line(self, line: bytes) -> bytes:
        time, _, text = line.partition(b" ")
        self._is_from_the_task = bool(_TIME.fullmatch(time))
        if not self._is_from_the_task:  # the kubelet puts its own errors into the answer
            return line
        if self._is_behind and time >= self._time:
            self._is_behind, self.has_gap = False, self._is_first and time > self._time
            self._repeated = self._length
        if time > self._time:  # the two streams' lines can be a little out of order
            self._time, self._length, self._repeated = time, 0, 0
        self._is_first = False
        return text

    def _past_what_is_held(self, text: bytes) -> bytes:
        if self.held and len(self._passed_over) < len(self._beginning):
            self._passed_over += text
            if not self._beginning.startswith(self._passed_over[: len(self._beginning)]):
                self.held, self.has_gap = 0, True
                return self._passed_over
        text, self.held = text[self.held :], max(0, self.held - len(text))
        return text
