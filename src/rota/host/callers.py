"""Who is calling, once that has been proven."""

import grp
import os
import pwd
from contextlib import suppress
from typing import Literal, NamedTuple

from rota.model.records import User
from rota.model.tokens import Role


class Caller(NamedTuple):
    """`token` is the id of the one that was shown, if any. A master's `name` is its secret."""

    name: str
    role: Role | Literal["master"]
    token: str | None = None

    @classmethod
    def of_uid(cls, uid: int) -> "Caller":
        role: Role = "admin" if uid in (0, os.getuid()) else "user"
        with suppress(KeyError):  # containers often run under a uid with no name
            return cls(pwd.getpwuid(uid).pw_name, role)
        return cls(str(uid), role)

    def as_user(self) -> User:
        return user_called(self.name)


def user_called(name: str) -> User:
    """With the groups that this machine knows for the name."""
    with suppress(KeyError):
        primary = pwd.getpwnam(name).pw_gid
        gids = dict.fromkeys([primary, *os.getgrouplist(name, primary)])
        return User(name, tuple(map(_group_name, gids)))
    return User(name)


def _group_name(gid: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)
