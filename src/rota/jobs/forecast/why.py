"""Why a job waits, when it will start, and what would start it now."""

from collections import defaultdict
from math import inf

from msgspec.structs import replace

from rota.jobs.cluster import Cluster
from rota.jobs.controller.job import Job
from rota.jobs.forecast.fork import Fork
from rota.jobs.forecast.suggestions import suggest
from rota.jobs.forecast.virtual_time import VirtualTime
from rota.jobs.views import job_views
from rota.model import events, phrases, views
from rota.model.effects import Launch
from rota.model.errors import RotaError
from rota.model.records import JobRecord, State, User
from rota.model.resources import NOTHING, Resources
from rota.scheduler.explain.nodes_and_queues import queue_load
from rota.scheduler.explain.waiting_reasons import Diagnosis
from rota.scheduler.state.entities import Allocation, Application, Reservation

_MOST_LISTED = 10
_MOST_NAMES = 100
# How far a forecast goes, in passes, starts and ends.
_MAX_WORK = 20_000
# Budgets renew for ever. So once no task will end, a forecast stops here.
_HORIZON_S = 400 * 86400


def present(cluster: Cluster, record: JobRecord) -> views.Why:
    """The part of the answer that needs no forecast."""
    row, job = job_views.job(cluster, record, in_full=True), cluster.jobs.get(record.id)
    why = views.Why(row.id, row.state, row.reason, row.queue)
    if job is None or not job.application.demand:
        return why
    scheduler, diagnosis = cluster.scheduler, Diagnosis(cluster.scheduler, job.application)
    holders, ahead = _holders(cluster, job, diagnosis), diagnosis.ahead()
    label = next(iter(job.application.demand))
    return replace(
        why,
        load=queue_load(scheduler, job.application.queue, label),
        holders=holders[:_MOST_LISTED],
        holders_total=len(holders),
        ahead=[
            views.Waiter(*_about(cluster.jobs[each.id], each.demand.total()))
            for each in ahead[:_MOST_LISTED]
        ],
        ahead_total=len(ahead),
        nodes=[
            views.NodeGroup(
                diagnosis.in_words(misfit, nodes) if misfit else None,
                len(nodes),
                sorted(node.name for node in nodes)[:_MOST_NAMES],
            )
            for misfit, nodes in sorted(diagnosis.nodes.items(), key=lambda group: -len(group[1]))
        ],
        reserved_nodes=diagnosis.reserved_nodes,
    )


def has_future(job: Job | None) -> bool:
    """Whether some of the job's tasks have yet to start."""
    return bool(
        job and not job.record.verdict and (job.counts[State.WAITING] or job.application.demand)
    )


def foresee(fork: Fork, why: views.Why, record: JobRecord, owner: User) -> views.Why:
    """Adds the start and the suggestions. This is the slow part."""
    why = _with_start(fork.open(), why, record.id)
    if why.state is not State.WAITING or not why.nodes or record.admitted.spec.unmanaged:
        return why
    spec = replace(
        record.admitted.spec,
        after=(),
        depends_on=(),
        hold=False,
        begin_at=None,
        queue=record.admitted.queue,
    )
    pods = record.admitted.pods if record.admitted.is_of_pods else {}
    again = events.Submit(spec, owner, pods=pods)
    return replace(why, suggestions=suggest(fork, again, record.id))


def before_submitting(fork: Fork, submission: events.Submit) -> views.Why:
    copy = fork.open()
    # The answer tells of things as they are. Evictions belong to the forecast.
    cluster, copy.may_preempt = copy.cluster, False
    outcomes = copy.advance(fork.now, submission)
    copy.may_preempt = True
    if isinstance(id := outcomes[0].replies[-1], RotaError):
        raise id
    assert id
    record = cluster.jobs[id].record if id in cluster.jobs else outcomes[0].changes.jobs[id]
    why = replace(present(cluster, record), id=None)
    if why.state is State.RUNNING:
        return replace(why, start_at=fork.now)
    if not has_future(cluster.jobs.get(id)):
        return why
    suggestions = suggest(fork, submission, None) if why.nodes else []
    return replace(_with_start(copy, why, id), suggestions=suggestions)


def _with_start(copy: VirtualTime, why: views.Why, id: int) -> views.Why:
    """Runs the copy on until the job next starts a task."""
    cluster = copy.cluster
    began = now = cluster.now
    evicted = {
        job.id
        for job in cluster.jobs.values()
        if any(each.preempted_for == id for each in job.live_attempts())
    }
    work = 0
    while work < _MAX_WORK:
        for outcome in copy.advance(now):
            work += 1 + len(outcome.orders)
            attempts = outcome.changes.attempts.values()
            evicted |= {each.id.job for each in attempts if each.preempted_for == id}
            if id in (each.attempt.job for _, each in outcome.orders if isinstance(each, Launch)):
                return replace(why, start_at=now, preempts=[*map(str, sorted(evicted))])
        now = copy.next_at
        if (now > began + _HORIZON_S and not copy.expects_exits) or id not in cluster.jobs:
            return replace(why, no_start=_why_no_start(cluster, id))
    wait = phrases.duration(now - began)
    return replace(why, no_start=f"too much goes before it to follow; by the limits, over {wait}")


def _why_no_start(cluster: Cluster, id: int) -> str:
    """Why the job has no start, in a copy where everything with a time limit has ended."""
    job = cluster.jobs.get(id)
    if job is None:
        return "it would end without starting more"
    waiting = job
    while waiting.awaited:
        waiting = cluster.jobs[min(int(each.job) for each in waiting.awaited)]
    endless = [waiting.id] if waiting.is_running else []
    if waiting.application.demand:
        holders = Diagnosis(cluster.scheduler, waiting.application).holders()
        endless += sorted({each.application.id for each in holders if isinstance(each, Allocation)})
    if set(endless) == {id}:
        return "its own running tasks have no time limit"
    if ids := [str(each) for each in dict.fromkeys(endless) if each != id]:
        which = f"job {ids[0]} has" if len(ids) == 1 else f"jobs {phrases.listing(ids)} have"
        return f"{which} no time limit"
    reason = job_views.job(cluster, job.record, in_full=True).reason
    if waiting is not job and waiting.why_held:
        reason += f", and job {waiting.id} is held"
    return f"waiting alone will not start it: {reason}"


def _holders(cluster: Cluster, job: Job, diagnosis: Diagnosis) -> list[views.Holder]:
    """The jobs that are in this job's way. Those that hold most of what it needs come first."""
    found: defaultdict[tuple[Application, bool], list[Allocation | Reservation]] = defaultdict(list)
    for each in diagnosis.holders():
        if each.application is not job.application:
            found[each.application, isinstance(each, Reservation)].append(each)
    holders = []
    for (application, is_reserved), held in found.items():
        until = max(each.start if isinstance(each, Reservation) else each.ends_at for each in held)
        about = _about(cluster.jobs[application.id], sum((each.size for each in held), NOTHING))
        ends_at = max(until, cluster.now) if until < inf else None
        holders.append(views.Holder(*about, is_reserved, ends_at))
    wants_gpus = bool(job.application.demand.total().milligpus)
    return sorted(holders, key=lambda each: (-each.size.gpus * wants_gpus, -each.size.cpus))


def _about(job: Job, size: Resources) -> tuple[str, str, str, str, views.Amounts]:
    record = job.record
    return str(job.id), record.name, record.user, record.queue, views.to_amounts(size)
