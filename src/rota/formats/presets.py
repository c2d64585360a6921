"""The `presets` and the `nodes` of a queue file."""

import re
from dataclasses import replace

from rota.formats import host_lists, units
from rota.formats.fields import (
    Field,
    Key,
    Keys,
    Section,
    flag,
    name,
    or_unlimited,
    parsers_of,
    whole,
)
from rota.formats.guarantees_and_limits import (
    read_job_cap,
    read_resources,
    read_user_cap,
    with_exceptions,
)
from rota.formats.option_values import rack
from rota.formats.queue_keys import Teams, by_user, priority, read_defaults, who
from rota.model import features, phrases
from rota.model.config import NO_JOB_CAP, Acl, PresetConfig, QueueConfig
from rota.model.errors import InputError, choices
from rota.model.features import MAX_FEATURES
from rota.model.node_entries import NodeEntry
from rota.model.resources import UNLIMITED
from rota.model.text import to_portable
from rota.model.values import MAX_GPUS, check_variable_names, title

# Of all the lists in one file together, since a few characters can stand for very many.
_MOST_HOSTS = 2_000_000
_PRESET: Keys = {
    "default": Key("A job that names no preset has this one.", "`false`", flag),
    "qos": Key(
        "It goes beside the default preset, and not in its place, as a QOS does.", "`false`", flag
    ),
    "nodes": Key("The only nodes that its jobs may use, like `gpu[01-04],big1`.", "all"),
    "submit": Key("Who may use it, as `[NAME, '@GROUP']`.", "`'*'`"),
    "queues": Key("The queues whose jobs may use it. A parent stands for all below it.", "all"),
    "not_queues": Key("The queues whose jobs may not use it."),
    "not_with": Key("The presets that a job may not have together with it."),
    "stopped": Key("New jobs are refused.", "`false`", flag),
    "spare": Key(
        "Its jobs run only on what nobody else wants, and are preempted.", "`false`", flag
    ),
    "whole_node": Key("Each task gets all of a node.", "`false`", flag),
    "queue": Key("The queue of jobs that name none.", parser=title),
    "defaults": Key("Values for jobs that state none. They come before the queue's."),
    "label": Key("Short for `defaults.label`."),
    "gpu_models": Key("Short for `defaults.gpu_models`."),
    "priority": Key("Short for `defaults.priority`."),
    "env": Key("Variables for its tasks. They replace the submitter's, but not those of `--env`."),
    "max": Key("The most that its jobs may hold together, such as `{gpus: 16}`."),
    "max_per_user": Key(
        "The most that one user's jobs may hold. It takes exceptions, but no models."
    ),
    "max_per_job": Key("The most that one job may hold at a time."),
    "max_task": Key("The largest task."),
    "max_time": Key("The longest time limit.", "`unlimited`", or_unlimited(units.seconds)),
    "max_priority": Key("The highest `--priority`.", "`unlimited`", or_unlimited(priority)),
    "max_running_jobs": Key(
        "How many of its jobs may run at once.", "`unlimited`", or_unlimited(whole(0))
    ),
    "max_running_jobs_per_user": Key("The same for each user: a number, or `{'*': 2, NAME: 5}`."),
    "max_jobs_per_user": Key("How many unfinished jobs one user may have. More are refused."),
}
_AS_DEFAULTS = ("label", "gpu_models", "priority")
_NODE: Keys = {
    "features": Key("Features for `--constraint`, beside those of its agent, up to 1,000."),
    "rack": Key("Its rack, unless its agent has `--rack`."),
    "gpu_name": Key("Your own name for its GPUs' model, or names by index: `{gtx: '0,2-3'}`."),
}


class Hosts:
    """Reads the lists of hosts in one file."""

    def __init__(self) -> None:
        self._left = _MOST_HOSTS

    def read(self, text: str) -> list[str]:
        self._left -= len(found := host_lists.hosts(text))
        if self._left < 0:
            raise InputError(f"the file's lists of nodes come to over {_MOST_HOSTS:,} names")
        return [*map(name, found)]

    def in_list(self, field: Field) -> frozenset[str]:
        return frozenset(host for each in field.items() for host in each.parse(self.read))


def read_presets(
    field: Field, root: QueueConfig, teams: Teams, hosts: Hosts
) -> dict[str, PresetConfig]:
    entries = {Field(key, each.where).parse(title): each for key, each in field.entries().items()}
    presets: dict[str, PresetConfig] = {}
    for called, each in entries.items():
        keys = each.section(_PRESET, {"exclusive": "whole_node", "hosts": "nodes"})
        preset = _preset(called, keys, teams, hosts)
        for other in (n for n in preset.not_with if n not in entries):
            raise keys["not_with"].error(f"there is no preset {other!r}; {choices(other, entries)}")
        if preset.default and any(p.default and p.qos == preset.qos for p in presets.values()):
            raise keys["default"].error("another preset of its kind is the default; keep one")
        _check(preset, keys, root)
        presets[called] = preset
    known = [each.name for each in presets.values() if each.qos]
    for queue in root.walk():
        if (qos := queue.defaults.qos) and qos not in known:
            raise field.error(
                f"{queue.path} has {qos!r} as its QOS; add that preset, with `qos: true`"
            )
    return presets


def _preset(called: str, keys: Section, teams: Teams, hosts: Hosts) -> PresetConfig:
    short = Field({key: keys[key] for key in _AS_DEFAULTS if key in keys}, keys.where)
    env = {key: each.parse(to_portable) for key, each in keys["env"].entries().items()}
    with keys["env"].blamed():
        check_variable_names(env := {to_portable(key): value for key, value in env.items()})
    return PresetConfig(
        called,
        **keys.for_fields(PresetConfig, parsers_of(_PRESET)),
        defaults=read_defaults(short) | read_defaults(keys["defaults"]),
        env=env,
        nodes=hosts.in_list(keys["nodes"]) if "nodes" in keys else None,
        submit=Acl(frozenset(keys.each("submit", who)))
        if "submit" in keys
        else PresetConfig.submit,
        queues=keys.each("queues", title) if "queues" in keys else None,
        not_queues=keys.each("not_queues", title),
        not_with=keys.each("not_with", title),
        max=read_resources(keys["max"], UNLIMITED),
        max_task=read_resources(keys["max_task"], UNLIMITED),
        max_per_job=read_job_cap(keys["max_per_job"], NO_JOB_CAP),
        max_per_user=with_exceptions(keys["max_per_user"], read_user_cap, teams),
        max_running_jobs_per_user=by_user(keys["max_running_jobs_per_user"], whole(0)),
        max_jobs_per_user=by_user(keys["max_jobs_per_user"], whole(0)),
    )


def _check(preset: PresetConfig, keys: Section, root: QueueConfig) -> None:
    if preset.default and preset.queue:
        raise keys["queue"].error("the default preset names no queue; use `mappings` for that")
    if "qos" in preset.defaults:
        raise keys["defaults"].error("only a queue has a default QOS")
    if preset.max_time_s and (preset.defaults.get("time_s") or 0) > preset.max_time_s:
        longest = phrases.duration(preset.max_time_s)
        raise keys["defaults"].error(f"the default time is above its maximum, {longest}")
    if any(each and each.milligpus_by_model for each in preset.max_per_user.values()):
        raise keys["max_per_user"].error("only a queue can cap GPUs by model; give one number")
    for key, names in (("queues", preset.queues or ()), ("not_queues", preset.not_queues)):
        for unknown in (n for n in names if not any(q.is_called(n) for q in root.walk())):
            hint = choices(unknown, [each.name for each in root.walk()])
            raise keys[key].error(f"there is no queue {unknown!r}; {hint}")


def read_nodes(field: Field, hosts: Hosts) -> dict[str, NodeEntry]:
    """The entries by node. Where several name one node, its features add up."""
    found: dict[str, NodeEntry] = {}
    for written, each in field.entries().items():
        keys = each.section(_NODE, {"feature": "features", "gpu_type": "gpu_name"})
        own = [one for some in keys.each("features", features.listed) for one in some]
        in_rack, gpu_names = keys.get("rack", rack, None), _gpu_names(keys["gpu_name"])
        merged: dict[int, tuple[NodeEntry, NodeEntry]] = {}
        for host in Field(written, each.where).parse(hosts.read):
            if id(before := found.get(host, _NO_ENTRY)) not in merged:
                if len(both := tuple(dict.fromkeys([*before.features, *own]))) > MAX_FEATURES:
                    raise each.error(f"a node has at most {MAX_FEATURES:,} features")
                names = gpu_names or before.gpu_names
                after = replace(before, features=both, rack=in_rack or before.rack, gpu_names=names)
                merged[id(before)] = before, after
            found[host] = merged[id(before)][1]
    return found


_NO_ENTRY = NodeEntry()


def _gpu_names(field: Field) -> dict[str, frozenset[int] | None]:
    """One name for all of a node's GPUs, or for each name the indices of its GPUs."""

    def indices(text: str) -> frozenset[int]:
        if not re.fullmatch(r"[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*", text.strip()):
            raise InputError("give the indices of the GPUs, like 0,2-4")
        return frozenset(
            each for each in map(int, host_lists.hosts(f"[{text.strip()}]")) if each < MAX_GPUS
        )

    if isinstance(field.value, str):
        return {field.parse(name): None}
    return {
        Field(key, each.where).parse(name): frozenset[int]().union(
            *(i.parse(indices) for i in each.items())
        )
        for key, each in field.entries().items()
    }
