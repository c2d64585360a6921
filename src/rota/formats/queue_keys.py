"""The queues of a queue file. The top of the file is the root, and children inherit from above."""

import re
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import Any, TypeVar

from rota.formats import units
from rota.formats.fields import (
    SEE_BELOW,
    Field,
    Key,
    Keys,
    Section,
    flag,
    name,
    or_unlimited,
    parsers_of,
    wait_s,
    whole,
    word,
)
from rota.formats.guarantees_and_limits import (
    read_budget,
    read_job_cap,
    read_quota,
    read_resources,
    read_user_cap,
    with_exceptions,
)
from rota.formats.option_values import cpus, patience_s
from rota.model import phrases
from rota.model.config import (
    EVERYONE,
    NO_GUARANTEE,
    Acl,
    Capacity,
    Order,
    QueueConfig,
    Settings,
    TaskDefaults,
    UserShares,
)
from rota.model.errors import InputError
from rota.model.resources import NOTHING, Resources, to_milli
from rota.model.values import MAX_GPU_MODELS, MAX_PRIORITY, title
from rota.scheduler.explain.nodes_and_queues import shares
from rota.scheduler.state.dominant_share import Measure

T = TypeVar("T")
Teams = dict[str, frozenset[str]]

MAX_QUEUES = 10_000
# Shares such as three of 33.35% are accepted, as in YARN.
TOLERANCE = Fraction(5, 10_000)

_LEAST_SLICE_S = 60


def _time_slice_s(text: str) -> float:
    if (seconds := wait_s(text)) < _LEAST_SLICE_S:
        raise InputError("jobs would do little but restart; give 1m or more, or `unlimited`")
    return seconds


priority = whole(-MAX_PRIORITY, MAX_PRIORITY)
# A queue takes these from its parent, unless it states them.
_INHERITED: Keys = {
    "submit": Key("Who may submit, as `[NAME, '@GROUP']`.", "`'*'`"),
    "admins": Key("Who may manage its jobs, and submit, beside the admins of the queues above."),
    "stopped": Key("New jobs are refused.", "`false`", flag),
    "labels": Key("The labels of nodes that its jobs may use.", "`'*'`"),
    "order": Key(
        "Who is served first: " + ", ".join(f"`{each}`" for each in Order) + ".",
        "`priority`",
        word(*Order),
    ),
    "defaults": Key("Values for jobs that state none."),
    "max_task": Key("The largest task, such as `{cpus: 32, mem: 256G}`."),
    "max_per_job": Key("The most that a job, or each task of an array, may hold at a time."),
    "max_time": Key(
        "The longest time limit. A job with no other limit gets this one.",
        "`unlimited`",
        or_unlimited(units.seconds),
    ),
    "max_grace": Key("A longer `--grace` is lowered to this.", "`10m`", wait_s),
    "max_priority": Key(
        "A higher `--priority` is lowered to this.", "`unlimited`", or_unlimited(priority)
    ),
    "max_jobs": Key(
        "How many unfinished jobs a leaf may have. More are refused.",
        "`unlimited`",
        or_unlimited(whole(0)),
    ),
    "max_masters": Key(
        "The part of a leaf that masters may hold. One is always allowed.",
        "`50%`",
        or_unlimited(units.percent),
    ),
    "user_limit": Key("YARN's rule, which divides a leaf among the users who have work waiting."),
    "preemptible": Key("Other queues may take back what it borrows.", "`true`", flag),
    "preempt_by_priority": Key(
        "A job may preempt jobs of a lower `--priority` in its own leaf.", "`false`", flag
    ),
    "min_run": Key(
        "Tasks and reservations that are newer than this are not preempted.", "`1m`", wait_s
    ),
    "preempt_within": Key(
        "The longest that one of its jobs waits in order to spare its victims.", "`15m`", wait_s
    ),
    "time_slice": Key(
        "How long a job with `--checkpoint` runs before others get a turn; `1m` or more.",
        "`unlimited`",
        or_unlimited(_time_slice_s),
    ),
}
# These count everything in and below the queue that states them.
_TOTALS: Keys = {
    "max_per_user": Key("The most that one user may hold or reserve in and below it: `{gpus: 8}`."),
    "max_running_jobs": Key("How many jobs may run at once in and below it.", "`unlimited`"),
    "max_running_jobs_per_user": Key("The same for each user: a number, or `{'*': 2, NAME: 5}`."),
    "budget": Key("The GPU hours that may be used in and below it in each period."),
    "budget_per_user": Key("The same for each user. It takes exceptions, as `max_per_user` does."),
}
_SHARE: Keys = {
    "guarantee": Key(
        "Its part of its parent's guarantee: `25%`, a weight like `3w`, or `{gpus: 16}`.", "`1w`"
    ),
    "max": Key(
        "The most that it may hold: `50%` of its parent's maximum, or `{gpus: 32}`.", "its parent's"
    ),
    "priority": Key(
        "Among siblings that are all below their guarantees, or all not, higher goes first.", "`0`"
    ),
    "on_label": Key("Its share of the nodes that have a label, by label."),
}
_ON_LABEL: Keys = {
    "guarantee": Key("The queue's guarantee on the nodes of this label.", "`0%`"),
    "max": Key("The queue's maximum on those nodes.", "its usual `max`"),
}
_DEFAULTS: Keys = {
    "cpus": Key("CPUs for each task.", "1", cpus),
    "cpus_per_gpu": Key(
        "CPUs for each of a task's GPUs, in place of `cpus`, up to `max_task`.", parser=cpus
    ),
    "mem": Key("The memory limit of each task.", "`unlimited`", or_unlimited(units.size_bytes)),
    "mem_per_gpu": Key(
        "Memory for each of a task's GPUs, in place of `mem`.", parser=units.size_bytes
    ),
    "mem_per_cpu": Key(
        "Memory for each of a task's CPUs, in place of `mem`.", parser=units.size_bytes
    ),
    "total_cpus": Key(
        "The most CPUs of a role that has `total_cpus: all`.", "`unlimited`", or_unlimited(cpus)
    ),
    "gpu_models": Key("The models for a job that names neither a model nor `gpu_mem`.", "any"),
    "time": Key("The time limit.", "`unlimited`", or_unlimited(units.seconds)),
    "stall": Key("A job that makes no progress for so long is stopped.", "`never`", patience_s),
    "priority": Key("The job's priority.", "`0`", priority),
    "label": Key(
        "The label of the nodes to run on.",
        parser=lambda text: name(text) if text.strip() else None,
    ),
    "qos": Key("A preset with `qos: true`. Only a queue can state this.", parser=title),
}
_USER_LIMIT: Keys = {
    "min_share": Key(
        "With `25%`, two users may hold half each, and four or more a quarter each.", "`100%`"
    ),
    "factor": Key(
        "No user gets more once they hold this many times the leaf's guarantee.", "`unlimited`"
    ),
    "weights": Key("Multiples of those limits for some users: `{NAME: 2}`.", "1 each"),
}
ROOT_KEYS: Keys = {
    "queues": Key("The queues below it, by name. A file has at most 10,000."),
    **_TOTALS,
    **_INHERITED,
}
FILE_KEYS: Keys = {
    "teams": Key("Lists of users, by name. `@NAME` then stands wherever a Unix group can."),
    "mappings": Key("Where a job goes if it names no queue. The first that matches is used."),
    "mappings_override": Key("The mappings also apply to jobs that name a queue.", "`false`"),
    "maps_default": Key(
        "The mappings also apply to jobs that name `default`, as in YARN.", "`false`"
    ),
    "presets": Key("Defaults, nodes and limits that a job takes with `--preset`, by name."),
    "nodes": Key("What is known of nodes, by name or by a list like `gpu[1-4]`."),
    "licenses": Key("How many of each license the cluster has: `{matlab: 10}`."),
    "scheduler": Key(
        "Settings of the scheduler. Most serve to behave like YARN or Spark.", SEE_BELOW
    ),
    "server": Key("Settings of the server.", SEE_BELOW),
}
_KEYS = _SHARE | ROOT_KEYS
ALIASES = {"capacity": "guarantee", "weight": "guarantee", "maximum": "max", "children": "queues"}


def read_root(top: Section, teams: Teams) -> QueueConfig:
    places: dict[str, Field] = {}
    root = _queue("root", top, QueueConfig(""), places, teams)
    if not root.children:
        root = replace(
            root, children=(_queue("root.default", Section({}, top.where), root, places, teams),)
        )
    for label in {"", *(label for queue in root.walk() for label in queue.label_capacities)}:
        _check_shares(root, label, places)
    return root


def _queue(
    path: str, keys: Section, parent: QueueConfig, places: dict[str, Field], teams: Teams
) -> QueueConfig:
    places[path] = Field(None, keys["queues"].where if path == "root" else keys.where)
    if len(places) > MAX_QUEUES:
        raise places[path].error(f"a file has at most {MAX_QUEUES:,} queues")
    labels = frozenset(keys.each("labels", _label)) if "labels" in keys else parent.labels
    capacity = _capacity(keys, Capacity())
    queue = replace(
        parent,
        **keys.for_fields(parent, parsers_of(_INHERITED)),
        path=path,
        capacity=capacity,
        label_capacities={
            Field(label, field.where).parse(name): _capacity(
                field.section(_ON_LABEL, ALIASES),
                Capacity(NO_GUARANTEE, capacity.maximum),
            )
            for label, field in keys["on_label"].entries().items()
        },
        priority=keys.get("priority", priority, 0),
        max_per_user=with_exceptions(keys["max_per_user"], read_user_cap, teams),
        budget=read_budget(keys["budget"]) if "budget" in keys else None,
        budget_per_user=with_exceptions(keys["budget_per_user"], read_budget, teams),
        max_running_jobs=keys.get("max_running_jobs", or_unlimited(whole(0)), None),
        max_running_jobs_per_user=by_user(keys["max_running_jobs_per_user"], whole(0)),
        labels=labels,
        submit=Acl(frozenset(keys.each("submit", who))) if "submit" in keys else parent.submit,
        admins=Acl(parent.admins.entries.union(keys.each("admins", who))),
        user_shares=_user_shares(keys["user_limit"], parent.user_shares),
        defaults=replace(parent.defaults, **read_defaults(keys["defaults"])),
        max_task=read_resources(keys["max_task"], parent.max_task),
        max_per_job=read_job_cap(keys["max_per_job"], parent.max_per_job),
    )
    queue = _reconcile(queue, parent, keys)
    children = []
    for child, field in keys["queues"].entries().items():
        child_path = f"{path}.{Field(child, field.where).parse(queue_name)}"
        if child_path in places:
            raise field.error("this queue is named twice; keep one")
        children.append(
            _queue(child_path, field.section(_KEYS, ALIASES, FILE_KEYS), queue, places, teams)
        )
    return replace(queue, children=tuple(children))


def _reconcile(queue: QueueConfig, parent: QueueConfig, keys: Section) -> QueueConfig:
    """The queue without inherited defaults that break its rules. A stated one is an error."""
    if parent.stopped and not queue.stopped:
        raise keys["stopped"].error(f"{queue.path} cannot run while {parent.path} is stopped")
    defaults, stated = queue.defaults, keys["defaults"]
    if defaults.label and not queue.may_use(defaults.label):
        if defaults.label != parent.defaults.label:
            raise stated.error(f"{queue.path} may not use its default label; add it to 'labels'")
        defaults = replace(defaults, label=None)
    if defaults.time_s and queue.max_time_s and defaults.time_s > queue.max_time_s:
        if defaults.time_s != parent.defaults.time_s:
            longest = phrases.duration(queue.max_time_s)
            raise stated.error(f"the default time of {queue.path} is above its maximum, {longest}")
        defaults = replace(defaults, time_s=None)
    size = Resources(to_milli(defaults.cpus or 0), defaults.mem_bytes or 0)
    if "queues" not in keys and (excess := size.beyond(queue.max_task)):
        most = phrases.resources(queue.max_task, excess)
        raise stated.error(f"the default task of {queue.path} is above its 'max_task' of {most}")
    return replace(queue, defaults=defaults)


def queue_name(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,64}", text.strip()):
        raise InputError(
            f"{units.shown(text)} cannot name a queue; use up to 64 letters, digits, _ and -"
        )
    return text.strip()


def _label(text: str) -> str:
    return EVERYONE if text.strip() == EVERYONE else name(text)


def read_teams(field: Field) -> Teams:
    def member(text: str) -> str:
        if (user := who(text)) == EVERYONE or user.startswith("@"):
            raise InputError("a team is a list of users; a group can be named wherever a team can")
        return user

    return {
        Field(team, members.where).parse(name): frozenset(
            each.parse(member) for each in members.items()
        )
        for team, members in field.entries().items()
    }


def who(text: str) -> str:
    if not re.fullmatch(r"[^\s,]{1,256}", text.strip()):
        raise InputError(
            f"{units.shown(text)} is not one name; write a list, like [user, '@group']"
        )
    return text.strip()


def _capacity(keys: Section, default: Capacity) -> Capacity:
    return Capacity(
        read_quota(keys["guarantee"], weights=True) if "guarantee" in keys else default.guarantee,
        read_quota(keys["max"], weights=False) if "max" in keys else default.maximum,
    )


def by_user(field: Field, parser: Callable[[str], T]) -> dict[str, T]:
    """One value for everyone, or a mapping of users to values, in which `*` is everyone else."""
    entries = {EVERYONE: field} if isinstance(field.value, str) else field.entries()
    return {user.strip(): each.parse(parser) for user, each in entries.items()}


def _user_shares(field: Field, parent: UserShares) -> UserShares:
    def factor(text: str) -> Fraction:
        return units.number(text, 0, 10**6)

    keys = field.section(_USER_LIMIT)
    min_share = keys.get("min_share", units.percent, parent.min_share)
    weights = {user.strip(): each.parse(factor) for user, each in keys["weights"].entries().items()}
    for user, weight in weights.items():
        if weight * min_share > 1:
            raise keys["weights"].error(
                f"the weight of {units.shown(user)} times the minimum share "
                f"({float(min_share):.0%}) is above the whole queue; lower one of them"
            )
    return UserShares(
        min_share,
        keys.get("factor", or_unlimited(factor), parent.factor),
        {**parent.weights, **weights},
    )


def read_defaults(field: Field) -> dict[str, Any]:
    """The fields of `TaskDefaults` that are stated, or that those take the place of."""
    keys = field.section(_DEFAULTS, {"memory": "mem"})
    stated = keys.for_fields(TaskDefaults, parsers_of(_DEFAULTS))
    if "gpu_models" in keys:
        stated["gpu_models"] = keys.each("gpu_models", title)
        if len(stated["gpu_models"]) > MAX_GPU_MODELS:
            raise keys["gpu_models"].error(f"name at most {MAX_GPU_MODELS} models")
    return {"mem_per_cpu_bytes": None} | stated if "mem" in keys else stated


def _check_shares(root: QueueConfig, label: str, places: dict[str, Field]) -> None:
    """Checks the shares, as far as that can be done without the cluster's size."""
    on = f" on label {label}" if label else ""
    known = shares(root, Measure(Settings(), NOTHING), label)
    for queue in root.walk():
        for resource in range(3):
            if problem := _overpromise(queue, label, resource):
                raise places[queue.path].error(f"{problem}{on}")
        promised, most = known[queue.path].guaranteed_percent, known[queue.path].max_percent
        if promised is not None and most is not None and promised > most:
            raise places[queue.path].error(
                f"{queue.path} is guaranteed {promised:g}% of the cluster{on}, which is above its "
                f"maximum of {most:g}%; give it a smaller guarantee or a larger maximum"
            )


def _overpromise(queue: QueueConfig, label: str, resource: int) -> str | None:
    capacity = queue.capacity_in(label)
    own, most = capacity.guarantee.amounts[resource], capacity.maximum.amounts[resource]
    amounts = [child.capacity_in(label).guarantee.amounts[resource] for child in queue.children]

    def total(kind: str) -> Fraction:
        return sum((each.value for each in amounts if each and each.kind == kind), Fraction())

    if total("percent") > 1 + TOLERANCE:
        percent = float(total("percent") * 100)
        return f"the guarantees below {queue.path} add up to {percent:g}%, above 100%"
    if own and own.kind == "absolute":
        if total("absolute") > own.value:
            return f"the guarantees below {queue.path} add up to more than its own"
        if most and most.kind == "absolute" and own.value > most.value:
            return f"the guarantee of {queue.path} is above its maximum"
    return None
