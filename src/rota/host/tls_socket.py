"""A TLS socket that one thread may read while another writes, and that Ctrl-C can interrupt."""

import errno
import selectors
import ssl
import threading
import time
from collections.abc import Callable
from math import inf
from typing import Any, TypeVar

from rota.host.system import IS_WINDOWS, LONGEST_WAIT_S

T = TypeVar("T")
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_LOOK_AGAIN_S = LONGEST_WAIT_S if IS_WINDOWS else 5  # another thread may have closed it


class SharedSocket(ssl.SSLSocket):
    """OpenSSL loses data if two threads are in one connection at once.

    So after `share`, each call is made under a lock and never blocks, and the waiting is done
    outside the lock.
    """

    _turn: "threading.Lock | None" = None

    def share(self) -> None:
        self._patience_s, self._turn = self.gettimeout(), threading.Lock()
        super().settimeout(0)

    def settimeout(self, value: float | None) -> None:
        if self._turn:
            self._patience_s = value
        else:
            super().settimeout(value)

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        return self._in_turn(super().recv, buflen, flags)

    def send(self, data: Any, flags: int = 0) -> int:
        return self._in_turn(super().send, data, flags)

    def _in_turn(self, call: Callable[..., T], *arguments: object) -> T:
        if not self._turn:
            return call(*arguments)
        give_up_at = time.monotonic() + (inf if self._patience_s is None else self._patience_s)
        while True:
            try:
                with self._turn:
                    return call(*arguments)
            except (ssl.SSLWantReadError, BlockingIOError):
                event = selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                event = selectors.EVENT_WRITE
            if (left_s := give_up_at - time.monotonic()) <= 0:
                raise TimeoutError("timed out")
            with _Selector() as selector:
                try:
                    selector.register(self.fileno(), event)
                except ValueError:
                    raise OSError(errno.EBADF, "it has been closed") from None
                selector.select(min(left_s, _LOOK_AGAIN_S))
