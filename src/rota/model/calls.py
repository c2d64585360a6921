"""Calls of Python functions, as `rota.Executor`, the server and a job's tasks exchange them.

A job names its calls by a random key. Each task of an array has one, and any other job is one
call, numbered 0. To the server, calls and results are bytes that it never looks into.
"""

from typing import Annotated

from msgspec import Meta, Struct

from rota.model.records import State
from rota.model.spec import JobSpec
from rota.model.values import MAX_TASKS, JobId, Spec

VARIABLE = "ROTA_CALLS"  # of the job's role, which has the key
FUNCTION = -1  # the number of the part that all of a job's calls share

MAX_BYTES = 16 * 1024**2  # of a function with one call's arguments, and of one result
MAX_USER_BYTES = 1024**3  # of one user's calls on the server, and again of their results
MAX_PARTS = 5000  # in one upload
MAX_JOBS = 1000  # in one request

KEY_PATTERN = r"^[0-9a-f]{32}$(?!\n)"
Key = Annotated[str, Meta(pattern=KEY_PATTERN)]
Index = Annotated[int, Meta(ge=0, lt=MAX_TASKS)]
Parts = Annotated[
    dict[Annotated[int, Meta(ge=FUNCTION, lt=MAX_TASKS)], bytes], Meta(max_length=MAX_PARTS)
]


def key_of(job: JobSpec) -> str | None:
    return job.roles[0].env.get(VARIABLE)


class Calls(Spec, frozen=True):
    """Some calls of one job. Those in `started` are known to have begun."""

    job: JobId
    key: Key
    indices: frozenset[Index]
    started: frozenset[Index] = frozenset()


class Selection(Spec, frozen=True):
    jobs: Annotated[list[Calls], Meta(max_length=MAX_JOBS)]

    def __post_init__(self) -> None:
        if sum(len(each.indices) for each in self.jobs) > MAX_TASKS:
            raise ValueError(f"name at most {MAX_TASKS:,} calls")


class Collected(Spec, frozen=True):
    """What the server may remove: some calls of each key with their results, or with null, all."""

    calls: Annotated[
        dict[Key, Annotated[list[Index], Meta(max_length=MAX_PARTS)] | None],
        Meta(max_length=MAX_JOBS),
    ]


class Change(Struct, frozen=True, omit_defaults=True):
    """A call has begun or ended. If it has ended with no `result`, `message` says why."""

    job: str
    index: int
    state: State
    result: bytes | None = None
    message: str = ""
