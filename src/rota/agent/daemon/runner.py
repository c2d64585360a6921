"""All the attempts on this node: carries out orders, and gathers what there is to report."""

import asyncio
import logging
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from math import inf
from pathlib import Path

from msgspec.structs import replace

from rota.agent.daemon import stacks
from rota.agent.daemon.attempt import LocalAttempt
from rota.agent.daemon.gpu_tasks import GpuTasks
from rota.agent.daemon.measure_use import Measurer, Subject
from rota.agent.daemon.pool import Pool
from rota.agent.frozen.archives import Cache
from rota.agent.machine.machine import LOOK_AGAIN_S, PATIENCE_S, Machine
from rota.agent.spool import first_segments
from rota.agent.supervisor import stop_file
from rota.agent.supervisor.spawn import cannot_start
from rota.agent.system.accounts import account_for, check_served
from rota.agent.system.launch_faults import TimeAside, cannot_start_here
from rota.agent.system.user_folders import WorkFolders
from rota.agent.task_setup import stop_marks
from rota.agent.task_setup.preparation import Assignment
from rota.host.endpoints import Address
from rota.host.home import JOURNALS, machine_socket
from rota.model import task_variables
from rota.model.effects import (
    Confirm,
    DumpStacks,
    Forget,
    HoldOutput,
    OpenChannel,
    Order,
    Stop,
    Trim,
)
from rota.model.errors import RotaError
from rota.model.launch import Launch
from rota.model.node import NodeInfo
from rota.model.protocol import (
    PIECE_BYTES,
    VERSION,
    Changed,
    Confirmed,
    Exited,
    Heartbeat,
    Hello,
    Output,
    Report,
    Snapshot,
    SnapshotWanted,
    Stacks,
)
from rota.model.records import AttemptId, Cause, Exit
from rota.model.tokens import NO_PIN, Token

log = logging.getLogger(__name__)

_WATCH_EVERY_S = 1
_RESTART_S = 60  # for which a server that has asked for time is expected back


class Runner:
    def __init__(self, machine: Machine, folder: Path, server: Address) -> None:
        self._measurer = Measurer()
        self._server = server
        self.server_on_network: tuple[str, str] | None = None  # its address and its pin
        self.machine = machine
        self.attempts: dict[AttemptId, LocalAttempt] = {}
        self._gpu_tasks = GpuTasks(machine, self.attempts)
        self._contact = folder / stop_marks.CONTACT
        self._journals = folder / JOURNALS
        self._journals.mkdir(exist_ok=True)
        self._pool = Pool(folder / "supervisors.log", machine.has_scope)
        self._with_news: dict[AttemptId, None] = {}
        self._snapshots = Cache(folder / "snapshots")
        self._awaiting_snapshots: dict[AttemptId, Launch] = {}
        self._arriving: dict[str, bytearray] = {}  # snapshots, by digest
        self._asks: list[Report] = []
        self._allow_root = False
        self._heard_at = -inf
        self._check_due = self._heartbeat_due = False
        self._wake = asyncio.Event()
        names = [path.name for path in self._journals.iterdir()]
        segments = first_segments(names)
        for name in names:
            if id := _attempt_named(name):
                (attempt := self._add(id, segments.get(name, 0))).adopt()
                if (receipt := attempt.receipt) and receipt.holding.gpus:
                    machine.holdings[id] = receipt.holding
        self._time_aside = TimeAside([Path(machine.options.work_dir), folder])
        self._work_folders = WorkFolders(machine.options.work_dir)
        self._reported = self._info

    @property
    def _info(self) -> NodeInfo:
        info, cause = self.machine.info, self._time_aside.cause()
        return replace(info, unhealthy=cause) if cause and not info.unhealthy else info

    def greeting(self) -> Hello:
        self._reported = self._info
        return Hello(VERSION, self._reported, frozenset(self.attempts))

    def resume(self, output_held: Mapping[AttemptId, int], is_roots_own: bool) -> None:
        self._allow_root = self.machine.options.allow_root or is_roots_own
        for attempt in self.attempts.values():
            attempt.rewind(output_held.get(attempt.id, 0))
        self._arriving.clear()
        self._gpu_tasks.faults.start_again()
        self._measurer.start_again()
        self._asks = [SnapshotWanted(id) for id in self._awaiting_snapshots]

    def expect(self, orders: Iterable[object]) -> None:
        """Notes the GPUs of all launches first, so that each task's fence takes in its peers'."""
        for order in orders:
            if isinstance(order, Launch) and order.gpus and order.attempt not in self.attempts:
                self._gpu_tasks.expect(order)

    async def dump_stacks(self, order: DumpStacks) -> None:
        receipt = (attempt := self.attempts.get(order.attempt)) and attempt.receipt
        found = await stacks.read_below(receipt.supervisor.pid) if receipt else ()
        self._asks.append(Stacks(order.number, found))
        self._wake.set()

    def obey(self, order: Order | Snapshot) -> None:
        if isinstance(order, Snapshot):
            self._receive(order)
        elif (attempt := self.attempts.get(order.attempt)) is None:
            if isinstance(order, Launch):
                self._add(order.attempt)
                self._launch_or_fetch(order)
            elif isinstance(order, Confirm):  # it has ended
                self._confirm(order, "")
        else:
            self._obey_about(attempt, order)

    def _obey_about(self, attempt: LocalAttempt, order: Order) -> None:
        if isinstance(order, Forget):
            self._awaiting_snapshots.pop(attempt.id, None)
            self._gpu_tasks.forget(attempt.id)
            self.attempts.pop(attempt.id).forget()
        elif isinstance(order, Trim):
            attempt.spool.trim(order.end)
        elif isinstance(order, HoldOutput):
            attempt.hold_output(order.is_held)
        elif isinstance(order, Stop) and attempt.id in self._awaiting_snapshots:
            del self._awaiting_snapshots[attempt.id]
            attempt.end(Exit(Cause.STOPPED))
        elif isinstance(order, Confirm):
            attempt.confirm(order, partial(self._confirm, order))
        elif not isinstance(order, Launch | OpenChannel | DumpStacks):
            attempt.obey(order)

    def _confirm(self, order: Confirm, problem: str) -> None:
        self._asks.append(Confirmed(order.number, problem))
        self._wake.set()

    async def watch(self) -> None:
        """Holds supervisors to their deadlines, whether or not the server can be reached."""
        while True:
            self._pool.wake()
            self._work_folders.keep()
            now = time.monotonic()
            for attempt in self.attempts.values():
                try:
                    attempt.enforce_deadlines(now)
                    if now < self._heard_at + _RESTART_S:
                        attempt.keep_waiting_if_held()
                except Exception:  # the others must still be watched
                    log.exception("cannot check on attempt %s", attempt.id)
            await asyncio.sleep(_WATCH_EVERY_S)

    def note_contact(self) -> None:
        """Supervisors take the lack of this to mean that the node is cut off."""
        self._heard_at = time.monotonic()
        with suppress(OSError):  # which costs them no more than a lookout
            self._contact.touch()

    def check(self, with_heartbeat: bool) -> None:
        """Looks at the machine and its supervisors."""
        self.machine.sample()
        self._check_due = True
        self._heartbeat_due |= with_heartbeat or self._measurer.has_readings
        if self._measurer.is_due:
            on_gpus = self._gpu_tasks.processes_on_gpus_of
            subjects = {
                id: Subject(receipt.supervisor.pid, attempt.output_mark, on_gpus(id))
                for id, attempt in self.attempts.items()
                if (receipt := attempt.receipt)
            }
            self._measurer.begin(subjects)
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
        reports, self._asks, size = self._asks, [], 0
        while self._with_news and size < PIECE_BYTES:
            id = next(iter(self._with_news))
            del self._with_news[id]
            news = self.attempts[id].reports() if id in self.attempts else []
            size += sum(map(_rough_size, news))
            reports += map(self._gpu_tasks.faults.as_decided, news)
        exits = [each for each in reports if isinstance(each, Exited)]
        for exited in exits:
            if exited.fault_passes:
                self._time_aside.begin(exited.node_fault)
                self._check_due = True
            if exited.has_results:
                self._work_folders.keep(is_urgent=True)
        reports = self._with_news_of_the_node(reports, bool(exits))
        if self._heartbeat_due:
            self._heartbeat_due = False
            if readings := self._measurer.take():
                self._gpu_tasks.note_readings(readings)
            reports.append(Heartbeat(self.machine.take_readings(), readings))
        return reports

    def _with_news_of_the_node(self, reports: list[Report], has_exits: bool) -> list[Report]:
        """Puts that before the exits, so that nothing is offered again as it no longer is."""
        faults, news = self._gpu_tasks.faults, list[Report]()
        has_freed_gpus = has_exits and bool(self.machine.info.gpus)
        if self._check_due or has_freed_gpus:
            self._check_due = False
            self.machine.refresh(PATIENCE_S if has_freed_gpus else 0)
            news += faults.errors()
        elif not faults.holds_any:
            return reports
        reports = self._gpu_tasks.after_checks(reports)
        if faults.holds_any:
            asyncio.get_running_loop().call_later(LOOK_AGAIN_S, self._wake.set)
        if (info := self._info) != self._reported:
            self._reported = info
            news.insert(0, Changed(info))
        return news + reports

    def _launch_or_fetch(self, order: Launch) -> None:
        if order.snapshot and not self._snapshots.find(order.snapshot):
            self._awaiting_snapshots[order.attempt] = order
            if order.snapshot not in self._arriving:
                self._asks.append(SnapshotWanted(order.attempt))
                self._wake.set()
        else:
            self._launch(order)

    def _receive(self, piece: Snapshot) -> None:
        digest = piece.digest
        self._arriving.setdefault(digest, bytearray()).extend(piece.data)
        waiting = [each for each in self._awaiting_snapshots.values() if each.snapshot == digest]
        if piece.more:
            for order in waiting:
                self.attempts[order.attempt].expect_start()
            return
        failure = self._keep_snapshot(digest, bytes(self._arriving.pop(digest)))
        for order in waiting:
            del self._awaiting_snapshots[order.attempt]
            if failure:
                self.attempts[order.attempt].end(failure)
            else:
                self._launch(order)

    def _keep_snapshot(self, digest: str, data: bytes) -> Exit | None:
        """Returns the exit of the attempts that need it, if it cannot be kept."""
        if sha256(data).hexdigest() != digest:
            return cannot_start("the server no longer has its snapshot whole; submit it again")
        try:
            self._snapshots.add(digest, data)
        except OSError as error:
            return cannot_start_here(f"its snapshot could not be stored ({error.strerror})")
        return None

    def _launch(self, order: Launch) -> None:
        machine, attempt = self.machine, self.attempts[order.attempt]
        if attempt.has_ended:  # it waited too long for its snapshot
            return
        archive = order.snapshot and self._snapshots.find(order.snapshot)
        try:
            check_served(order.user, machine.info)
            account = account_for(order.user, machine.info.name, self._allow_root)
        except RotaError as refusal:
            attempt.end(cannot_start(str(refusal)))
            return
        if order.gpus:
            machine.refresh()
        gpus = machine.gpus(order.gpus)
        problems = [f"GPU {gpu.index} is {gpu.unavailable}" for gpu in gpus if gpu.unavailable]
        if problems or len(gpus) < len(order.gpus):
            attempt.end(
                Exit(Cause.GPU_TAKEN, None, f"could not start: {[*problems, 'its GPU is gone'][0]}")
            )
            return
        journal = str(self._journal(order.attempt))
        env = {**order.env, task_variables.JOURNAL: journal}
        env = task_variables.with_gpus(env, machine.gpu_variables(order.attempt))
        env[task_variables.STOP_FILE] = stop_file.new_path(machine.options.work_dir)
        pin = self._server.token.pin if self._server.token else NO_PIN
        way_in: tuple[str, str] | None = str(self._server), pin
        # Another account cannot open the server's own socket, but finds a shared one by itself.
        if order.access_secret and account and isinstance(self._server.places[0], Path):
            is_shared = os.access(machine_socket() or "", os.F_OK)
            way_in = None if is_shared else self.server_on_network
        if order.access_secret and way_in:
            env[task_variables.JOB_TOKEN] = str(Token("job", way_in[1], order.access_secret))
            env[task_variables.JOB_SERVER] = way_in[0]
        if order.master_secret:
            env[task_variables.MASTER_TOKEN] = str(Token("master", pin, order.master_secret))
            env[task_variables.MASTER_SERVER] = str(self._server)
        assignment = Assignment(
            launch=replace(order, env=env),
            journal=journal,
            agent=machine.id,
            gpu_uuids=[gpu.uuid for gpu in gpus if gpu.uuid],
            holding=machine.holdings.of(order.attempt),
            denied_devices=machine.denied_devices(order.attempt),
            parent_groups=machine.groups,
            account=account,
            snapshot_archive=str(archive) if archive else None,
            work_dir=machine.options.work_dir,
            hooks=machine.options.hooks,
            container=machine.container_setup(order.gpus),  # a step may need it, too
        )
        self._gpu_tasks.note_launch(order.attempt, assignment.denied_devices)
        attempt.launch(assignment)

    def _add(self, id: AttemptId, first_segment: int = 0) -> LocalAttempt:
        attempt = self.attempts[id] = LocalAttempt(
            id, self._journal(id), first_segment, self._pool, self._note_news
        )
        return attempt

    def _journal(self, id: AttemptId) -> Path:
        return self._journals / str(id)

    def _note_news(self, id: AttemptId) -> None:
        self._with_news[id] = None
        self._wake.set()


def _attempt_named(file_name: str) -> AttemptId | None:
    with suppress(ValueError):  # it is no journal
        return AttemptId.parse(file_name)
    return None


def _rough_size(report: Report) -> int:
    if isinstance(report, Exited):
        return 100 + len(report.exit.tail)
    return 100 + (len(report.data) if isinstance(report, Output) else 0)
