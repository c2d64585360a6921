"""Why a job waits, when it will start, and what would start it now."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from math import inf

from msgspec.structs import replace

from rota.jobs.cluster import Cluster
from rota.jobs.controller.job import Job
from rota.jobs.forecast.fork import MOST_WAITING, Fork
from rota.jobs.forecast.start import next_start
from rota.jobs.forecast.suggestions import suggest
from rota.jobs.forecast.virtual_time import VirtualTime
from rota.jobs.views import job_views
from rota.model import events, views
from rota.model.amounts import Amounts, to_amounts
from rota.model.effects import Outcome
from rota.model.errors import RotaError
from rota.model.records import JobRecord, State, User
from rota.model.resources import NOTHING, Resources
from rota.scheduler.explain.nodes_and_queues import queue_load
from rota.scheduler.explain.standings import standings_of
from rota.scheduler.explain.waiting_reasons import Diagnosis
from rota.scheduler.limits.windows import windows_against
from rota.scheduler.state.entities import Allocation, Application, Reservation

_MOST_LISTED = 10
_MOST_NAMES = 100
# Parts of a fork's time. The rest is for the suggestions.
_TIME_FOR_LATEST, _TIME_FOR_BOTH = 0.4, 0.7


def present(cluster: Cluster, record: JobRecord) -> views.Why:
    """The part of the answer that needs no forecast."""
    row, job = job_views.job(cluster, record, in_full=True), cluster.jobs.get(record.id)
    why = views.Why(row.id, row.state, row.reason, row.queue, reason_code=row.reason_code)
    if job is None or not job.application.demand:
        return why
    scheduler, diagnosis = cluster.scheduler, Diagnosis(cluster.scheduler, job.application)
    holders, (ahead, ahead_total) = _holders(cluster, job, diagnosis), diagnosis.ahead(_MOST_LISTED)
    label = next(iter(job.application.demand))
    return replace(
        why,
        load=queue_load(scheduler, job.application.queue, label),
        holders=holders[:_MOST_LISTED],
        holders_total=len(holders),
        ahead=[views.Waiter(*_about(cluster.jobs[each.id], each.demand.total())) for each in ahead],
        ahead_total=ahead_total,
        nodes=[
            views.NodeGroup(
                diagnosis.in_words(misfit, nodes) if misfit else None,
                len(nodes),
                sorted(node.name for node in nodes)[:_MOST_NAMES],
            )
            for misfit, nodes in sorted(diagnosis.nodes.items(), key=lambda group: -len(group[1]))
        ],
        reserved_nodes=diagnosis.reserved_nodes,
        standings=standings_of(scheduler, job.application, label),
    )


def in_the_way_of(cluster: Cluster, id: int) -> Iterator[int]:
    """The job, and then those ahead of it. A fork of a long backlog needs these most."""
    yield id
    if (application := cluster.jobs[id].application).demand:
        yield from (
            each.id for each in Diagnosis(cluster.scheduler, application).ahead(MOST_WAITING)[0]
        )


def has_future(job: Job | None) -> bool:
    """Whether some of the job's tasks have yet to start."""
    if not job or job.record.verdict or job.is_dormant:
        return False
    return bool(job.counts[State.WAITING] or job.application.demand)


def foresee(fork: Fork, why: views.Why, record: JobRecord, owner: User) -> views.Why:
    """Adds the start and the suggestions. This is the slow part."""
    why = _with_starts(fork, why, record.id, fork.open)
    if why.state is not State.WAITING or not why.nodes or record.admitted.spec.unmanaged:
        return why
    spec = replace(
        record.admitted.spec,
        depends_on=(),
        hold=False,
        begin_at=None,
        queue=record.admitted.queue,
    )
    pods = record.admitted.pods if record.admitted.is_of_pods else {}
    again = events.Submit(spec, owner, pods=pods)
    return _with_suggestions(fork, why, again, record.id)


def before_submitting(fork: Fork, submission: events.Submit) -> views.Why:
    def submitted(as_predicted: bool) -> tuple[VirtualTime, Outcome]:
        copy = fork.open(as_predicted=as_predicted)
        # The answer tells of things as they are. Evictions belong to the forecast.
        copy.may_preempt = False
        outcome = copy.advance(fork.now, submission)[0]
        copy.may_preempt = True
        return copy, outcome

    copy, outcome = submitted(as_predicted=False)
    if isinstance(id := outcome.replies[-1], RotaError):
        raise id
    assert id
    cluster = copy.cluster
    record = cluster.jobs[id].record if id in cluster.jobs else outcome.changes.jobs[id]
    why = replace(present(cluster, record), id=None)
    if why.state is State.RUNNING:
        return replace(why, start_at=fork.now, likely_at=fork.now)
    if not has_future(cluster.jobs.get(id)):
        return why
    why = replace(why, ahead_total=why.ahead_total + fork.left_out)  # it would be the newest
    why = _with_starts(
        fork, why, id, lambda as_predicted: submitted(True)[0] if as_predicted else copy
    )
    return _with_suggestions(fork, why, submission, None) if why.nodes else why


def _with_starts(
    fork: Fork, why: views.Why, id: int, open_copy: Callable[..., VirtualTime]
) -> views.Why:
    """Adds the latest start and the likely one."""
    if why.ahead_total >= MOST_WAITING:
        no_start = f"{why.ahead_total:,} jobs are ahead of it, which is too many to follow"
        return replace(why, no_start=no_start, is_cut_short=True)
    copy = open_copy(as_predicted=False)
    jobs = copy.cluster.jobs.values()
    has_history = any(
        job.application.prediction.longest_s < (job.spec.time_s or inf) for job in jobs
    )
    latest = likely = next_start(
        fork, copy, id, _TIME_FOR_LATEST if has_history else _TIME_FOR_BOTH
    )
    if has_history and fork.time_spent() < _TIME_FOR_BOTH:
        likely = next_start(fork, open_copy(as_predicted=True), id, _TIME_FOR_BOTH)
    return replace(
        why,
        start_at=latest.at,
        likely_at=min((each.at for each in (latest, likely) if each.at is not None), default=None),
        no_start=latest.why_not,
        preempts=[*map(str, sorted(latest.preempts))],
        is_cut_short=latest.is_cut_short or likely.is_cut_short or bool(fork.left_out),
    )


def _with_suggestions(
    fork: Fork, why: views.Why, submission: events.Submit, replaced: int | None
) -> views.Why:
    try:
        return replace(why, suggestions=suggest(fork, submission, replaced))
    except TimeoutError:
        return replace(why, is_cut_short=True)


def _holders(cluster: Cluster, job: Job, diagnosis: Diagnosis) -> list[views.Holder]:
    """The jobs that are in this job's way. Those that hold most of what it needs come first."""
    found: defaultdict[tuple[Application, bool], list[Allocation | Reservation]] = defaultdict(list)
    for each in diagnosis.holders():
        if each.application is not job.application:
            found[each.application, isinstance(each, Reservation)].append(each)
    holders = []
    for (application, is_reserved), held in found.items():
        until = max(
            each.start if isinstance(each, Reservation) else _gone_by(each) for each in held
        )
        about = _about(cluster.jobs[application.id], sum((each.size for each in held), NOTHING))
        ends_at = max(until, cluster.now) if until < inf else None
        holders.append(views.Holder(*about, is_reserved, ends_at))
    wants_gpus = bool(job.application.demand.total().milligpus)
    return sorted(holders, key=lambda each: (-each.size.gpus * wants_gpus, -each.size.cpus))


def _gone_by(task: Allocation) -> float:
    reserved = task.node.reservations if task.guest_of else ()
    windows = (
        windows_against(task.application, task.node, task.since, inf)
        if task.yields_to_windows
        else ()
    )
    return min(
        [task.ends_at, *(each.start for each in reserved), *(each.start for each in windows)]
    )


def _about(job: Job, size: Resources) -> tuple[str, str, str, str, Amounts]:
    record = job.record
    return str(job.id), record.name, record.user, record.queue, to_amounts(size)
