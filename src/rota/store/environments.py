"""Jobs' environments, which are stored apart from the jobs.

One user's jobs mostly have the same environment, or nearly. So each is cut into pieces, and a piece
is stored once, under its digest. Where a cut falls depends only on the variable before it, so a
change to one variable changes one piece.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any
from zlib import crc32

from msgspec import json
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, delete, exists, select

from rota.model.records import JobRecord
from rota.model.spec import JobSpec
from rota.store.database import Database
from rota.store.schema import environment_pieces as pieces
from rota.store.schema import environments, jobs

_WHOLE_JOB = ""
# An environment smaller than this is one piece, and a value larger than it is a piece of its own.
_LARGE_CHARS = 16 * 1024
_VARIABLES_IN_A_PIECE = 128  # on average
_PURGE_BATCH = 500


def without_environments(spec: JobSpec) -> JobSpec:
    roles = tuple(replace(role, env={}) if role.env else role for role in spec.roles)
    return replace(spec, env={}, roles=roles)


def _cut(env: dict[str, str]) -> Iterator[dict[str, str]]:
    if sum(map(len, env)) + sum(map(len, env.values())) < _LARGE_CHARS:
        yield env
        return
    piece: dict[str, str] = {}
    for name, value in env.items():
        if len(value) >= _LARGE_CHARS:
            yield from (piece, {name: value})
            piece = {}
        else:
            piece[name] = value
            if crc32(name.encode()) % _VARIABLES_IN_A_PIECE == 0:
                yield piece
                piece = {}
    yield piece


class Environments:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, new_jobs: Sequence[JobRecord]) -> None:
        by_digest, rows = {}, []
        known: dict[int, list[str]] = {}  # by identity, as jobs of a batch share their variables

        def digests_of(env: dict[str, str]) -> list[str]:
            if id(env) not in known:
                encoded = [json.encode(piece) for piece in _cut(env) if piece]
                known[id(env)] = [sha256(each).hexdigest() for each in encoded]
                for digest, variables in zip(known[id(env)], encoded, strict=True):
                    by_digest[digest] = {"digest": digest, "variables": variables}
            return known[id(env)]

        for job in new_jobs:
            spec = job.admitted.spec
            holders = {_WHOLE_JOB: spec.env} | {role.name: role.env for role in spec.roles}
            cut = ((role, each) for role, env in holders.items() for each in digests_of(env))
            for position, (role, digest) in enumerate(cut):
                rows.append({"job": job.id, "position": position, "role": role, "digest": digest})
        # A piece that is there already is rewritten only if it has been damaged.
        self._database.upsert(pieces, list(by_digest.values()))
        self._database.insert(environments, rows)

    def of_jobs(self, which: ColumnElement[bool]) -> "StoredEnvironments":
        theirs = environments.c.job.in_(select(jobs.c.id).where(which))
        in_use = pieces.c.digest.in_(select(environments.c.digest).where(theirs))
        return StoredEnvironments(
            self._database.read(
                select(environments).where(theirs).order_by(*environments.primary_key)
            ),
            {
                row.digest: row.variables
                for row in self._database.read(select(pieces).where(in_use))
            },
        )

    def purge(self, ended_before: float) -> bool:
        """Drops those of a batch of old jobs. Says whether there were any."""
        old = select(jobs.c.id).where(
            jobs.c.ended_at < ended_before, exists().where(environments.c.job == jobs.c.id)
        )
        if ids := [row.id for row in self._database.read(old.limit(_PURGE_BATCH))]:
            with self._database.writing() as connection:
                self.remove(connection, ids)
        return bool(ids)

    def remove(self, connection: Connection, ids: Sequence[int]) -> None:
        theirs = environments.c.job.in_(ids)
        is_shared = exists().where(environments.c.digest == pieces.c.digest, ~theirs)
        used = pieces.c.digest.in_(select(environments.c.digest).where(theirs))
        connection.execute(delete(pieces).where(used, ~is_shared))
        connection.execute(delete(environments).where(theirs))


class StoredEnvironments:
    """Decodes each piece once, so that like environments share their memory as well."""

    def __init__(self, rows: Sequence[Any], encoded: dict[str, bytes]) -> None:
        self._digests: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        for row in rows:
            self._digests[row.job, row.role].append(row.digest)
        self._encoded = encoded
        self._decoded: dict[tuple[str, ...], dict[str, str]] = {}

    def put_back(self, job: int, spec: JobSpec) -> JobSpec:
        def env(role: str) -> dict[str, str]:
            return self._joined(tuple(self._digests.get((job, role), ())))

        roles = tuple(replace(role, env=env(role.name)) for role in spec.roles)
        return replace(spec, env=env(_WHOLE_JOB), roles=roles)

    def _joined(self, digests: tuple[str, ...]) -> dict[str, str]:
        if digests not in self._decoded:
            if len(digests) == 1:
                if sha256(encoded := self._encoded[digests[0]]).hexdigest() != digests[0]:
                    raise ValueError("its environment has changed")
                env = json.decode(encoded, type=dict[str, str])
            else:
                env = dict(pair for each in digests for pair in self._joined((each,)).items())
            self._decoded[digests] = env
        return self._decoded[digests]
