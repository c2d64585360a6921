"""The real core with pretend agents. The ledger is audited after every event."""

from random import Random
from typing import get_args

from rota.client.submission import build_spec, build_update
from rota.formats.job_file import read_job
from rota.formats.queue_file import read_config
from rota.formats.schedules import first_run
from rota.formats.units import size_bytes
from rota.formats.yaml_tree import read_yaml
from rota.jobs.cluster import Cluster, Saved
from rota.jobs.controller.endings import stored_ending
from rota.jobs.forecast import why
from rota.jobs.forecast.fork import Fork
from rota.jobs.views import job_views
from rota.model import events
from rota.model.effects import Stop
from rota.model.errors import RotaError
from rota.model.launch import Launch
from rota.model.node import Gpu, NodeInfo
from rota.model.periods import Period, period_at
from rota.model.records import Cause, Exit, PastUse, Spent, Timetable, User
from rota.model.resources import MILLI
from rota.model.windows import Window
from rota.scheduler.explain import nodes_and_queues
from rota.scheduler.ledger_audit import audit


class Lab:
    """Jobs are known by their ids. Stopped tasks go on running until `finish_stopping`."""

    def __init__(self, config="", nodes=1, **node):
        self.now = 1000.0
        self.config = read_config(config, "queues.yaml")[0]
        self.cluster = Cluster(Saved(self.config), self.now, Random(0))
        # What a store would hold.
        self.records, self.attempts, self.nodes = {}, {}, {}
        self.runs, self.events = [], []
        # What the agents have been told.
        self.launches, self.running, self.stopping = [], {}, set()
        self._leaders = set()
        self.starts_on = lambda node: True
        for number in range(nodes):
            self.add_node(f"n{number}", **node)

    @property
    def scheduler(self):
        return self.cluster.scheduler

    @property
    def infos(self):
        return {name: node.info for name, node in self.nodes.items()}

    def apply(self, *batch):
        outcome = self.cluster.apply(events.Tick(self.now), *batch)
        self.records |= outcome.changes.jobs
        self.attempts |= outcome.changes.attempts
        self.runs += outcome.changes.runs
        self.events += outcome.changes.events
        self.nodes = {
            name: node for name, node in (self.nodes | outcome.changes.nodes).items() if node
        }
        assert audit(self.scheduler) == []
        started = []
        for node, order in outcome.orders:
            if not (node in self.nodes and self.scheduler.nodes[node].is_reachable):
                continue
            if isinstance(order, Launch):
                self.launches.append(order)
                self.running[order.attempt] = node
                if self.starts_on(node):
                    started.append(events.AttemptStarted(node, order.attempt, self.now))
            elif isinstance(order, Stop):
                self.stopping.add(order.attempt)
        if started:
            self.apply(*started)
        if isinstance(outcome.replies[-1], RotaError):
            raise outcome.replies[-1]
        return outcome.replies[-1]

    def add_node(self, name, cpus=8, mem="64G", gpus=0, models=(), gpu_mem=None, **where):
        gpu_bytes = gpu_mem and size_bytes(gpu_mem)
        devices = [
            Gpu(index, model=model, mem_bytes=gpu_bytes)
            for index, model in enumerate(models or ["X"] * gpus)
        ]
        self.join(NodeInfo(name, cpus * MILLI, size_bytes(mem), tuple(devices), **where))

    def join(self, node):
        info = self.infos[node] if isinstance(node, str) else node
        here = frozenset(attempt for attempt, on in self.running.items() if on == info.name)
        self.apply(events.NodeJoined(info, here))

    def leave(self, name):
        self.apply(events.NodeLeft(name))

    def book(self, node, in_s=0, for_s=None, **terms):
        start = self.now + in_s
        self.apply(events.Book(node, Window(start, for_s and start + for_s, **terms)))

    def heartbeat(self, *names):
        for name in names or sorted(self.infos):
            self.apply(events.NodeHeartbeat(name))

    def configure(self, text):
        config = read_config(text, "queues.yaml")[0]
        self.apply(events.Configure(config, self.spent()))
        self.config = config

    def pass_time(self, seconds):
        """Ticks only when the core asked to be woken, so a missing timer shows."""
        end = self.now + seconds
        while self.cluster.wake_at <= end:
            self.now = max(self.now, self.cluster.wake_at)
            self.apply()
        self.now = end

    def submit(self, file=None, user="ada", groups=(), **options):
        if file:
            spec = read_job(read_yaml(f"command: work\n{file}", "job.yaml"), {}, "/", {}, 0o022)
        else:
            spec = build_spec(["work"], options)
        self._leaders |= {int(each.job) for each in spec.depends_on}
        timetable = spec.every and Timetable(
            first_run(spec.every, max(self.now, spec.begin_at or 0)), spec.every, spec.begin_at
        )
        terms = {"master_key": "key", "timetable": timetable}
        return self.apply(events.Submit(spec, User(user, groups), self._ended(), **terms))

    def cancel(self, job, task=None):
        self.apply(events.Cancel(job, "cancelled", task, by="ada"))

    def hold(self, job, task=None, by="ada"):
        self.apply(events.Hold(job, by, task))

    def release(self, job, task=None):
        self.hold(job, task, by="")

    def requeue(self, job, task=None):
        self.apply(events.Requeue(job, "requeued", task))

    def update(self, job, **changes):
        self.apply(events.Amend(job, User(self.records[job].user), build_update(changes)))

    def retry(self, job, task=None, failed=False):
        self.apply(self.rerun(job, only_failed=failed, task=task))

    def excuse(self, job, task):
        self.apply(self.rerun(job, task=task, not_needed=True))

    def rerun(self, job, **terms):
        record = self.records[job]
        past = (record, self._attempts_of(job)) if record.ended_at else None
        followers = [
            events.Follower(each, self._attempts_of(id), User(each.user))
            for id, each in self.records.items()
            if each.ended_at and each.verdict.is_let_down
        ]
        terms |= {"past": past, "ended": self._ended(), "followers": followers}
        return events.Rerun(job, User(record.user), **terms)

    def scale(self, job, **tasks):
        self.apply(events.Scale(job, tasks))

    def env(self, job):
        """The variables of its live tasks."""
        return [
            order.env
            for attempt in self.live(job)
            for order in self.launches
            if order.attempt == attempt
        ]

    def end(self, attempt, code=0, cause=Cause.EXITED):
        self.stopping.discard(attempt)
        exit = Exit(cause, code, f"exited with code {code}")
        self.apply(events.AttemptExited(self.running.pop(attempt), attempt, self.now, exit))

    def fail_launch(self, attempt):
        """As a failed prolog is reported. The node must not have confirmed the start."""
        exit, node = (
            Exit(Cause.LOST, None, "could not start on its node"),
            self.running.pop(attempt),
        )
        self.apply(events.AttemptExited(node, attempt, self.now, exit, node_fault="no /data"))

    def end_together(self, attempts):
        """In one batch. Those that were told to stop do so, and the others succeed."""
        exits = []
        for id in attempts:
            exit = Exit(Cause.STOPPED) if id in self.stopping else Exit(Cause.EXITED, 0)
            exits.append(events.AttemptExited(self.running.pop(id), id, self.now, exit))
        self.stopping -= set(attempts)
        self.apply(*exits)

    def finish(self, job, code=0, cause=Cause.EXITED, role=None, count=None):
        for attempt in self.live(job, role)[:count]:
            self.end(attempt, code, cause)

    def finish_stopping(self):
        while stopping := sorted(self.stopping & self.running.keys()):
            self.end(stopping[0], 143, Cause.STOPPED)

    def restart(self):
        """Rebuilds the core from what was stored, and lets the nodes that were there return."""
        online = [name for name, node in self.scheduler.nodes.items() if node.is_reachable]
        jobs = [
            (job, self._attempts_of(id)) for id, job in self.records.items() if not job.ended_at
        ]
        past = [
            PastUse(
                job.admitted.queue,
                job.user,
                each.size,
                each.allocated_at,
                each.ended_at or self.now,
            )
            for id, job in self.records.items()
            for each in self._attempts_of(id)
        ]
        saved = Saved(
            self.config,
            list(self.nodes.values()),
            jobs,
            past,
            len(self.records),
            ended=self._ended(),
            spent=self.spent(),
            runs=self.runs,
        )
        self.cluster = Cluster(saved, self.now, Random(0))
        self.apply()
        for name in online:
            self.join(name)

    def live(self, job, role=None):
        return sorted(
            each for each in self.running if each.job == job and role in (None, each.role)
        )

    def nodes_of(self, job, role=None):
        return [self.running[attempt] for attempt in self.live(job, role)]

    def status(self, job):
        return job_views.job_status(self.cluster, self.records[job], self._attempts_of(job))

    def node(self, name):
        found = nodes_and_queues.nodes(self.scheduler, self.now)
        return next(each for each in found if each.name == name)

    def reserved_nodes(self):
        return sorted({each.node.name for each in self.scheduler.root.reservations if each.node})

    def why(self, job):
        record = self.records[job]
        answer = why.present(self.cluster, record)
        if not why.has_future(self.cluster.jobs.get(job)):
            return answer
        return why.foresee(
            Fork(self.cluster, self.now, why.in_the_way_of(self.cluster, job)),
            answer,
            record,
            User(record.user),
        )

    def dry_run(self, **options):
        spec = build_spec(["work"], options)
        self._leaders |= {int(each.job) for each in spec.depends_on}
        submission = events.Submit(spec, User("ada"), self._ended())
        return why.before_submitting(Fork(self.cluster, self.now), submission)

    def evicted(self):
        """The job of each attempt that has been preempted."""
        return sorted(
            id.job for id, each in self.attempts.items() if each.stopping is Cause.PREEMPTED
        )

    def states(self, *jobs):
        return [self.status(job).state for job in jobs]

    def counts(self, *jobs):
        return [len(self.live(job)) for job in jobs]

    def _attempts_of(self, job):
        return [self.attempts[id] for id in sorted(self.attempts) if id.job == job]

    def spent(self):
        return [
            Spent(
                per,
                job.queue,
                job.user,
                each.gpu_model,
                each.size.milligpus / MILLI * held_s / 3600,
            )
            for per in get_args(Period)
            for start, _ in [period_at(per, self.now)]
            for each in self.attempts.values()
            for job in [self.records[each.id.job]]
            if (held_s := (each.ended_at or self.now) - max(each.allocated_at, start)) > 0
        ]

    def _ended(self):
        return {
            id: stored_ending(job, self._attempts_of(id))
            for id, job in self.records.items()
            if job.ended_at and id in self._leaders
        }
