"""The smallest changes that would start a job now. Each is found by submitting it to a copy."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from rota.jobs.forecast.fork import Fork
from rota.model import events, phrases, views
from rota.model.errors import InputError
from rota.model.records import Cause, Exit
from rota.model.resources import GIB
from rota.model.role_spec import Places, RoleSpec
from rota.model.spec import Array, JobSpec

_MOST = 3
_MOST_QUEUES = 10
# None of the waiting jobs can start just now, so those far back make little difference to a trial.
_MOST_WAITING = 200
# Time to read the answer and submit again.
_MARGIN_S = 60
_TIMES_S = [
    *range(60, 600, 60),
    *range(600, 3600, 300),
    *range(3600, 4 * 3600, 900),
    *range(4 * 3600, 2 * 86400, 3600),
    *range(2 * 86400, 31 * 86400, 86400),
]
# For a change that has no size, how much of the job it is taken to keep.
_KEPT_BY_OTHER = 0.7


class _Change(NamedTuple):
    spec: JobSpec
    words: list[str]
    options: dict[str, Any]
    kept: float = 1
    role: str | None = None

    def then(self, spec: JobSpec, words: str, kept: float, **options: Any) -> "_Change":
        return _Change(
            spec, [*self.words, words], self.options | options, self.kept * kept, self.role
        )


class _Trials:
    """A copy of the cluster in which the job that is `replaced` has been cancelled."""

    def __init__(self, fork: Fork, submission: events.Submit, replaced: int | None) -> None:
        self._fork, self._submission = fork, submission
        self._keep_time()
        self._copy = fork.open(most_waiting=_MOST_WAITING)
        self.cluster = self._copy.cluster
        self._apply(*[events.Cancel(replaced, "")] if replaced else [])
        self._copy.may_preempt = False  # or one trial's victims would serve the next

    def starts(self, spec: JobSpec) -> bool:
        id = self._apply(replace(self._submission, spec=spec, key=None))
        job = self.cluster.jobs.get(id) if isinstance(id, int) else None
        if job is None:
            return False
        now, stopped = self.cluster.now, Exit(Cause.STOPPED)
        exits = [
            events.AttemptExited(each.node, each.id, now, stopped) for each in job.live_attempts()
        ]
        self._apply(events.Cancel(job.id, ""), *exits)
        return bool(exits)

    def _keep_time(self) -> None:
        if self._fork.time_spent() >= 1:
            raise TimeoutError

    def _apply(self, *batch: events.Event) -> object:
        self._keep_time()
        return self._copy.advance(self.cluster.now, *batch)[0].replies[-1]


def suggest(fork: Fork, submission: events.Submit, replaced: int | None) -> list[views.Suggestion]:
    """Up to three changes, the smallest first. A single change is preferred to a pair.

    It raises TimeoutError once the fork's time is spent.
    """
    trials, spec = _Trials(fork, submission, replaced), submission.spec
    if spec.array:  # one task tells as much as all of them
        spec = replace(spec, array=Array((0,)))
    same = _Change(spec, [], {})
    if trials.starts(spec):
        return []
    smaller = [*_smaller(same)]
    found = [_least(each, trials.starts) for each in (_shorter(same), *smaller)]
    found += [each for each in _others(same, trials) if trials.starts(each.spec)]
    if not any(found):
        for ladder in smaller:
            brief = _least(ladder, lambda each: trials.starts(replace(each, time_s=_TIMES_S[0])))
            found.append(brief and _least(_shorter(brief), trials.starts))
    distinct = {tuple(each.words): each for each in found if each}.values()
    best = sorted(distinct, key=lambda each: (len(each.words), -each.kept))[:_MOST]
    if spec.checkpoint_s is None and spec.can_resume:
        # It comes last, and crowds out no pair, as it takes a program that can save its state.
        words = "with --checkpoint on-stop, if it can save its state"
        saving = same.then(replace(spec, checkpoint_s=0), words, 1, checkpoint="on-stop")
        best = [*best[: _MOST - 1], saving] if trials.starts(saving.spec) else best
    return [
        views.Suggestion(phrases.listing(each.words), each.role, each.options)
        for each in best
        if _Trials(fork, submission, replaced).starts(each.spec)  # untouched by earlier trials
    ]


class _Ladder(NamedTuple):
    """Ever larger changes of one kind."""

    values: Sequence[float]
    change: Callable[[Any], _Change]


def _least(ladder: _Ladder, starts: Callable[[JobSpec], bool]) -> _Change | None:
    def works(value: float) -> bool:
        with suppress(InputError):
            return starts(ladder.change(value).spec)
        return False

    if not (ladder.values and works(ladder.values[-1])):
        return None
    return ladder.change(ladder.values[bisect_left(ladder.values, True, key=works)])


def _shorter(base: _Change) -> _Ladder:
    longest_s = base.spec.time_s

    def change(time_s: int) -> _Change:
        text, tried = phrases.duration(time_s), replace(base.spec, time_s=time_s + _MARGIN_S)
        kept = time_s / longest_s if longest_s else _KEPT_BY_OTHER
        return base.then(tried, f"with --time {text}", kept, time=text)

    times = [each for each in _TIMES_S if not longest_s or each + _MARGIN_S < longest_s]
    return _Ladder(times[::-1], change)


def _smaller(same: _Change) -> Iterator[_Ladder]:
    for role in same.spec.roles[:_MOST]:
        base = same._replace(role=role.name if len(same.spec.roles) > 1 else None)
        gib = (role.mem_bytes or 0) / GIB
        for key, amount in (("gpus", role.gpus), ("cpus", role.cpus or 1), ("mem", gib)):
            yield _Ladder(_below(amount), partial(_resized, base, role, key, amount))
        if role.joins_gang and not same.spec.array:
            tasks = role.fixed_tasks
            yield _Ladder(_below(tasks), partial(_resized, base, role, "tasks", tasks))
        if role.gpus and (role.cpus or role.mem_bytes):
            yield _Ladder(_below(role.gpus), partial(_scaled, base, role))


def _below(amount: float) -> range:
    return range(-int(-amount // 1) - 1, 0, -1)


def _resized(base: _Change, role: RoleSpec, key: str, was: float, value: int) -> _Change:
    fields: dict[str, Any] = {key: value}
    option, words = (
        str(value),
        phrases.count(value, key[:-1] if key == "tasks" else key[:-1].upper()),
    )
    if key == "mem":
        fields, option = {"mem_bytes": value * GIB}, f"{value}G"
        words = f"{phrases.size(value * GIB)} of memory"
    elif key == "tasks" and role.min_tasks:
        fields, option = {"min_tasks": value}, f"{value}-{role.max_tasks}"
        words = f"{value} to {role.max_tasks} tasks"
    where = " for each task" * (key != "tasks" and role.max_tasks > 1)
    where += f" in role {base.role}" if base.role else ""
    spec = _with_role(base.spec, role.name, **fields)
    return base.then(spec, f"with {words}{where}", value / was, **{key: option})


def _scaled(base: _Change, role: RoleSpec, gpus: int) -> _Change:
    """A change to fewer GPUs, with CPUs and memory to match."""
    change = _resized(base, role, "gpus", role.gpus, gpus)
    for key, amount in (("cpus", role.cpus or 0), ("mem", (role.mem_bytes or 0) / GIB)):
        if 1 <= (value := int(amount * gpus / role.gpus)) < amount:
            change = _resized(change, role, key, value, value)
    return change


def _others(same: _Change, trials: _Trials) -> Iterator[_Change]:
    spec, other = same.spec, partial(same.then, kept=_KEPT_BY_OTHER)
    for key in ("same_rack", "one_per_node"):
        if getattr(spec, key):
            flag = f"--{key.replace('_', '-')}"
            yield other(replace(spec, **{key: False}), f"without {flag}", **{key: False})
    if any(role.gpu_models for role in spec.roles):
        roles = tuple(replace(role, gpu_models=()) for role in spec.roles)
        yield other(replace(spec, roles=roles), "with any GPU model", gpu_models=[])
    if spec.gpu_tasks > 1 and trials.cluster.scheduler.has_several_models:
        roles = tuple(replace(role, mix_gpus=True) for role in spec.roles)
        yield other(replace(spec, roles=roles), "with --mix-gpus", mix_gpus=True)
    if any(role.require for role in spec.roles):
        roles = tuple(replace(role, require=Places()) for role in spec.roles)
        yield other(replace(spec, roles=roles), "without 'require'", require=None)
    leaves = [each for each in trials.cluster.scheduler.queues.values() if not each.children]
    for leaf in sorted(leaves, key=lambda each: len(each.asking))[:_MOST_QUEUES]:
        name = leaf.path.removeprefix("root.")
        if sum(each.config.is_called(name) for each in leaves) > 1:
            name = leaf.path
        yield other(replace(spec, queue=leaf.path), f"with --queue {name}", queue=name)


def _with_role(spec: JobSpec, name: str, **fields: Any) -> JobSpec:
    roles = (role.changed(**fields) if role.name == name else role for role in spec.roles)
    return spec.changed(roles=tuple(roles))
