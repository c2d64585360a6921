"""A job with its tasks in brief, for clients that list many of both."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict, replace

from rota.jobs.controller.role import fixed_indices, is_gained
from rota.jobs.controller.task import task_state
from rota.jobs.views.job_views import readable
from rota.model import views
from rota.model.amounts import to_amounts
from rota.model.records import Attempt, JobRecord, State
from rota.model.role_spec import RoleSpec

_Alike = dict[tuple[State, bool, int], list[int]]  # indices, by state, hold and tries


def overview(
    job: views.Job, record: JobRecord, attempts: Iterable[Attempt], with_ended: bool
) -> views.Overview:
    """`attempts` has at least the latest of each task, in order."""
    admitted, spec = record.admitted, record.admitted.spec
    latest: defaultdict[str, dict[int, Attempt]] = defaultdict(dict)
    for each in attempts:
        latest[each.id.role][each.id.index] = each
    first, roles = spec.roles[0], spec.roles if with_ended or record.ended_at is None else ()
    # In two calls, as one with over 15 keywords takes twice as long.
    view = views.Overview(
        **asdict(job),
        size=to_amounts(admitted.sizes[first.name]),
        label=first.label,
        time_s=spec.time_s,
        cwd=readable(spec.shown_cwd),
        tags=[*spec.tags],
        slurm=spec.slurm,
        array=_spans(spec.array.indices) if spec.array else None,
        max_running=spec.array.max_running if spec.array else None,
        has_task_ids=spec.task_ids,
        tasks=[it for role in roles for it in _groups(record, role, latest[role.name], with_ended)],
    )
    return replace(
        view,
        presets=[*spec.presets],
        licenses=spec.licenses,
        constraint=first.constraint,
        gpu_models=first.gpu_models,
        required_nodes=first.require.hosts,
        excluded_nodes=spec.avoid.hosts,
        exclusive=spec.whole_node,
    )


def _groups(
    record: JobRecord, role: RoleSpec, latest: dict[int, Attempt], with_ended: bool
) -> Iterable[views.TaskGroup]:
    spec = record.admitted.spec
    # Most jobs of a long list are one task that has run to its end, which needs no grouping.
    last = latest.get(0) if len(latest) == 1 else None
    is_lone = role.tasks in (None, 1) and not (role.is_unbounded or spec.array or spec.unmanaged)
    if is_lone and last and last.exit and not last.retry and last.round == record.round:
        return [_bound(last, task_state(last, record.round, True))] * with_ended
    return _all_groups(record, role, latest, with_ended)


def _all_groups(
    record: JobRecord, role: RoleSpec, latest: dict[int, Attempt], with_ended: bool
) -> Iterator[views.TaskGroup]:
    admitted = record.admitted
    unbound: _Alike = {}
    gained = (index for index, each in latest.items() if is_gained(role, each, record.round))
    held = admitted.held_tasks.get(role.name, ())
    indices = {*fixed_indices(admitted.spec, role), *gained}
    # In a large array, most tasks are alike in that nothing has happened to them.
    apart = indices & {*latest, *held}.union(*admitted.dropped(role.name))
    if (alike := indices - apart) and (with_ended or not record.verdict):
        unbound[task_state(None, record.round, bool(record.verdict)), False, 0] = [*alike]
    for index in sorted(apart):
        attempt = latest.get(index)
        is_decided = bool(record.verdict or admitted.is_dropped(role.name, index))
        if (state := task_state(attempt, record.round, is_decided)).ended and not with_ended:
            continue
        if attempt and task_state(attempt, record.round, False) is not State.WAITING:
            yield _bound(attempt, state)
        else:
            tries = attempt.try_number - attempt.is_void if attempt else 0
            unbound.setdefault((state, index in held, tries), []).append(index)
    for (state, is_held, number), own in sorted(unbound.items(), key=lambda each: min(each[1])):
        yield views.TaskGroup(role.name, _spans(own), state, is_held, attempt=number)


def _bound(attempt: Attempt, state: State) -> views.TaskGroup:
    id, exit = attempt.id, attempt.exit
    return views.TaskGroup(
        role=id.role,
        spans=[(id.index, id.index)],
        state=state,
        node=attempt.node,
        attempt=attempt.try_number,
        started_at=attempt.started_at or attempt.allocated_at,
        ended_at=attempt.ended_at,
        is_stopping=bool(attempt.stopping and not exit),
        cause=exit.cause if exit else None,
        exit_code=exit.code if exit else None,
        signal=exit.signal if exit else None,
        gpus=[*attempt.gpus],
        used=replace(attempt.used, series=()) if attempt.used else None,
    )


def _spans(indices: Iterable[int]) -> views.Spans:
    ordered, spans, at = sorted(indices), views.Spans(), 0
    while at < len(ordered):
        first, end = ordered[at], at + 1
        if ordered[end : end + 1] == [first + 1]:  # within a span, an index less its place is fixed
            end = bisect_right(range(len(ordered)), first - at, at, key=lambda i: ordered[i] - i)
        spans.append((first, ordered[end - 1]))
        at = end
    return spans
