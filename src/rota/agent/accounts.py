"""Whose account a task runs under."""

import os
import pwd

from msgspec import Struct

from rota.model.errors import RotaError


class Account(Struct, frozen=True):
    uid: int
    gid: int
    groups: list[int]

    def assume(self) -> None:
        """For good, and groups first, while that is still allowed."""
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)


def account_for(user: str, node: str, allow_root: bool) -> Account | None:
    """None to stay as the agent is: always so for an agent that is not root."""
    if os.geteuid() != 0:
        return None
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise RotaError(
            f"{node} has no user {user!r}; ask its administrator for an account"
        ) from None
    if entry.pw_uid != 0:
        return Account(entry.pw_uid, entry.pw_gid, os.getgrouplist(user, entry.pw_gid))
    if not allow_root:
        raise RotaError(
            f"{node} runs no jobs as root; submit as a user, or start it with --allow-root"
        )
    return None
