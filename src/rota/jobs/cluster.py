"""The way into the core. Events go in, and records to store and orders to send come out."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from random import Random
from typing import assert_never

from msgspec.structs import replace

from rota.jobs.admission.admit import admit, admit_as_pods, rescale
from rota.jobs.admission.queue_routing import with_team
from rota.jobs.controller import evictions, master_tokens, retry, stalls, standing
from rota.jobs.controller.amendments import amend, scale
from rota.jobs.controller.context import Context
from rota.jobs.controller.dependencies import Dependencies
from rota.jobs.controller.endings import ENDINGS
from rota.jobs.controller.job import Job
from rota.jobs.controller.node_lifecycle import NodeLifecycle
from rota.jobs.controller.pod_job import PodJob
from rota.jobs.controller.singleton import Namesakes
from rota.jobs.edits import hold_requeue_cancel
from rota.jobs.edits.reopening import Reopening
from rota.jobs.edits.update import updated
from rota.jobs.masters.mastered_job import MasteredJob
from rota.model import events, phrases
from rota.model.config import Config, QueueConfig
from rota.model.effects import Forget, Outcome
from rota.model.errors import DamagedJobError, InputError, RotaError, UnavailableError
from rota.model.node import NodeRecord
from rota.model.pods import Kubernetes
from rota.model.records import (
    Admitted,
    Attempt,
    Ending,
    JobRecord,
    MasterRecord,
    PastRun,
    PastUse,
    Spent,
    State,
    Verdict,
)
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.snapshot import Snapshot
from rota.scheduler.state.entities import Allocation
from rota.scheduler.view import SchedulerView

_MOST_PROMISED = 10_000
_CHANGING_HOSTS = (
    *(events.NodeJoined, events.NodeLeft, events.RemoveNode),
    *(events.Drain, events.Configure),
)


@dataclass(frozen=True)
class Saved:
    """What a cluster starts from: its unfinished jobs, each with its attempts in order.

    `ended` tells of the jobs that those depend on. One that is not in it has done as they hoped.
    """

    config: Config = field(default_factory=Config)
    nodes: Iterable[NodeRecord] = ()
    jobs: Iterable[tuple[JobRecord, Iterable[Attempt]]] = ()
    past_use: Iterable[PastUse] = ()
    last_job_id: int = 0
    kubernetes: Kubernetes | None = None
    ended: Mapping[int, Ending] = field(default_factory=dict)
    spent: Iterable[Spent] = ()
    runs: Iterable[PastRun] = ()
    removed: Iterable[QueueConfig] = ()


class Cluster:
    def __init__(self, saved: Saved, now: float, random: Random) -> None:
        self._scheduler = Scheduler(saved.config, random, saved.removed)
        self.scheduler: SchedulerView = self._scheduler
        self.jobs: dict[int, Job] = {}
        self.standing = standing.Standing()
        self.closing = False
        self.kubernetes = saved.kubernetes
        self._context = Context(self._scheduler)
        self.lifecycle = NodeLifecycle(self._context, self.jobs)
        self._context.last_job_id = saved.last_job_id
        self._promised: dict[int, str] = {}
        self._dependencies, self._namesakes = Dependencies(self.jobs), Namesakes()
        self._reopening = Reopening(
            self._context, self.jobs, self._dependencies, self._take_on, self._refusing_on_error
        )
        # What happened in this batch of events, which the store cannot know of yet.
        self._just_submitted: dict[tuple[str, str | None], int] = {}
        self._context.advance(now)
        for use in saved.past_use:
            self._scheduler.recall(use)
        self._scheduler.recall_spending(saved.spent)
        self._scheduler.recall_runs([*saved.runs])
        for node in saved.nodes:
            self.lifecycle.restore(node)
        for record, attempts in saved.jobs:
            try:
                self._take_on(record, attempts)
            except Exception as error:
                raise DamagedJobError(record.id, error) from error
        for job in self.jobs.values():  # only now, as a leader's id may be the higher one
            try:
                self._dependencies.add(job, saved.ended)
                job.resume_waiting()
            except Exception as error:
                raise DamagedJobError(job.id, error) from error

    @property
    def now(self) -> float:
        return self._context.now

    @property
    def last_job_id(self) -> int:
        return self._context.last_job_id

    @property
    def wake_at(self) -> float:
        """When the next `Tick` is needed, even if nothing else happens; infinite if never."""
        return self._context.wake_at

    def apply(
        self, *batch: events.Event, most_placements: float = inf, may_preempt: bool = True
    ) -> Outcome:
        """Applies the events in order, then schedules once. A refused event changes nothing.

        If it stops at `most_placements`, it asks to be woken at once.
        """
        for event in batch:
            reply: int | RotaError | None
            try:
                reply = self._handle(event)
            except RotaError as refusal:
                reply = refusal
            self._context.outcome.replies.append(reply)
        self._reopening.bring_back()
        self.settle()
        while not self.closing:
            self._hand_out(self._scheduler.schedule(most_placements))
            if not self._scheduler.is_settled:
                self.settle()
                self._context.at(self.now, lambda: None)
                break
            for victim, reason, claimant in self._scheduler.preempt() if may_preempt else ():
                job = self.jobs[victim.application.id]
                evictions.preempt(
                    job, victim.allocations, reason, claimant.id if claimant else None
                )
            self.settle()
            if self._scheduler.is_settled:
                break
        self._dependencies.just_ended.clear()
        self._just_submitted.clear()
        return self._context.take_outcome()

    def awaited_by(self, job: Job) -> list[int]:
        """The unfinished jobs that keep it from starting. Of its namesakes, this names one."""
        ids = {int(each.job) for each in job.awaited}
        return sorted(ids | {self._namesakes.in_the_way(job).id} if job.awaits_namesake else ids)

    def followers_of(self, id: int) -> Iterator[Job]:
        """The unfinished jobs that depend on that one."""
        return self._dependencies.followers_of(id)

    def snapshot(self, ids: Collection[int]) -> tuple[Saved, Snapshot]:
        """What a copy with those jobs needs: its records, and what only the scheduler knows."""
        kept = map(self.jobs.__getitem__, sorted(ids))
        jobs = [(job.record, list(job.latest_attempts())) for job in kept]
        runs = [*self._scheduler.ledger.predictions.runs()]
        nodes, config = self.lifecycle.records(), self.scheduler.config
        ended = {**self._dependencies.endings}
        rest = (self.last_job_id, self.kubernetes, ended)
        saved = Saved(config, nodes, jobs, (), *rest, runs=runs, removed=self.scheduler.draining)
        return saved, Snapshot(self._scheduler, ids)

    def restore(self, snapshot: Snapshot) -> None:
        """Completes a copy that has been made from the records."""
        self._context.is_real = False
        for name, state in snapshot.node_states.items():
            self.lifecycle.assume(name, state)
        self.settle()
        snapshot.restore(self._scheduler)

    def expect_no_masters(self) -> None:
        """Stops masters and their grants from expiring, in a copy where no master will call."""
        self._context.expires = False

    def check(self, event: events.Submit) -> Admitted:
        """Returns the job as it would be accepted, or raises its refusal. It changes nothing."""
        if self.closing:
            raise UnavailableError("the cluster is shutting down; submit again in a moment")
        self._dependencies.check(event.spec, event.ended)
        self.standing.check_leaders(event.spec)
        with self._refusing_on_error():
            if self.kubernetes and not event.pods:
                return admit_as_pods(self._scheduler, event.spec, event.user, self.kubernetes)
            return admit(self._scheduler, event.spec, event.user, event.pods)

    def check_update(self, event: events.Amend) -> tuple[Admitted, list[str]]:
        """Returns the job as it would be, with warnings, or raises. It changes nothing."""
        job = self._unfinished(event.job, "changed")
        if event.change.name not in (None, job.record.name):
            self._namesakes.check_name(job, event.change.name or "")
        with self._refusing_on_error():
            return updated(self._scheduler, job, event.change, event.owner)

    @contextmanager
    def _refusing_on_error(self) -> Iterator[None]:
        """Turns a bug in admission into a refusal of the one job, as admission changes nothing."""
        try:
            yield
        except RotaError:
            raise
        except Exception as error:
            self._scheduler.discard_empty()
            problem = f"the job could not be checked, by a fault of rota's: {error!r}"
            raise RotaError(problem) from error

    def _handle(self, event: events.Event) -> int | None:  # noqa: C901
        match event:
            case events.Tick():
                self._context.advance(event.now)
            case events.AttemptStarted() | events.AttemptExited():
                self._report(event)
            case events.AttemptMeasured():
                job = self.jobs.get(event.attempt.job)
                if job and (attempt := job.live_attempt(event.attempt)):
                    job.save_attempt(replace(attempt, used=event.used))
            case events.FellSilent():
                if event.job in self.jobs:
                    stalls.note_silence(self.jobs[event.job], event)
            case events.Stalled():
                if job := self.jobs.get(event.attempts[0].job):
                    stalls.stop(job, event)
            case events.OutputLost():
                if event.attempt.job in self.jobs:
                    self.jobs[event.attempt.job].note_output_loss(event.attempt, event.reason)
            case events.LaunchUnconfirmed():
                self.lifecycle.give_up_launch(event.node, event.attempt)
            case events.EvictionRefused():
                evictions.spare(self._unfinished(event.attempt.job, "spared"), event.attempt)
            case events.Submit():
                return self._submit(event)
            case events.RunDue():
                return self._submit_run(event)
            case events.Reschedule():
                standing.reschedule(self._unfinished(event.job, "changed"), event.timetable)
            case events.ServeAt():
                self.standing.address = event.address
            case events.Sleep():
                standing.sleep(self._unfinished(event.job, "changed"), event.is_asleep)
            case events.StopServing():
                standing.stop_serving(self._unfinished(event.attempt.job, "changed"), event)
            case events.PromiseId():
                id = self._context.outcome.changes.promised_id = self._promise_id(event.user)
                return id
            case events.Amend() | events.Hold() | events.Requeue() | events.Scale():
                self._edit(event)
            case events.Rerun():
                if event.past and event.job not in self.jobs:
                    self.standing.check_no_run(event.past[0].admitted.schedule)
                self._reopening.retry(event)
            case (
                events.MasterRegisters()
                | events.MasterExchanges()
                | events.MasterReleases()
                | events.MasterLaunches()
                | events.MasterFinishes()
            ):
                self._hear_master(event)
            case events.Cancel():
                if event.job in self.jobs:
                    hold_requeue_cancel.cancel(self.jobs[event.job], event)
            case events.NodeHeartbeat():
                if not self.closing and self._scheduler.settings.trigger == "heartbeat":
                    self.settle()
                    self._scheduler.schedule()
                    self._hand_out(self._scheduler.heartbeat(event.node))
            case events.NodeJoined():
                self.lifecycle.joined(event.info, event.attempts)
            case events.NodeChanged():
                before = self._scheduler.nodes[event.info.name].gpu_models
                self.lifecycle.changed(event.info)
                if self._scheduler.nodes[event.info.name].gpu_models != before:
                    self._ask_again_for_hosts()
            case events.NodeLeft():
                self.lifecycle.left(event.node)
            case events.NodeNeedsUpgrade():
                self.lifecycle.await_upgrade(event.node, event.version)
            case events.Drain() if event.gpus:
                self.lifecycle.drain_gpus(event.node, event.gpus, event.reason, event.requeue)
            case events.GpuErred():
                self.lifecycle.note_gpu_error(event)
            case events.Drain():
                self.lifecycle.drain(event.node, event.reason, event.requeue)
            case events.Book():
                self.lifecycle.book(event.node, with_team(self._scheduler, event.window))
            case events.RemoveNode():
                self.lifecycle.remove(event.node)
            case events.Configure():
                self._scheduler.configure(event.config)
                self.lifecycle.describe_anew()
                self._scheduler.recall_spending(event.spent)
                self._context.outcome.changes.config_source = event.config.source
                self._context.outcome.changes.draining = [q.path for q in self.scheduler.draining]
            case events.Close():
                self._close(event.force)
            case _:
                assert_never(event)
        if isinstance(event, _CHANGING_HOSTS):
            self._ask_again_for_hosts()
        return None

    def _submit_run(self, event: events.RunDue) -> int:
        schedule, submission = self.standing.run_due(event)
        id, timetable = self._submit(submission, schedule.id), schedule.record.admitted.timetable
        assert timetable
        standing.reschedule(
            schedule, replace(timetable, next_at=event.next_at, last_run=id, problem="")
        )
        return id

    def _submit(self, event: events.Submit, schedule: int | None = None) -> int:
        if event.key and (earlier := self._just_submitted.get((event.user.name, event.key))):
            return earlier
        admitted = self.check(event)
        if event.timetable or schedule or event.by_token:
            admitted = replace(
                admitted, timetable=event.timetable, schedule=schedule, by_token=event.by_token
            )
        if event.bound_to and event.bound_to not in self._scheduler.nodes:
            raise InputError(f"its node, {event.bound_to}, is not one that rota can use")
        id = event.id or self._promise_id(event.user.name)
        if self._promised.get(id) != event.user.name:
            raise InputError(f"the id {id} was not given to you, or has lapsed; get a new one")
        del self._promised[id]
        if admitted.spec.access or admitted.spec.is_gang:  # a gang's key is for MPI
            admitted = replace(admitted, access_key=event.master_key)
        if (array := admitted.spec.array) and admitted.spec.task_ids and not event.id:
            self._context.last_job_id += len(array.indices) - 1
            self._context.outcome.changes.promised_id = self.last_job_id
        master = None
        if admitted.spec.has_own_master:
            master = MasterRecord(event.master_key, attempt=int(admitted.spec.unmanaged))
        record = JobRecord(id, event.user.name, admitted, self.now, key=event.key, master=master)
        self._just_submitted[record.user, record.key] = record.id
        self._context.outcome.changes.jobs[record.id] = record
        self._context.outcome.changes.new_jobs.append(record.id)
        job = self._take_on(record, ())
        self._dependencies.add(job, event.ended)
        self._context.tell(job.event("job-submitted", f"was submitted to {admitted.queue}"))
        if event.bound_to and isinstance(job, PodJob):
            job.adopt(event.bound_to)
        return record.id

    def _edit(self, event: events.Amend | events.Hold | events.Requeue | events.Scale) -> None:
        match event:
            case events.Amend():
                admitted, _ = self.check_update(event)
                amend(self.jobs[event.job], admitted)
                self._namesakes.update(self.jobs[event.job])
            case events.Hold():
                hold_requeue_cancel.hold(
                    self._unfinished(event.job, "held" if event.by else "released"), event
                )
            case events.Requeue():
                hold_requeue_cancel.requeue(
                    self._unfinished(event.job, "requeued; `rota retry` runs it again"), event
                )
            case events.Scale():
                job = self._unfinished(event.job, "scaled")
                with self._refusing_on_error():
                    admitted = rescale(self._scheduler, job.record, event.tasks)
                scale(job, admitted)

    def _promise_id(self, user: str) -> int:
        self._context.last_job_id += 1
        self._promised[self.last_job_id] = user
        if len(self._promised) > _MOST_PROMISED:
            del self._promised[next(iter(self._promised))]
        return self.last_job_id

    def _unfinished(self, id: int, verb: str) -> Job:
        job = self.jobs.get(id)
        if job is None or job.record.verdict:
            raise RotaError(f"job {id} has ended, so it cannot be {verb}")
        return job

    def _hear_master(self, event: events.FromMaster) -> None:
        job = self.jobs.get(master_tokens.job_named(event.secret) or 0)
        if isinstance(job, MasteredJob):
            job.hear(event)
        elif not isinstance(event, events.MasterFinishes):  # which may be a repeat
            raise RotaError("this master's job has ended")

    def _take_on(self, record: JobRecord, attempts: Iterable[Attempt]) -> Job:
        kind = MasteredJob if record.master else PodJob if record.admitted.is_of_pods else Job
        job = self.jobs[record.id] = kind(self._context, record, attempts)
        self._namesakes.update(job)
        self.standing.add(job)
        return job

    def _report(self, event: events.AttemptStarted | events.AttemptExited) -> None:
        """Applies an agent's report. One about any but a task's present attempt changes nothing."""
        job = self.jobs.get(event.attempt.job)
        attempt = job.live_attempt(event.attempt) if job else None
        if job and attempt and attempt.node == event.node:
            # A node's clock may be wrong, and what it says decides what is charged.
            at = min(self._context.now, max(attempt.allocated_at, event.at))
            if isinstance(event, events.AttemptStarted):
                self.lifecycle.launch_worked(event.node)
                job.started(attempt, at, event.preparing, event.folder)
            else:
                # Anyone could make pods that their node turns away.
                if attempt.started_at is None and not isinstance(job, PodJob):
                    self.lifecycle.launch_failed(event.node, job, event.exit)
                if event.used or event.has_results:
                    attempt = replace(attempt, used=event.used, has_results=event.has_results)
                if event.output_bytes:
                    attempt = replace(attempt, output_bytes=event.output_bytes)
                if event.node_fault and not event.fault_passes:
                    self.lifecycle.note_fault(event.node, event.node_fault)
                if retry.never_ran(attempt, event.exit, event.node_fault):
                    attempt = replace(attempt, never_ran=True)
                if attempt.gpus and not (attempt.stopping or self.kubernetes):
                    self.lifecycle.note_end(attempt, at, event.exit, job.record.user)
                job.exited(attempt, at, event.exit)
        if isinstance(event, events.AttemptExited):
            self.lifecycle.attempt_exited(event.node, event.attempt)
            self._context.send(event.node, Forget(event.attempt))

    def _ask_again_for_hosts(self) -> None:
        """Refiles the requests that depend on which nodes there are.

        A host's rack is known only once it has joined. The nodes that a waiting master should keep
        off depend on the others, and so does whether a gang can keep to one model of GPU.
        """
        has_models = self._scheduler.has_several_models
        for job in self.jobs.values():
            application = job.application
            if job.names_hosts or application.awaits_master or (has_models and application.gang):
                job.note_change()

    def _close(self, force: bool) -> None:
        # Others' pods do without rota once they are bound.
        running = [
            job for job in self.jobs.values() if job.is_running and not isinstance(job, PodJob)
        ]
        if running and not force:
            ids = phrases.listing([str(job.id) for job in running])
            which = f"job {ids} is" if len(running) == 1 else f"jobs {ids} are"
            raise RotaError(f"{which} still running; wait, or use --force to cancel what runs")
        self.closing = True
        for job in running:
            job.decide(Verdict(State.CANCELLED, message="the cluster was shut down"))

    def settle(self) -> None:
        """Brings the requests of changed jobs up to date, and ends those that are over."""
        while self._context.changed:
            job = self.jobs[self._context.changed.popitem()[0]]
            if job.record.verdict and not job.is_running:
                self._end(job, job.record.verdict)
            else:
                self._namesakes.update(job)
                job.file_requests()
                self._dependencies.give_up(job)
                if job.record.admitted.let_down or job.record.admitted.not_needed:
                    job.judge(None, 0)
                self._dependencies.spread(job)

    def _end(self, job: Job, verdict: Verdict) -> None:
        job.save(replace(job.record.unpaused(self.now), ended_at=self.now, final_counts=job.counts))
        state, code = verdict.state, verdict.exit_code
        how = ENDINGS[state] + f" with code {code}" * bool(code and state is not State.CANCELLED)
        self._context.tell(replace(job.event("job-ended", how), state=state, exit_code=code))
        self._scheduler.remove(job.application)
        if self._context.is_real and (run := job.as_past_run()):
            self._scheduler.learn(run)
            self._context.outcome.changes.runs.append(run)
        del self.jobs[job.id]
        self._namesakes.remove(job)
        self.standing.remove(job)
        self._dependencies.note_end(job)

    def _hand_out(self, allocations: list[Allocation]) -> None:
        by_job: defaultdict[int, list[Allocation]] = defaultdict(list)
        for allocation in allocations:
            by_job[allocation.application.id].append(allocation)
        for id, granted in by_job.items():
            self.jobs[id].granted(granted)
            self._namesakes.update(self.jobs[id])
