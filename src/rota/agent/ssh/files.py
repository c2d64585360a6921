"""The files that SFTP and scp reach, which are those that the task sees.

An image may have no SFTP server, and no Python. So a shell waits in the task, with its container
and its frozen code, and this process reaches the files through that shell's `/proc/PID/root`.
"""

# ruff: noqa: PTH114, PTH115  (the paths are bytes)

import errno
import os
import posixpath
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import asyncssh
import psutil

from rota.agent.ssh.steps import LocalStep, new_key
from rota.model.channels import Data, Ended, StepRequest
from rota.model.errors import RotaError

_Channel = asyncssh.SSHServerChannel[Any]
_MOST_LINKS = 40  # in one path, as in Linux
_WAITING = r'printf "\0%s" "$(pwd -P)" "$(umask)" "$(command -v scp)" ""; read _'


async def for_sftp(at_home: bool, channel: _Channel) -> asyncssh.SFTPServer:
    try:
        return await TaskFiles.seen(channel, at_home)
    except RotaError as error:
        channel.write_stderr(f"rota: {error}\n".encode(errors="replace"))
        channel.exit(1)
        return asyncssh.SFTPServer(channel)  # which finds the channel closed


class TaskFiles(asyncssh.SFTPServer):
    """asyncssh's file server, with each path looked up below the task's root.

    The kernel would follow a link that begins with / from this process's root, so links are
    followed here.
    """

    def __init__(
        self, channel: _Channel, shell: LocalStep, pid: int, folder: bytes, has_scp: bool
    ) -> None:
        super().__init__(channel)
        self.has_scp = has_scp
        self._shell, self._root, self._folder = shell, b"/proc/%d/root" % pid, folder
        self._follows_last = True

    @classmethod
    async def seen(cls, channel: _Channel, at_home: bool) -> Self:
        words = ("-c", "cd 2>/dev/null;" * at_home + _WAITING, key := new_key())
        with ExitStack() as opening:
            request = StepRequest(key=key, command=("/bin/sh", *words), is_login=True)
            shell = opening.enter_context(LocalStep(request))
            output = b""
            while output.count(0) < 4:
                if isinstance(said := await shell.hear(), Ended):
                    raise RotaError(f"a shell in the task {said.exit.message}")
                if isinstance(said, Data) and said.stream == "stdout":
                    output += said.data
            _, folder, umask, scp, _ = output.split(b"\0", 4)
            os.umask(int(umask, 8))
            files = cls(channel, shell, _pid_of(words), folder, bool(scp))
            opening.pop_all()
            return files

    def let_go(self) -> None:
        self._shell.close()

    def exit(self) -> None:
        """Ends the session. scp takes one that ends with no exit code for a failure."""
        self.let_go()
        self.channel.exit(0)

    def map_path(self, path: bytes) -> bytes:
        return self._root + self._resolved(path)

    def realpath(self, path: bytes) -> bytes:
        return self._resolved(path)

    def readlink(self, path: bytes) -> bytes:
        with self._the_link_itself():
            return os.readlink(self.map_path(path))

    async def scandir(self, path: bytes) -> AsyncIterator[asyncssh.SFTPName[bytes]]:
        async for each in super().scandir(self._resolved(path)):
            yield each

    def write(self, file_obj: Any, offset: int, data: bytes) -> int:
        """Writes it all. asyncssh would take a short write, as on a full disk, for a success."""
        done = 0
        while done < len(data):
            done += os.pwrite(file_obj.fileno(), data[done:], offset + done)
        return done

    def lstat(self, path: bytes) -> Any:
        with self._the_link_itself():
            return super().lstat(path)

    def lsetstat(self, path: bytes, attrs: asyncssh.SFTPAttrs) -> Any:
        with self._the_link_itself():
            return super().lsetstat(path, attrs)

    def remove(self, path: bytes) -> Any:
        with self._the_link_itself():
            return super().remove(path)

    def mkdir(self, path: bytes, attrs: asyncssh.SFTPAttrs) -> Any:
        with self._the_link_itself():
            return super().mkdir(path, attrs)

    def rmdir(self, path: bytes) -> Any:
        with self._the_link_itself():
            return super().rmdir(path)

    def rename(self, oldpath: bytes, newpath: bytes) -> Any:
        with self._the_link_itself():
            return super().rename(oldpath, newpath)

    def posix_rename(self, oldpath: bytes, newpath: bytes) -> Any:
        with self._the_link_itself():
            return super().posix_rename(oldpath, newpath)

    def link(self, oldpath: bytes, newpath: bytes) -> Any:
        with self._the_link_itself():
            return super().link(oldpath, newpath)

    def symlink(self, oldpath: bytes, newpath: bytes) -> Any:
        with self._the_link_itself():
            return super().symlink(oldpath, newpath)

    @contextmanager
    def _the_link_itself(self) -> Iterator[None]:
        """For a call that acts on a link at the end of its path, and not on what that leads to."""
        self._follows_last = False
        try:
            yield
        finally:
            self._follows_last = True

    def _resolved(self, path: bytes) -> bytes:
        """The full path in the task, with no link, `.` or `..` in it."""
        done, links = b"/", 0
        ahead = posixpath.join(self._folder, path).split(b"/")[::-1]
        while ahead:
            if (name := ahead.pop()) in (b"", b".", b".."):
                done = posixpath.dirname(done) if name == b".." else done
                continue
            reached = posixpath.join(done, name)
            is_followed = self._follows_last or any(ahead)
            if not (is_followed and os.path.islink(self._root + reached)):
                done = reached
            elif (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            else:
                target = os.readlink(self._root + reached)
                ahead += target.split(b"/")[::-1]
                done = b"/" if target.startswith(b"/") else done
        return done + b"/" * (path.endswith(b"/") and done != b"/")


def _pid_of(words: tuple[str, ...]) -> int:
    """This user's shell with those arguments. It may have another id within its container."""
    for process in psutil.process_iter(["cmdline", "uids"]):
        about = process.info
        if (about["cmdline"] or [])[1:] == [*words] and about["uids"].real == os.getuid():
            return process.pid
    raise RotaError("its files cannot be reached, as the task's shell runs as another user")
