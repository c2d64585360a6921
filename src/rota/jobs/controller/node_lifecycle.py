"""Whether each node may be given work, and what a returning one should be running."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from rota.jobs.controller import evictions, gpu_health, time_limit
from rota.jobs.controller.context import Context
from rota.jobs.controller.failed_spots import has_failed
from rota.jobs.controller.job import Job
from rota.model import phrases, reasons
from rota.model.cluster_events import ClusterEvent
from rota.model.effects import Stop
from rota.model.errors import InputError, NotFoundError, RotaError, choices
from rota.model.events import GpuErred
from rota.model.node import (
    MAX_VERSION_LENGTH,
    UNREACHABLE,
    GpuFailure,
    NodeInfo,
    NodeRecord,
    NodeState,
)
from rota.model.records import Attempt, AttemptId, Cause, Exit
from rota.model.windows import MAX_WINDOWS, Window
from rota.scheduler.state.request_table import Spot

FAILED_LAUNCHES = 3
SET_ASIDE_S = 300


@dataclass
class _Streak:
    """Launches that failed in a row on one node."""

    lost: int = 0
    users: set[str] = field(default_factory=set)


@dataclass
class _Standing:
    record: NodeRecord
    away_since: float | None = None
    is_lost: bool = False
    # The attempts that the node runs and no job wants. It is offered to nobody until they are gone.
    strays: set[AttemptId] = field(default_factory=set)
    streak: _Streak | None = None
    set_aside_for: str | None = None
    told_state: NodeState | None = None
    is_draining: bool = False  # it is drained, and had tasks at the last look
    maintenance: Window | None = None  # that is under way

    @property
    def state(self) -> NodeState:
        if self.away_since is not None:
            return "lost" if self.is_lost else "unknown"
        if self.record.drained or self.record.info.closed or self.maintenance:
            return "drained"
        return "set-aside" if self.trouble or self.strays else "online"

    @property
    def trouble(self) -> str | None:
        return self.record.fault or self.record.info.unhealthy or self.set_aside_for

    @property
    def reason(self) -> reasons.NodeReason | None:
        """Why the node is not simply online."""
        record = self.record
        if record.needs_upgrade:
            return reasons.NeedsUpgrade(record.info.version)
        if self.away_since is not None:
            booked_for = self.maintenance.reason if self.maintenance else ""
            return reasons.Silent(self.away_since, record.drained or booked_for)
        if self.maintenance and not record.drained:
            return reasons.Maintenance(self.maintenance)
        if note := record.drained or record.info.closed:
            return reasons.Drained(note)
        if self.trouble:
            return reasons.Faulty(self.trouble)
        return reasons.StoppingStrays() if self.strays else None


class NodeLifecycle:
    def __init__(self, context: Context, jobs: Mapping[int, Job]) -> None:
        self._context = context
        self._jobs = jobs
        self._nodes: dict[str, _Standing] = {}
        context.doubt = self._doubt

    def restore(self, record: NodeRecord) -> None:
        self._nodes[record.info.name] = _Standing(record)
        self.left(record.info.name)
        self._await_lapses(record)
        for window in record.windows:
            self._watch(record.info.name, window)

    def records(self) -> list[NodeRecord]:
        return [node.record for node in self._nodes.values()]

    def assume(self, name: str, state: NodeState) -> None:
        """Sets a restored node's state, in a copy of the cluster where no agent will come."""
        node = self._nodes[name]
        if state not in UNREACHABLE:
            node.away_since = None
            node.set_aside_for = "it is set aside" if state == "set-aside" else None
            self._refresh(name)

    def joined(self, info: NodeInfo, reported: frozenset[AttemptId]) -> None:
        name = info.name
        if name not in self._nodes:
            self._nodes[name] = _Standing(NodeRecord(info.when_empty), told_state="unknown")
            self._context.outcome.changes.nodes[name] = self._nodes[name].record
        node, expected = self._nodes[name], self._attempts_on(name)
        # After a reboot, or with its state wiped, it may have run something and have no record.
        remembers = node.record.info.incarnation == info.incarnation
        server, now = self._context.scheduler.config.server, self._context.now
        if node.away_since is not None and now - node.away_since > server.node_unknown_after_s:
            node.told_state = node.state  # so that a late return after a restart is told of
        node.away_since, node.is_lost = None, False
        node.strays = set(reported) - {attempt.id for attempt in expected}
        self._save(replace(node.record, info=info, needs_upgrade=False))
        for stray in sorted(node.strays):
            self._context.send(name, Stop(stray))
        for id in (attempt.id for attempt in expected):
            job = self._jobs[id.job]
            attempt = job.live_attempt(id)  # losing one may have stopped the next
            if attempt is None:
                continue
            if id in reported:
                if attempt.stopping:
                    self._context.send(name, Stop(id, attempt.stopping, attempt.stop_reason))
                time_limit.restate(self._context, job.record, attempt)
            elif remembers and attempt.started_at is None and not attempt.stopping:
                job.launch_again(attempt)  # the order never arrived
            else:
                self._lose(id, f"{name} came back without it")

    def changed(self, info: NodeInfo) -> None:
        self._save(replace(self._nodes[info.name].record, info=info))

    def describe_anew(self) -> None:
        """Gives each node what a new queue file says of it."""
        for name in self._nodes:
            self._refresh(name)

    def note_fault(self, name: str, reason: str) -> None:
        """Sets the node aside until it is resumed."""
        self._save(replace(self._nodes[name].record, fault=reason))

    def left(self, name: str) -> None:
        node = self._nodes.get(name)
        if node and node.away_since is None:
            node.away_since = since = self._context.now
            self._refresh(name)
            patience_s = self._context.scheduler.config.server.node_lost_after_s
            self._context.at(since + patience_s, partial(self._give_up, name, since))

    def await_upgrade(self, name: str, version: str | None) -> None:
        """Keeps the node from being declared lost until it joins again, so that its tasks run on.

        The refused agent may exit, so its silence tells nothing of them. This does nothing for a
        node that has never joined, or for one that another agent has connected.
        """
        if (node := self._nodes.get(name)) and node.away_since is not None:
            is_news, node.is_lost = not node.record.needs_upgrade, False
            info = replace(node.record.info, version=version and version[:MAX_VERSION_LENGTH])
            node.told_state = "unknown"
            self._save(replace(node.record, info=info, needs_upgrade=True))
            if is_news:
                self._tell(name)

    def drain_gpus(self, name: str, gpus: tuple[int, ...], reason: str | None, move: bool) -> None:
        """Drains those GPUs, or resumes them if `reason` is None. With `move`, their tasks go."""
        self._save(gpu_health.drained(self._known(name).record, gpus, reason))
        if move:
            why = f"GPU {phrases.listing([*map(str, gpus)])} of {name} is drained"
            self._clear(name, Window(self._context.now), why, gpus)

    def why_drained(self, attempt: Attempt) -> str | None:
        """Says so if the attempt's node is drained, or one of its GPUs is withheld."""
        record = self._nodes[attempt.node].record
        if record.drained:
            return f"{attempt.node} is drained"
        for index in {*attempt.gpus} & {*gpu_health.withheld(record)}:
            return f"GPU {index} of {attempt.node} is withheld"
        return None

    def note_end(self, attempt: Attempt, at: float, exit: Exit, user: str) -> None:
        """Keeps what the end of an attempt says of its GPUs."""
        record = self._nodes[attempt.node].record
        if exit.is_success:
            after = gpu_health.with_success(record, attempt.gpus)
        elif has_failed(replace(attempt, exit=exit)):
            what = f"a task exited with code {exit.code}"
            failure = GpuFailure(at, what, str(attempt.id.job), user)
            after = gpu_health.with_failure(record, attempt.gpus, failure)
        else:
            return
        if after is not record:
            self._save(after)

    def note_gpu_error(self, event: GpuErred) -> None:
        """Keeps the error, and tells of it once for each job that it has hit."""
        name, now = event.node, self._context.now
        where = f"{event.error} on GPU {event.gpu} of {name}"
        ids = dict.fromkeys(each.job for each in event.attempts)
        jobs = [self._jobs[id] for id in ids if id in self._jobs]
        for id in event.attempts if event.is_fault else ():
            if (job := self._jobs.get(id.job)) and (attempt := job.live_attempt(id)):
                job.note_sick_gpu(attempt)
        for told in [job.event("gpu-error", f"was hit by {where}") for job in jobs] or [
            ClusterEvent("gpu-error", f"there was {where}, which no job had")
        ]:
            self._context.tell(replace(told, node=name))
            failure = GpuFailure(now, event.error, told.job, told.user, is_of_driver=True)
            self._save(gpu_health.with_failure(self._nodes[name].record, [event.gpu], failure))

    def gpu_failures(self, name: str) -> dict[int, list[GpuFailure]]:
        """The latest failures of each GPU of the node that has had any, by its index."""
        record = self._nodes[name].record
        known = ((gpu.index, record.gpus.get(gpu.key)) for gpu in record.info.gpus if record.gpus)
        return {index: [*each.failures] for index, each in known if each and each.failures}

    def _doubt(self, spot: Spot, doubt: gpu_health.Doubt) -> None:
        name, gpu = spot
        if gpu is not None and (node := self._nodes.get(name)):
            self._save(gpu_health.with_doubt(node.record, gpu, doubt, self._context.now))
            self._await_lapses(node.record)

    def _await_lapses(self, record: NodeRecord) -> None:
        for time in {each.lapses_at for each in record.gpus.values() if each.lapses_at}:
            self._context.at(time, partial(self._lapse, record.info.name))

    def _lapse(self, name: str) -> None:
        if node := self._nodes.get(name):
            self._save(gpu_health.after_lapses(node.record, self._context.now))

    def drain(self, name: str, reason: str | None, requeue: bool) -> None:
        """Drains the node, or resumes it if `reason` is None.

        Resuming ends what holds the node now. If nothing does, it resumes the node's GPUs, and if
        none is withheld, it cancels the next window.
        """
        node = self._known(name)
        record, windows = node.record, node.record.windows
        if reason is None:
            later = tuple(each for each in windows if self._context.now < each.start)
            is_held = record.drained or node.trouble or node.away_since or later != windows
            if not is_held and (gpus := gpu_health.withheld(record)):
                record, is_held = gpu_health.drained(record, gpus, None), True
            windows = later if is_held else later[1:]
        node.set_aside_for = node.streak = None
        self._save(replace(record, drained=reason, fault=reason and record.fault, windows=windows))
        if requeue:
            self._clear(name, Window(self._context.now), f"{name} is drained")

    def book(self, name: str, window: Window) -> None:
        record, now = self._known(name).record, self._context.now
        if window.end <= max(now, window.start):
            raise InputError("the window would be over before it began; give a later --until")
        if window in record.windows:
            return
        if len(record.windows) >= MAX_WINDOWS:
            raise InputError(
                f"{name} has {MAX_WINDOWS} windows; `rota node resume` cancels the next"
            )
        windows = sorted([*record.windows, window], key=attrgetter("start"))
        self._save(replace(record, windows=tuple(windows)))
        self._watch(name, window)

    def remove(self, name: str) -> None:
        if self._known(name).away_since is None:
            raise RotaError(f"{name} is connected; drain it, stop its agent, and then remove it")
        for attempt in self._attempts_on(name):
            self._lose(attempt.id, f"{name} was removed")
        del self._nodes[name]
        self._context.scheduler.remove_node(name)
        self._context.outcome.changes.nodes[name] = None

    def attempt_exited(self, name: str, attempt: AttemptId) -> None:
        """Notes any exit, as it may be that of a stray, or of a draining node's last task."""
        node = self._nodes.get(name)
        if node and (attempt in node.strays or (node.is_draining and not self._has_tasks(name))):
            node.strays.discard(attempt)
            self._refresh(name)

    def launch_worked(self, name: str) -> None:
        self._nodes[name].streak = None

    def give_up_launch(self, name: str, id: AttemptId) -> None:
        """Gives up an attempt whose launch was never confirmed.

        The attempt may yet start, so the node is offered to nobody until it joins again and says
        what it runs.
        """
        job = self._jobs.get(id.job)
        if job and (attempt := job.live_attempt(id)) and attempt.started_at is None:
            self._nodes[name].strays.add(id)
            self._refresh(name)
            self._lose(id, f"{name} never confirmed its launch")

    def launch_failed(self, name: str, job: Job, exit: Exit) -> None:
        """Counts a failed launch, and sets the node aside if it seems to be at fault.

        A program that cannot start is usually its user's mistake, so each user's count only once.
        """
        if exit.cause not in (Cause.LOST, Cause.CANNOT_START):
            return
        if (node := self._nodes[name]).record.info.unhealthy:
            return  # its agent has set it aside, and will say when it is well again
        streak = node.streak = node.streak or _Streak()
        if exit.cause is Cause.LOST:
            streak.lost += 1
        else:
            streak.users.add(job.record.user)
        if streak.lost + len(streak.users) >= FAILED_LAUNCHES and not node.set_aside_for:
            node.set_aside_for = (
                f"{FAILED_LAUNCHES} launches in a row failed; the last was of job {job.id}"
            )
            self._refresh(name)
            self._context.at(self._context.now + SET_ASIDE_S, partial(self._try_again, name))

    def _watch(self, name: str, window: Window) -> None:
        for time in {window.start, window.until or window.start}:
            self._context.at(time, partial(self._pass_edge, name, window))

    def _pass_edge(self, name: str, window: Window) -> None:
        """The window begins or ends, unless it has been cancelled."""
        node, now = self._nodes.get(name), self._context.now
        if node and window in node.record.windows:
            left = tuple(each for each in node.record.windows if now < each.end)
            self._save(replace(node.record, windows=left))
            if window.requeue and window in left:
                self._clear(name, window, f"{name} is {window.in_words(now)}")

    def _clear(self, name: str, window: Window, reason: str, gpus: tuple[int, ...] = ()) -> None:
        """Evicts the tasks that the window does not admit: all, or those on some `gpus`."""
        here = [
            each
            for each in self._context.scheduler.nodes[name].allocations.values()
            if not gpus or {*gpus} & {*each.gpus}
        ]
        for application in dict.fromkeys(each.application for each in here if not each.is_leaving):
            if not window.admits(application.user, application.queue.path):
                own = [each for each in here if each.application is application]
                if any(each.is_needed for each in own):
                    own = [*application.allocations.values()]
                evictions.preempt(self._jobs[application.id], own, reason, None)

    def _try_again(self, name: str) -> None:
        if name in self._nodes:
            self._nodes[name].set_aside_for = None
            self._refresh(name)

    def _known(self, name: str) -> _Standing:
        if name not in self._nodes:
            hint = choices(name, self._nodes) if self._nodes else "none has joined"
            raise NotFoundError(f"there is no node {name[:130]!r}; {hint}")
        return self._nodes[name]

    def _save(self, record: NodeRecord) -> None:
        name = record.info.name
        if record != (before := self._nodes[name].record):
            for change in gpu_health.changes(before, record):
                self._context.tell(ClusterEvent("gpu-changed", change, node=name))
            self._nodes[name].record = self._context.outcome.changes.nodes[name] = record
        self._refresh(name)

    def _refresh(self, name: str) -> None:
        node, now = self._nodes[name], self._context.now
        under_way = (each for each in node.record.windows if each.start <= now < each.end)
        node.maintenance = next((each for each in under_way if not each.team), None)
        was_draining = node.is_draining
        node.is_draining = node.state == "drained" and self._has_tasks(name)
        has_changed = (node.state, node.is_draining) != (node.told_state, was_draining)
        # A restart, and each node's return after it, is no news.
        if has_changed and (node.told_state or node.is_lost):
            self._tell(name)
        if node.told_state or node.state != "unknown":
            node.told_state = node.state
        record = node.record
        info = self._context.scheduler.config.describing(record.offered)
        self._context.scheduler.set_node(info, node.state, record.windows, node.reason)
        self._context.scheduler.note_failing(name, gpu_health.failing(record))

    def _tell(self, name: str) -> None:
        node = self._nodes[name]
        message = f"node {name} is {'draining' if node.is_draining else node.state}"
        if node.reason:
            message += f": {reasons.in_words(node.reason, self._context.now)}"
        self._context.tell(ClusterEvent("node-changed", message, node=name, state=node.state))

    def _give_up(self, name: str, since: float) -> None:
        node = self._nodes.get(name)
        if node and node.away_since == since and not node.record.needs_upgrade:
            node.is_lost = True
            self._refresh(name)
            why = f"{name} was {reasons.in_words(node.reason, self._context.now)}"
            for attempt in self._attempts_on(name):
                self._lose(attempt.id, why)

    def _has_tasks(self, name: str) -> bool:
        node = self._context.scheduler.nodes.get(name)
        return bool(node and node.allocations)

    def _attempts_on(self, name: str) -> list[Attempt]:
        node = self._context.scheduler.nodes.get(name)
        jobs = sorted({each.application.id for each in node.allocations.values()}) if node else []
        return [each for id in jobs for each in self._jobs[id].live_attempts() if each.node == name]

    def _lose(self, id: AttemptId, why: str) -> None:
        job = self._jobs[id.job]
        if attempt := job.live_attempt(id):
            job.exited(attempt, self._context.now, Exit(Cause.LOST, None, f"was lost: {why}"))
