"""All the attempts on this node: carries out orders, and gathers what there is to report."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from rota.agent.attempt import LocalAttempt
from rota.agent.machine import Machine
from rota.agent.pool import Pool
from rota.agent.processes import MARKER
from rota.agent.supervisor import Assignment
from rota.model.effects import Forget, Launch, Order, Stop
from rota.model.protocol import Changed, Exited, Heartbeat, Output, Report
from rota.model.records import AttemptId, Cause

_MESSAGE_BYTES = 2 * 1024**2


class Runner:
    def __init__(self, machine: Machine, folder: Path) -> None:
        self.machine = machine
        self.attempts: dict[AttemptId, LocalAttempt] = {}
        self._journals = folder / "journals-v1"
        self._journals.mkdir(exist_ok=True)
        self._pool = Pool(folder / "supervisors.log")
        self._with_news: dict[AttemptId, None] = {}
        self._heartbeat_due = False
        self._wake = asyncio.Event()
        for journal in self._journals.iterdir():
            with suppress(ValueError):  # not ours
                self._add(AttemptId.parse(journal.name)).adopt()
        self._gpus_changed()

    def resume(self, output_held: Mapping[AttemptId, int]) -> None:
        for attempt in self.attempts.values():
            attempt.rewind(output_held.get(attempt.id, 0))

    def obey(self, order: Order) -> None:
        attempt = self.attempts.get(order.attempt)
        if isinstance(order, Launch) and not attempt:
            journal = str(self._journal(order.attempt))
            env = {**order.env, **self.machine.gpu_variables(order.gpus), MARKER: journal}
            uuids = self.machine.uuids(order.gpus)
            assignment = Assignment(replace(order, env=env), journal, uuids, self.machine.groups)
            self._add(order.attempt).launch(assignment)
        elif isinstance(order, Stop) and attempt:
            attempt.stop()
        elif isinstance(order, Forget) and attempt:
            self.attempts.pop(attempt.id).forget()

    def beat(self) -> None:
        self._heartbeat_due = True
        self._wake.set()
        for attempt in self.attempts.values():
            if attempt.is_silent:
                self._note_news(attempt.id)

    async def next_reports(self) -> list[Report]:
        reports: list[Report] = []
        while not reports:
            await self._wake.wait()
            reports = self._gather()
            if not self._with_news:
                self._wake.clear()
            elif not reports:
                await asyncio.sleep(0)  # passing over output that the server has
        return reports

    def _gather(self) -> list[Report]:
        reports: list[Report] = []
        size = 0
        while self._with_news and size < _MESSAGE_BYTES:
            id = next(iter(self._with_news))
            del self._with_news[id]
            news = self.attempts[id].reports() if id in self.attempts else []
            size += sum(len(each.data) + 100 for each in news if isinstance(each, Output))
            reports += news
        clashed = any(
            isinstance(each, Exited) and each.exit.cause is Cause.GPU_TAKEN for each in reports
        )
        # First, so that the retry after a clash is not given the same GPU.
        if (clashed or self._heartbeat_due) and self._gpus_changed():
            reports.insert(0, Changed(self.machine.info))
        if self._heartbeat_due:
            self._heartbeat_due = False
            reports.append(Heartbeat())
        return reports

    def _gpus_changed(self) -> bool:
        before = self.machine.info
        self.machine.refresh({uuid for each in self.attempts.values() for uuid in each.gpu_uuids})
        return self.machine.info != before

    def _add(self, id: AttemptId) -> LocalAttempt:
        attempt = self.attempts[id] = LocalAttempt(
            id, self._journal(id), self._pool, self._note_news
        )
        return attempt

    def _journal(self, id: AttemptId) -> Path:
        return self._journals / str(id)

    def _note_news(self, id: AttemptId) -> None:
        self._with_news[id] = None
        self._wake.set()
