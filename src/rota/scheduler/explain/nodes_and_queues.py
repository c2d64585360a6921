"""Nodes and queues, as the API shows them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from fractions import Fraction
from operator import attrgetter

from msgspec.structs import asdict

from rota.model import cluster_views, phrases, reasons
from rota.model.amounts import to_amounts
from rota.model.config import Config, QueueConfig
from rota.model.gpu_names import is_model
from rota.model.node import is_among
from rota.model.records import User
from rota.model.resources import MILLI, NOTHING, UNLIMITED, Resources
from rota.scheduler.explain.free_room import free_on
from rota.scheduler.explain.standings import standings_in
from rota.scheduler.state.dominant_share import Measure
from rota.scheduler.state.entities import Node, Queue
from rota.scheduler.state.queue_capacity import QueueCapacity, capacities_of, nominal_capacities
from rota.scheduler.state.reservation_kinds import FirmReservation
from rota.scheduler.view import SchedulerView


def nodes(scheduler: SchedulerView, now: float) -> list[cluster_views.Node]:
    return [node_view(node, now) for _, node in sorted(scheduler.nodes.items())]


def node_view(node: Node, now: float) -> cluster_views.Node:
    return cluster_views.Node(
        name=node.name,
        state=node.state,
        reason=reasons.in_words(node.reason, now),
        reason_code=reasons.code_of(node.reason),
        address=node.info.address,
        rack=node.info.rack,
        label=node.info.label,
        total=to_amounts(node.capacity),
        used=to_amounts(node.allocated),
        devices=list(node.info.gpus),
        tasks=len(node.allocations),
        container_runtime=node.info.container_runtime,
        holders=_holders(node),
        no_cgroups=node.info.no_cgroups,
        mountable=list(node.info.mountable),
        draining=node.state == "drained" and bool(node.allocations),
        windows=list(node.windows),
        version=node.info.version,
        features=list(node.info.features),
        users=None if node.info.users is None else list(node.info.users),
        free=free_on(node, now),
    )


def _holders(node: Node) -> list[cluster_views.GpuHolder]:
    holders = (
        cluster_views.GpuHolder(gpu, str(job.id), job.user, each.milligpus_each / MILLI)
        for each in node.allocations.values()
        for job in [each.application]
        for gpu in each.gpus
    )
    return sorted(holders, key=attrgetter("gpu"))


def queues(
    scheduler: SchedulerView, now: float = 0, user: User | None = None
) -> list[cluster_views.Queue]:
    """The queues, with each parent before its children."""
    root = scheduler.root.config
    partitions = list(map(scheduler.partition, scheduler.labels))
    by_label = {each.label: shares(root, each.measure, each.label) for each in partitions}
    budgets: defaultdict[str, list[cluster_views.Budget]] = defaultdict(list)
    for (path, who, terms), meter in scheduler.budgets(now):
        budgets[path].append(
            cluster_views.Budget(
                who, terms.gpu_hours, meter.hours, terms.per, terms.over, meter.renews_at
            )
        )

    def load(queue: Queue, label: str) -> cluster_views.QueueLoad:
        return _load(scheduler, queue, label, by_label[label][queue.path])

    def view(queue: Queue) -> cluster_views.Queue:
        labels = (
            each for each in scheduler.labels if queue.config.may_use(each) or queue.used[each]
        )
        broken = (
            _broken_promise(queue.config, p.capacities, p.measure, p.label) for p in partitions
        )
        state: cluster_views.QueueState = "stopped" if queue.config.stopped else "running"
        return cluster_views.Queue(
            **asdict(load(queue, "")),
            path=queue.path,
            leaf=not queue.children,
            state="draining" if queue.draining else state,
            jobs=sum(len(each.applications) for each in queue.walk()),
            labels=[load(queue, label) for label in labels if label],
            warnings=[*filter(None, broken), *(() if queue.parent else scheduler.placement_faults)],
            budgets=budgets[queue.path],
            max_time_s=queue.config.max_time_s,
            licenses=[] if queue.parent else _licenses(scheduler),
            standings=standings_in(scheduler, queue),
            is_open=user is None or scheduler.config.may_submit(user, queue.config),
        )

    return list(map(view, scheduler.root.walk()))


def _licenses(scheduler: SchedulerView) -> list[cluster_views.License]:
    live = map(scheduler.terms.licenses.__getitem__, scheduler.config.licenses)
    return [cluster_views.License(each.name, each.total, each.held) for each in live]


def queue_load(scheduler: SchedulerView, queue: Queue, label: str) -> cluster_views.QueueLoad:
    partition = scheduler.partition(label)
    share = shares(scheduler.root.config, partition.measure, label)[queue.path]
    return _load(scheduler, queue, label, share)


def _load(
    scheduler: SchedulerView, queue: Queue, label: str, share: cluster_views.QueueShare
) -> cluster_views.QueueLoad:
    partition = scheduler.partition(label)
    uncharged = (each for each in queue.reservations if not isinstance(each, FirmReservation))
    kept = sum((each.kept for each in uncharged if each.label == label), NOTHING)
    return cluster_views.QueueLoad(
        **asdict(share),
        guarantee=to_amounts(partition.guarantee(queue)),
        max=to_amounts(partition.maximum(queue).at_most(partition.total)),
        used=to_amounts(queue.used[label] + kept),
        reserved=to_amounts(queue.reserved[label] + kept),
        demand=to_amounts(scheduler.demand(queue, label)),
    )


def config_report(
    config: Config, warnings: list[str], totals: Mapping[str, Resources]
) -> cluster_views.ConfigReport:
    """What a queue file would give. `totals` has the cluster's size by label, where it is known."""
    queues = list(config.root.walk())
    labels = sorted({label for queue in queues for label in queue.label_capacities})
    measures = {
        label: Measure(config.settings, totals.get(label, NOTHING)) for label in ["", *labels]
    }
    by_label = {label: shares(config.root, measure, label) for label, measure in measures.items()}
    checked = [
        cluster_views.CheckedQueue(
            **asdict(by_label[""][queue.path]),
            path=queue.path,
            leaf=not queue.children,
            labels=[by_label[label][queue.path] for label in labels if queue.may_use(label)],
        )
        for queue in queues
    ]
    for label, measure in measures.items():
        capacities = capacities_of(config.root, label, measure)
        broken = (_broken_promise(queue, capacities, measure, label) for queue in queues)
        warnings = [*warnings, *filter(None, broken)]
    return cluster_views.ConfigReport(checked, warnings)


def absent_models(scheduler: SchedulerView, config: Config) -> Iterator[str]:
    present = {gpu.model for node in scheduler.nodes.values() for gpu in node.info.gpus}
    for queue in config.root.walk() if scheduler.nodes else ():
        weighted = (model for each in queue.budgets for model, _ in each.weights if model != "*")
        defaults = () if queue.children else queue.defaults.gpu_models
        for model in dict.fromkeys([*queue.models, *weighted, *defaults]):
            if not any(is_model(each, model) for each in present):
                yield f"queue {queue.path} names the GPU model {model!r}, which no node has"


def empty_presets(scheduler: SchedulerView, config: Config) -> Iterator[str]:
    for name, preset in config.presets.items() if scheduler.nodes else ():
        if preset.nodes and not any(is_among(each, preset.nodes) for each in scheduler.nodes):
            first = min(preset.nodes)
            yield f"no node of preset {name!r} has joined, such as {first!r}, so it runs no job"


def _broken_promise(
    queue: QueueConfig, capacities: Mapping[str, QueueCapacity], measure: Measure, label: str
) -> str | None:
    if not (measure.total and queue.children and capacities[queue.children[0].path].scaled_down):
        return None
    has = phrases.resources(capacities[queue.path].guarantee, like=Resources(1, 1, 1))
    return (
        f"the guarantees below {queue.path} come to more than the {has} that it has"
        f"{f' on label {label}' if label else ''}, so they are scaled down in proportion"
    )


def shares(root: QueueConfig, measure: Measure, label: str) -> dict[str, cluster_views.QueueShare]:
    capacities = (
        capacities_of(root, label, measure) if measure.total else nominal_capacities(root, label)
    )
    by_path = {}

    def percent(share: Fraction, known: bool) -> float | None:
        return round(float(share * 100), 6) if known or measure.total else None

    def visit(queue: QueueConfig, guarantee_known: bool, max_known: bool) -> None:
        capacity = capacities[queue.path]
        by_path[queue.path] = cluster_views.QueueShare(
            label or None,
            percent(capacity.guaranteed_share, guarantee_known),
            percent(capacity.max_share, max_known),
        )
        stated = [child.capacity_in(label) for child in queue.children]
        guarantee_known &= all(each.guarantee.absolute == UNLIMITED for each in stated)
        for child, each in zip(queue.children, stated, strict=True):
            visit(child, guarantee_known, max_known and each.maximum.absolute == UNLIMITED)

    visit(root, True, True)
    return by_path
