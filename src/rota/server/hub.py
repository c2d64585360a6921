"""The parts of a running server, joined together."""

import asyncio
import grp
import os
import pwd
from collections import defaultdict
from contextlib import suppress

from rota.host.home import Home
from rota.jobs.cluster import Cluster
from rota.model.effects import Order, Outcome
from rota.model.errors import NotFoundError
from rota.model.records import JobRecord, User
from rota.server.watchers import Watchers
from rota.server.writer import Writer
from rota.store.logs import Logs
from rota.store.store import Store

# The batches of orders for one connected agent. None closes the connection.
Outbox = asyncio.Queue[list[Order] | None]


class Hub:
    def __init__(self, home: Home) -> None:
        # Only its owner can open the socket, so every request is the owner's.
        self.user = _own_user()
        self.store = Store(home.database)
        self.logs = Logs(home.logs)
        self.watchers = Watchers()
        self.outboxes: dict[str, Outbox] = {}
        self.stopping = asyncio.Event()
        self.writer = Writer(self.store, self._announce, self._drop_agents)

    @property
    def cluster(self) -> Cluster:
        return self.writer.cluster

    def job(self, id: int) -> JobRecord:
        live = self.cluster.jobs.get(id)
        if record := live.record if live else self.store.job(id):
            return record
        raise NotFoundError(f"there is no job {id}; `rota ps` lists the jobs")

    async def until_ended(self, id: int, timeout_s: float) -> None:
        await self.watchers.until(id, lambda: id not in self.cluster.jobs, timeout_s)

    def _announce(self, outcome: Outcome) -> None:
        by_node: defaultdict[str, list[Order]] = defaultdict(list)
        for node, order in outcome.orders:
            by_node[node].append(order)
        for node, orders in by_node.items():
            if node in self.outboxes:  # otherwise they are restated when it joins again
                self.outboxes[node].put_nowait(orders)
        for id in {*outcome.changes.jobs, *(attempt.job for attempt in outcome.changes.attempts)}:
            self.watchers.wake(id)
            if id not in self.cluster.jobs:
                self.logs.close(id)

    def _drop_agents(self) -> None:
        while self.outboxes:
            self.outboxes.popitem()[1].put_nowait(None)


def _own_user() -> User:
    def group_name(gid: int) -> str:
        with suppress(KeyError):
            return grp.getgrgid(gid).gr_name
        return str(gid)

    name = str(os.getuid())
    with suppress(KeyError):  # containers often run under a uid with no name
        name = pwd.getpwuid(os.getuid()).pw_name
    return User(name, tuple(dict.fromkeys(map(group_name, [os.getgid(), *os.getgroups()]))))
