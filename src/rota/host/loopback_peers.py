"""Whether a connection over loopback comes from this user's own program."""

import os
from contextlib import suppress

from rota.host import sockets
from rota.host.system import IS_LINUX

_End = tuple[str, int]


def is_own(peer: _End, ours: _End) -> bool:
    """It is not, if that cannot be found out."""
    if IS_LINUX:
        return sockets.loopback_uid(peer, ours, is_open=False) == os.geteuid()
    import psutil

    def is_the_one(near: tuple[str, int] | tuple[()], far: tuple[str, int] | tuple[()]) -> bool:
        # Java reaches IPv4 addresses through IPv6 sockets.
        ends = [(each[0].removeprefix("::ffff:"), each[1]) for each in (near, far) if each]
        return ends == [peer, ours]

    user = psutil.Process().username()
    with suppress(psutil.Error):  # macOS shows the whole table only to root
        table = psutil.net_connections("tcp")
        pids = [each.pid for each in table if each.pid and is_the_one(each.laddr, each.raddr)]
        return any(psutil.Process(pid).username() == user for pid in pids)
    for process in psutil.process_iter():
        with suppress(psutil.Error):  # it has ended, or is another user's
            if process.username() == user and any(
                is_the_one(each.laddr, each.raddr) for each in process.net_connections("tcp")
            ):
                return True
    return False
