"""The `scheduler` and the `server` of a queue file."""

import re
from dataclasses import replace
from typing import Any

from rota.formats import queue_keys, units
from rota.formats.fields import (
    SEE_BELOW,
    Field,
    Key,
    Keys,
    flag,
    name,
    or_unlimited,
    parsers_of,
    wait_s,
    whole,
    word,
)
from rota.formats.guarantees_and_limits import read_resources
from rota.model.cluster_events import KINDS
from rota.model.config import ServerSettings, Settings, Webhook
from rota.model.errors import InputError
from rota.model.protocol import HEARTBEAT_S
from rota.scheduler.placement import strategies


def _placement(text: str) -> str:
    strategies.find(text.strip().lower())
    return text.strip().lower()


_count = or_unlimited(whole(1))
_duration = or_unlimited(units.seconds)

_SCHEDULER: Keys = {
    "placement": Key(
        "The strategy for jobs that state no `--placement`.", "`least-waste`", _placement
    ),
    "usage_half_life": Key("How fast `order: usage` forgets past use.", "`7d`", units.seconds),
    "shared_labels": Key(
        "Labels whose idle nodes any job but a master may borrow, even beyond `max`."
    ),
    "overtaking": Key(
        "With `false`, the first job that waits stops all behind it in its queue.", "`true`", flag
    ),
    "trigger": Key(
        "Schedule on every `change`, or on one node at each `heartbeat`, as YARN does.",
        "`change`",
        word("change", "heartbeat"),
    ),
    "shares": Key(
        "Measure shares by the `dominant` resource, or by `memory` alone.",
        "`dominant`",
        word("dominant", "memory"),
    ),
    "round_to": Key("Sizes of tasks are rounded up to multiples of this: `{cpus: 1, mem: 1G}`."),
    "strict_order": Key(
        "A job that its queue has no room for blocks later jobs, and a role later roles.",
        "`false`",
        flag,
    ),
    "max_jobs_by_guarantee": Key(
        "A limit on unfinished jobs, which the leaves share by their guarantees.",
        "`unlimited`",
        or_unlimited(whole(0)),
    ),
    "preemption": Key("Settings of preemption. `preemption: false` turns it off.", SEE_BELOW),
    "reservations": Key("Settings of reservations and backfill.", SEE_BELOW),
    "locality": Key("How long a task holds out for the nodes that it prefers.", SEE_BELOW),
    "masters": Key("Settings for roles with `master: true`.", SEE_BELOW),
    "heartbeats": Key("Limits for `trigger: heartbeat`.", SEE_BELOW),
}
_PARTS_OF_SCHEDULER: dict[str, Keys] = {
    "heartbeats": {
        "max_allocations": Key("How many tasks one heartbeat may start.", "`unlimited`", _count),
        "max_off_rack": Key(
            "How many of those may be outside any rack that they prefer.", "`unlimited`", _count
        ),
    },
    "locality": {
        "host_wait": Key(
            "After so long, a task accepts the racks of its hosts too.", "`3s`", wait_s
        ),
        "rack_wait": Key("After so much longer, it accepts any node.", "`3s`", wait_s),
        "host_offers": Key(
            "On heartbeats, the missed offers in place of `host_wait`; at most one for each node.",
            "`40`",
            whole(0),
        ),
        "rack_offers": Key(
            "On heartbeats, the missed offers in place of `rack_wait`.", "YARN's formula", whole(0)
        ),
        "reset_after_rack": Key(
            "A task in a preferred rack restarts its job's count, as one on a host does.",
            "`true`",
            flag,
        ),
    },
    "reservations": {
        "max_nodes": Key(
            "A job reserves only while those ahead in its queue hold less. `0%` is never.",
            "`10%`",
            units.percent,
        ),
        "head_start": Key(
            "The share of the nodes that wide jobs may reserve before their turn.",
            "`20%`",
            units.percent,
        ),
        "timed": Key(
            "Backfill goes by time limits. With `false`, nothing is backfilled.", "`true`", flag
        ),
        "predicted": Key(
            "Backfill goes by predicted run times too, unless YARN's settings are on.",
            "`true`",
            flag,
        ),
        "firm": Key(
            "As in YARN, a task closes a whole node, and its queue is charged meanwhile.",
            "`false`",
            flag,
        ),
        "keep_looking": Key(
            "A job may trade a firm reservation for another node that has room.", "`true`", flag
        ),
    },
    "preemption": {
        "enabled": Key("Whether any work is preempted.", "`true`", flag),
        "dead_zone": Key(
            "An excess of up to this part of a queue's guarantee starts no preemption.",
            "`10%`",
            units.percent,
        ),
        "interval": Key("The least time between two searches for victims.", "`1s`", units.seconds),
        "weighs_loss": Key(
            "Victims are chosen, and spared for a while, by the work that they would lose.",
            "`true`",
            flag,
        ),
        "targeted": Key(
            "With `false`, as in YARN, rounds stop each queue's excess wherever it runs.",
            "`true`",
            flag,
        ),
        "max_per_round": Key(
            "The most of the cluster that such a round takes. A larger task is safe.",
            "`10%`",
            units.percent,
        ),
        "pace": Key("The part of the excess that such a round takes.", "`20%`", units.percent),
        "warning": Key(
            "How long those rounds must choose a task before it is stopped.", "`15s`", wait_s
        ),
    },
    "masters": {
        "placement": Key(
            "The strategy for masters that state none. Spark's is `round-robin`.",
            "that of other tasks",
            _placement,
        ),
        "max_running": Key(
            "How many masters may run in the cluster, as Spark's `maxDrivers`.",
            "`unlimited`",
            or_unlimited(whole(0)),
        ),
        "first": Key(
            "Waiting masters go before the other tasks of their queue, as in Spark.",
            "`false`",
            flag,
        ),
        "avoid_failed": Key(
            "A master avoids nodes where it failed, while they are under this share of all.",
            "`100%`",
            units.percent,
        ),
    },
}
_SERVER: Keys = {
    "keep_logs": Key(
        "A job's log and environment are removed this long after its end.", "`90d`", _duration
    ),
    "keep_jobs": Key(
        "A job is removed this long after its end, but still counts in `rota usage`.",
        "`730d`",
        _duration,
    ),
    "max_job_log": Key("Past this size, a job's log loses its middle.", "`2G`", units.size_bytes),
    "max_user_jobs": Key(
        "How many unfinished jobs one user may have, in all queues.", "`50000`", _count
    ),
    "max_user_tasks": Key("How many tasks those jobs may have.", "`1000000`", _count),
    "max_user_bytes": Key(
        "The size of their commands and environments. A gang's counts for each task.",
        "`512M`",
        or_unlimited(units.size_bytes),
    ),
    "node_unknown_after": Key(
        "A node that is silent for so long is `unknown`, and gets no new tasks.",
        "`15s`",
        units.seconds,
    ),
    "node_lost_after": Key(
        "A node that is unknown for so long is `lost`, and its tasks run elsewhere.",
        "`5m`",
        units.seconds,
    ),
    "silent_after": Key(
        "The least silence for which a job with GPUs is flagged as hung.", "`15m`", _duration
    ),
    "gpus_idle_after": Key(
        "A job that leaves its GPUs idle for so long causes a `gpus-idle` event.",
        "`30m`",
        _duration,
    ),
    "stop_idle_after": Key(
        "If its GPUs stay idle for so long after that warning, the job is stopped.",
        "`unlimited`",
        _duration,
    ),
    "master_silent_after": Key(
        "A master that makes no call for so long has failed.", "`10m`", units.seconds
    ),
    "grant_unused_after": Key(
        "A master's grant expires if nothing is launched in it for so long.", "`10m`", units.seconds
    ),
    "notify": Key(
        "The Apprise URL for `--notify`, with `{user}` in it, or `{'*': URL, NAME: URL}`."
    ),
    "webhook": Key("Where events are posted as JSON: a URL, or a mapping."),
}
_WEBHOOK: Keys = {
    "url": Key("The address that each event is posted to.", "required"),
    "events": Key("The kinds of event to post.", "`[job-ended, gpus-idle]`"),
    "secret": Key("The key with which each post is signed."),
}


def read_scheduler(field: Field) -> Settings:
    keys = field.section(_SCHEDULER)
    return Settings(
        **keys.for_fields(Settings, parsers_of(_SCHEDULER)),
        round_to=read_resources(keys["round_to"], Settings.round_to),
        shared_labels=frozenset(keys.each("shared_labels", name)),
        **{key: _part_of_scheduler(key, keys[key]) for key in _PARTS_OF_SCHEDULER},
    )


def _part_of_scheduler(key: str, field: Field) -> Any:
    default, keys = getattr(Settings, key), _PARTS_OF_SCHEDULER[key]
    if "enabled" in keys and isinstance(field.value, str):
        return replace(default, enabled=field.parse(flag))
    return replace(default, **field.section(keys).for_fields(default, parsers_of(keys)))


def read_server(field: Field) -> ServerSettings:
    keys = field.section(_SERVER)
    server = ServerSettings(
        **keys.for_fields(ServerSettings, parsers_of(_SERVER)),
        webhook=_webhook(keys["webhook"]) if "webhook" in keys else None,
        notify=queue_keys.by_user(keys["notify"], _notice_url),
    )
    if server.node_unknown_after_s < 2 * HEARTBEAT_S:
        raise keys["node_unknown_after"].error(
            f"nodes speak every {HEARTBEAT_S:g}s; allow twice that"
        )
    if server.stop_idle_after_s and not server.gpus_idle_after_s:
        raise keys["stop_idle_after"].error("it counts from the warning, so set 'gpus_idle_after'")
    return server


def _webhook(field: Field) -> Webhook:
    if isinstance(field.value, str):
        return Webhook(field.parse(_url))
    keys = field.section(_WEBHOOK)
    if "url" not in keys:
        raise field.error("a webhook needs a 'url'")
    events = keys.each("events", word(*KINDS)) or Webhook.events
    return Webhook(keys["url"].parse(_url), events, keys.get("secret", str.strip, None))


def _notice_url(text: str) -> str:
    if not re.fullmatch(r"\w{1,30}://[!-~]{0,2000}", text.strip()):
        raise InputError(
            "give one of Apprise's URLs, like mailtos://mail.lab?to={user}@lab, with no spaces"
        )
    return text.strip()


def _url(text: str) -> str:
    host = r"(\w[\w-]{0,62}(\.\w[\w-]{0,62})*\.?|\[[\da-f:.]+\])"
    pattern = rf"(?ai)https?://{host}(:(?P<port>\d{{1,5}}))?([/?][!-~]{{0,2000}})?"
    if not (found := re.fullmatch(pattern, text.strip())) or int(found["port"] or 0) > 65535:
        raise InputError("give a URL like https://host:8443/path, with no user name or spaces")
    return text.strip()
