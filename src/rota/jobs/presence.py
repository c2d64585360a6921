"""Nodes coming and going, and squaring what a returning one runs with what it should."""

from collections.abc import Mapping
from functools import partial

from rota.jobs.context import Context
from rota.jobs.job import Job
from rota.model.effects import Stop
from rota.model.node import NodeInfo
from rota.model.records import Attempt, AttemptId, Cause, Exit

LOST_AFTER_S = 300


class Presence:
    def __init__(self, context: Context, jobs: Mapping[int, Job]) -> None:
        self._context = context
        self._nodes = context.scheduler.nodes
        self._jobs = jobs
        self._away_since: dict[str, float] = {}
        # Attempts that a node runs and no job wants. It is offered to nobody until they are gone.
        self._strays: dict[str, set[AttemptId]] = {}

    def restore(self, info: NodeInfo) -> None:
        self._context.scheduler.set_node(info, online=False)
        self.left(info.name)

    def joined(self, info: NodeInfo, reported: frozenset[AttemptId]) -> None:
        self._away_since.pop(info.name, None)
        expected = self._attempts_on(info.name)
        self._strays[info.name] = set(reported) - {attempt.id for attempt in expected}
        self.changed(info)
        for stray in sorted(self._strays[info.name]):
            self._context.send(info.name, Stop(stray))
        for attempt in expected:
            if attempt.id in reported:
                if attempt.stopping:
                    self._context.send(info.name, Stop(attempt.id))
            elif attempt.started_at is None and not attempt.stopping:
                self._jobs[attempt.id.job].send_launches([attempt])  # the order never arrived
            else:
                self._lose(attempt, f"was lost: {info.name} came back without it")

    def changed(self, info: NodeInfo) -> None:
        known = self._nodes.get(info.name)
        if known is None or known.info != info:
            self._context.outcome.changes.nodes[info.name] = info
        self._context.scheduler.set_node(info, online=self._is_usable(info.name))

    def left(self, name: str) -> None:
        since = self._away_since.setdefault(name, self._context.now)
        self.changed(self._nodes[name].info)
        self._context.at(since + LOST_AFTER_S, partial(self._give_up, name, since))

    def stray_exited(self, name: str, attempt: AttemptId) -> None:
        if attempt in self._strays.get(name, ()):
            self._strays[name].remove(attempt)
            self.changed(self._nodes[name].info)

    def _is_usable(self, name: str) -> bool:
        return name not in self._away_since and not self._strays.get(name)

    def _give_up(self, name: str, since: float) -> None:
        if self._away_since.get(name) == since:
            for attempt in self._attempts_on(name):
                self._lose(attempt, f"was lost: {name} has been offline for {LOST_AFTER_S} s")

    def _attempts_on(self, name: str) -> list[Attempt]:
        allocations = self._nodes[name].allocations.values() if name in self._nodes else ()
        jobs = sorted({each.application.id for each in allocations})
        return [each for id in jobs for each in self._jobs[id].live_attempts() if each.node == name]

    def _lose(self, attempt: Attempt, message: str) -> None:
        job = self._jobs[attempt.id.job]
        # Looked up again, as losing one attempt may have marked its siblings to be stopped.
        if current := job.live_attempt(attempt.id):
            job.exited(current, self._context.now, Exit(Cause.LOST, None, message))
