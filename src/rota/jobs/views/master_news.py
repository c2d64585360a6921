"""What a job's own master is told. It follows from what is stored, so it can be told again."""

from functools import reduce

from rota.jobs.cluster import Cluster
from rota.jobs.controller import master_tokens
from rota.jobs.masters.mastered_job import MasteredJob
from rota.model import views
from rota.model.amounts import to_amounts
from rota.model.errors import RotaError
from rota.model.node import LOOPBACK
from rota.model.records import Attempt
from rota.model.resources import NOTHING, Resources
from rota.scheduler.state.entities import Queue
from rota.scheduler.view import SchedulerView


def job_of(cluster: Cluster, secret: str) -> MasteredJob:
    job = cluster.jobs.get(master_tokens.job_named(secret) or 0)
    if not isinstance(job, MasteredJob):
        raise RotaError("this master's job has ended")
    return job


def largest_task(scheduler: SchedulerView, leaf: Queue | None = None) -> Resources:
    """The most of each resource that one task may ask for. Offline nodes count."""
    sizes = (scheduler.partition(label).largest_node for label in scheduler.labels)
    allowed = (leaf or scheduler.root).config.max_task
    return reduce(Resources.at_least, sizes, NOTHING).at_most(allowed)


def welcome(cluster: Cluster, job: MasteredJob) -> views.Registered:
    largest = to_amounts(largest_task(cluster.scheduler, job.application.queue))
    side = job.side
    return views.Registered(str(job.id), side.attempt, job.record.queue, largest, side.sequence)


def has_news(job: MasteredJob) -> bool:
    return any(each.grant and not each.grant.end_told for each in _ended(job)) or any(
        each.grant and (not each.grant.told or (job.is_threatened(each) and not each.grant.warned))
        for each in job.grants()
    )


def news(cluster: Cluster, job: MasteredJob) -> views.News:
    """The answer to the master's last exchange."""
    sequence, live, ended = job.side.sequence, job.grants(), _ended(job)
    nodes, known = cluster.scheduler.nodes, list(filter(job.is_known, live))
    return views.News(
        grants=[
            views.Grant(
                id=each.id.index,
                priority=each.grant.priority,
                node=each.node,
                address=(each.node in nodes and nodes[each.node].info.address) or LOOPBACK,
                size=to_amounts(each.size),
                gpus=list(each.gpus),
                token=master_tokens.grant_token(job.record, each.id.index),
            )
            for each in (*known, *ended)
            if each.grant and each.grant.told == sequence
        ],
        completed=[
            views.Completion(each.id.index, each.exit.cause, each.exit.code, each.exit.message)
            for each in ended
            if each.exit and each.grant and each.grant.end_told == sequence
        ],
        preempting=[each.id.index for each in known if job.is_threatened(each)],
        headroom=to_amounts(cluster.scheduler.headroom(job.application)),
    )


def _ended(job: MasteredJob) -> list[Attempt]:
    return list(filter(None, map(job.grant, job.ended)))
