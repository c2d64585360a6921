"""The agent's sockets to its supervisors. One that has finished a task waits for the next."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from rota.agent.processes import FORKER
from rota.agent.supervisor import Assignment
from rota.model.effects import Input, Stop
from rota.model.frames import frame

_MAX_IDLE = 32


class Channel:
    """`on_news` is told whether the supervisor is still there."""

    def __init__(self, connection: socket.socket) -> None:
        self.on_news: Callable[[bool], None] | None = None
        self.is_open = True
        self._connection = connection
        asyncio.get_running_loop().add_reader(connection.fileno(), self._read)

    def send(self, order: Assignment | Stop | Input) -> None:
        with suppress(OSError):  # if it has died, `_read` is about to find out
            self._connection.sendall(frame(msgpack.encode(order)))

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            asyncio.get_running_loop().remove_reader(self._connection.fileno())
            self._connection.close()

    def _read(self) -> None:
        try:
            if not self._connection.recv(4096, socket.MSG_DONTWAIT):
                self.close()
        except BlockingIOError:
            return
        except OSError:
            self.close()
        if self.on_news:
            self.on_news(self.is_open)


class Pool:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._start_forker()
        self._idle = [self._fork()]

    def take(self) -> Channel:
        while self._idle:
            if (channel := self._idle.pop()).is_open:
                return channel
        return self._fork()

    def give_back(self, channel: Channel) -> None:
        channel.on_news = None
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(channel)
        else:
            channel.close()

    def _fork(self) -> Channel:
        if self._forker.poll() is not None:
            self._requests.close()
            self._start_forker()
        ours, theirs = socket.socketpair()
        with theirs, suppress(BrokenPipeError):  # the channel then reads as a dead supervisor
            socket.send_fds(self._requests, [b"."], [theirs.fileno()])
        return Channel(ours)

    def _start_forker(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs, self._log.open("ab") as log:
            self._forker = subprocess.Popen(
                [sys.executable, "-P", "-m", FORKER],
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                start_new_session=True,  # out of reach of Ctrl-C in the agent's terminal
            )
