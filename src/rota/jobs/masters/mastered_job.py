"""A job that brings its own master. rota runs the master, and the master asks for the rest.

Each grant is a task of the job's second role, with one attempt. It is allocated, then acquired when
the master fetches it, then running once the master launches something in it, and then completed.
"""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, assert_never

from msgspec.structs import replace

from rota.jobs.controller import master_tokens
from rota.jobs.controller.context import Context
from rota.jobs.controller.job import Job
from rota.jobs.controller.role import Role
from rota.jobs.controller.task import Task, attempts_of
from rota.jobs.masters.ask_table import OFFSET, AskTable, served_by
from rota.model import events, phrases
from rota.model.errors import AccessError, InputError, RotaError
from rota.model.master import MAX_ASKS, Finish, Row, Start
from rota.model.records import (
    Attempt,
    AttemptId,
    Cause,
    Exit,
    GrantRecord,
    JobRecord,
    MasterRecord,
    Retry,
    State,
    Verdict,
)
from rota.model.resources import Resources
from rota.model.role_spec import Places
from rota.scheduler.state.entities import Allocation
from rota.scheduler.state.request_table import ANYWHERE, MASTER_PRIORITY, rack_location


class MasteredJob(Job):
    def __init__(self, context: Context, record: JobRecord, attempts: Iterable[Attempt]) -> None:
        super().__init__(context, record, attempts)
        self.workers = next(role for role in self.roles.values() if role.spec.granted)
        self._table = AskTable(context.scheduler, self.application)
        self._table.file(self.side.rows)
        # Grants whose end the master has not been told of, or was told of in the last answer.
        self.ended = {
            each.id.index: None
            for each in filter(self.is_known, self.latest_attempts())
            if each.exit and each.grant and each.grant.end_told in (None, self.side.sequence)
        }
        self._heard_at, self._is_listening = context.now, False
        if self.spec.unmanaged or self._master_attempt:
            self._listen()
        for attempt in self.grants():
            self._expire_later(attempt.id)

    @property
    def side(self) -> MasterRecord:
        assert self.record.master
        return self.record.master

    def grants(self) -> list[Attempt]:
        """The grants that have not ended."""
        return attempts_of(self.workers.live)

    def grant(self, index: int) -> Attempt | None:
        task = self.workers.known.get(index)
        return task.attempt if task else None

    def is_known(self, attempt: Attempt) -> bool:
        """Whether the present master has fetched the grant."""
        grant = attempt.grant
        return bool(grant and grant.told and grant.master == self.side.attempt)

    def is_threatened(self, attempt: Attempt) -> bool:
        allocation = self.task_of(attempt).allocation
        is_warned = allocation is not None and self.context.scheduler.is_warned(allocation)
        return is_warned or attempt.stopping is Cause.PREEMPTED

    # What the master says

    def hear(self, event: events.FromMaster) -> None:
        if not master_tokens.is_master(self.record, event.secret):
            raise AccessError("this master's attempt is over, so its token is no longer good")
        is_over = self._is_master_done
        if is_over and not isinstance(event, events.MasterFinishes):
            raise RotaError(f"job {self.id} or its master is ending, so it takes no more calls")
        needs_registration = not isinstance(event, events.MasterRegisters | events.MasterFinishes)
        if needs_registration and not self.side.registration:
            raise RotaError("the master has not registered; do that first")
        self._heard_at = self.context.now
        match event:
            case events.MasterRegisters():
                started_at = self.record.started_at or self.context.now
                self.save(replace(self.record, started_at=started_at))
                self._note(registration=event.registration)
                self.has_news = True
                self.note_change()
            case events.MasterExchanges():
                self._exchange(event)
            case events.MasterReleases():
                self._release(event.grants)
            case events.MasterLaunches():
                self._launch(event.start)
            case events.MasterFinishes():
                if not is_over:
                    self._finish(event.finish)
            case _:
                assert_never(event)

    def _exchange(self, event: events.MasterExchanges) -> None:
        said, side = event.exchange, self.side
        if said.sequence == side.sequence:
            return
        if said.sequence != side.sequence + 1:
            raise InputError(
                f"the call's sequence is {said.sequence}, and the last was {side.sequence}; "
                "is another master using this token?"
            )
        rows = self._table.checked(self.record, said.asks, event.rows)
        blocked = ({*side.blacklist} | _locations(said.block)) - _locations(said.unblock)
        if len(blocked) > MAX_ASKS:
            raise InputError(f"a blacklist has at most {MAX_ASKS:,} hosts and racks")
        self._release(said.release)
        self._table.file(rows)
        self._recheck_unfetched({row.priority for row in rows if row.location == ANYWHERE}, blocked)
        self.ended = {
            index: None
            for index in self.ended
            if (each := self.grant(index)) and each.grant and each.grant.end_told is None
        }
        if said.fetch:
            self._fetch(said.sequence)
        self._note(
            sequence=said.sequence,
            rows=self._table.rows(),
            blacklist=tuple(sorted(blocked)),
            progress=side.progress if said.progress is None else said.progress,
        )
        if blocked != set(side.blacklist):
            self.note_change()

    def _recheck_unfetched(self, replaced: set[int], blocked: set[str]) -> None:
        """Counts the grants that are on their way to the master against its new asks, or drops
        them.

        The master's counts are of what it has yet to receive, so they include those grants.
        """
        for each in self.grants():
            assert each.grant
            if each.grant.told:
                continue
            node = self.context.scheduler.nodes[each.node]
            is_blocked = node.name in blocked or node.rack in blocked
            if each.grant.priority in replaced:
                rows = served_by(node, each.grant.priority, self._table.rows())
                before = each.grant.serves[-1:]
                if rows and not is_blocked and _kinds(rows[-1:]) == _kinds(before):
                    self._table.recount(rows, -1)
                    self._note_grant(each, serves=rows)
                else:
                    self.stop([each], Cause.RELEASED)
            elif is_blocked:
                self.stop([each], Cause.RELEASED)
                self._table.recount(each.grant.serves, 1)

    def _fetch(self, sequence: int) -> None:
        for each in self.grants():
            assert each.grant
            if each.grant.master == self.side.attempt:
                told = each.grant.told or sequence
                self._note_grant(each, told=told, warned=self.is_threatened(each))
        for ended in filter(None, map(self.grant, self.ended)):
            self._note_grant(ended, end_told=sequence)

    def _release(self, indices: Iterable[int]) -> None:
        """Stops the grants. One that has ended, or was never this master's, is passed over."""
        found = (self.grant(index) for index in indices)
        own = [each for each in found if each and self.is_known(each) and not each.stopping]
        self.stop([each for each in own if not each.exit], Cause.RELEASED)

    def _launch(self, start: Start) -> None:
        index = master_tokens.grant_named(self.record, start.token)
        attempt = None if index is None else self.grant(index)
        if not (attempt and attempt.grant and self.is_known(attempt)):
            raise AccessError("this token is for none of this master's grants")
        if attempt.grant.program == start.program:
            return
        if attempt.grant.program:
            raise InputError(f"grant {index} has already been used for another command")
        if attempt.exit:
            raise RotaError(f"grant {index} {attempt.exit.message}; ask for another")
        self.task_of(attempt).move("launch")
        self.send_launches([self._note_grant(attempt, program=start.program)])

    def _finish(self, finish: Finish) -> None:
        """Records the master's verdict. The job ends once the master has tidied up and exited."""
        state = State(finish.state)
        code = {State.SUCCEEDED: 0, State.FAILED: 1}.get(state)
        reason = finish.message or "its master said so" * (state is not State.SUCCEEDED)
        self._table.clear()
        self._note(final=(verdict := Verdict(state, code, reason)), rows=())
        self.stop(self.grants(), Cause.STOPPED)
        if self.spec.unmanaged:
            self.decide(verdict)

    # What the scheduler and the nodes say

    def granted(self, allocations: list[Allocation]) -> None:
        for allocation in allocations:
            if allocation.priority == MASTER_PRIORITY:
                super().granted([allocation])
                assert self._master_attempt
                self.ended.clear()
                fresh = MasterRecord(self.side.key, self._master_attempt.id.number)
                self.save(replace(self.record, master=fresh))
                self._heard_at = self.context.now
                self._listen()
            else:
                self._bind_grant(allocation)
        self._note(rows=self._table.rows())

    def _bind_grant(self, allocation: Allocation) -> None:
        role, index = self.workers, len(self.workers.known)
        task = role.live[index] = role.gain(index)
        task.move("grant")
        task.allocation, priority = allocation, allocation.priority - OFFSET
        served = served_by(allocation.node, priority, self.side.rows)
        attempt = Attempt(
            id=AttemptId(self.id, role.spec.name, index, 1),
            node=allocation.node.name,
            size=allocation.size,
            gpus=allocation.gpus,
            allocated_at=self.context.now,
            grant=GrantRecord(priority, self.side.attempt, served),
        )
        self.save_attempt(attempt)
        self._expire_later(attempt.id)

    def exited(self, attempt: Attempt, at: float, exit: Exit) -> None:
        super().exited(attempt, at, exit)
        if attempt.grant is None:
            self._table.clear()
            self._note(registration=None, rows=(), blacklist=())
        elif self.is_known(attempt):
            self.ended[attempt.id.index] = None
        elif attempt.stopping is not Cause.RELEASED and self._is_served(attempt.grant):
            self._table.recount(attempt.grant.serves, 1)
            self._note(rows=self._table.rows())

    def _is_served(self, grant: GrantRecord) -> bool:
        return grant.master == self.side.attempt and not self._is_master_done

    @property
    def _is_master_done(self) -> bool:
        master = self._master_attempt
        is_there = self.spec.unmanaged or (master and not master.stopping)
        return bool(self.side.final or self.record.verdict or not is_there)

    def _file(self, role: Role, paused: bool) -> None:
        if not role.spec.granted:
            super()._file(role, paused)
        elif paused and self._is_master_done:
            self._table.clear()
        else:
            self._table.withhold(paused)

    def _blocked(self) -> Collection[str]:
        return self.side.blacklist

    def _priority_of(self, attempt: Attempt) -> int:
        return attempt.grant.priority + OFFSET if attempt.grant else MASTER_PRIORITY

    def _next_try(self, role: Role, task: Task, exit: Exit, ran_s: float) -> Retry | None:
        """Only the master is retried. What to do about a grant that has ended is for it to say."""
        if role.spec.granted or self.side.final:
            return None
        return super()._next_try(role, task, exit, ran_s)

    def judge(self, final: Attempt | None, ran_s: float) -> None:
        if final and not final.grant:
            if self.side.final:
                self.decide(self.side.final)
            super().judge(final, ran_s)

    # Expiry

    @property
    def _master_attempt(self) -> Attempt | None:
        assert self.master
        return next((task.attempt for task in self.master.live.values()), None)

    def _listen(self) -> None:
        if not self._is_listening:
            self._is_listening = True
            patience_s = self.context.scheduler.config.server.master_silent_after_s
            check = partial(self._check_on_master, self._heard_at)
            self.context.expire_at(self._heard_at + patience_s, check)

    def _check_on_master(self, heard_at: float) -> None:
        self._is_listening, master = False, self._master_attempt
        if self.record.verdict or not (master or self.spec.unmanaged):
            return
        silence = f"it said nothing for {phrases.duration(self.context.now - heard_at)}"
        if heard_at < self._heard_at:
            self._listen()
        elif master is None:
            self.decide(Verdict(State.FAILED, 1, f"its master expired: {silence}"))
        elif not master.stopping:
            self.stop([master], Cause.EXPIRED, silence)

    def _expire_later(self, id: AttemptId) -> None:
        patience_s = self.context.scheduler.config.server.grant_unused_after_s

        def expire() -> None:
            if (attempt := self.live_attempt(id)) and attempt.is_unused:
                reason = f"it was unused for {phrases.duration(patience_s)}"
                self.stop([attempt], Cause.EXPIRED, reason)

        self.context.expire_at(self.context.now + patience_s, expire)

    def _note(self, **changes: Any) -> None:
        if (side := replace(self.side, **changes)) != self.side:
            self.save(replace(self.record, master=side))

    def _note_grant(self, attempt: Attempt, **changes: Any) -> Attempt:
        assert attempt.grant
        if (grant := replace(attempt.grant, **changes)) != attempt.grant:
            self.save_attempt(attempt := replace(attempt, grant=grant))
        return attempt


def _kinds(rows: Iterable[Row]) -> list[tuple[Resources, str | None]]:
    return [(row.size, row.label) for row in rows]


def _locations(places: Places) -> set[str]:
    return {*places.hosts, *map(rack_location, places.racks)}
