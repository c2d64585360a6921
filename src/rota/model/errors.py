"""Errors whose message is written for the person who will read it."""

from collections.abc import Iterable, Sequence
from typing import Any


class RotaError(Exception):
    """Something that rota could not do. The message names the cause and the fix."""

    # From `Client.submit_many`, the jobs that were taken all the same.
    submitted: Sequence[Any] = ()


class InputError(RotaError, ValueError):
    """A command, file or request that is wrong as it stands."""


class NotFoundError(InputError):
    """A job, node or token that does not exist."""


class AccessError(RotaError):
    """The caller is not known to the server, or may not do this."""


class UnavailableError(RotaError):
    """The server cannot be reached, or cannot take the request now."""


class DeposedError(UnavailableError):
    """This server no longer leads. Its last write may have been made, so ask the next one."""


class CallError(RotaError):
    """A call of `rota.Executor` has ended with neither a value nor an exception to give."""


class DamagedJobError(RotaError):
    """A job's stored records make no sense."""

    def __init__(self, job: int, cause: Exception) -> None:
        super().__init__(f"its stored record is damaged ({type(cause).__name__}: {cause!s:.200})")
        self.job = job


_BY_STATUS = {
    400: InputError,
    403: AccessError,
    401: AccessError,
    404: NotFoundError,
    409: RotaError,
    421: DeposedError,
    429: AccessError,
    503: UnavailableError,
}


def status_of(error: RotaError) -> int:
    """The HTTP status that carries it."""
    kinds = type(error).__mro__
    return next(status for kind in kinds for status, each in _BY_STATUS.items() if each is kind)


def from_status(status: int, message: str) -> RotaError:
    return _BY_STATUS.get(status, InputError if status < 500 else RotaError)(message)


def choices(word: str, valid: Iterable[str]) -> str:
    """The end of a message about an unknown word: the nearest valid one, or else all of them."""
    from difflib import get_close_matches

    by_lower_case = {each.lower(): each for each in valid}
    if nearest := get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7):
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    return "choose from " + ", ".join(sorted(by_lower_case.values())[:30])
