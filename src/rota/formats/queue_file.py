"""The queue file, in rota's YAML or as Hadoop's capacity-scheduler.xml."""

import re
from dataclasses import replace

import yaml

from rota.formats import queue_tree, units, yarn
from rota.formats.fields import Field, Section, flag, name, or_unlimited, wait_s, whole, word
from rota.formats.files import check_size
from rota.formats.quotas import read_resources
from rota.formats.yaml_tree import read_yaml
from rota.model.cluster_events import KINDS
from rota.model.config import (
    EQUAL_SHARE,
    Config,
    Heartbeats,
    LocalityWaits,
    Masters,
    Preemption,
    QueueMapping,
    Reservations,
    ServerSettings,
    Settings,
    Webhook,
)
from rota.model.errors import InputError, choices
from rota.model.protocol import HEARTBEAT_S
from rota.model.resources import NOTHING
from rota.scheduler.explain.nodes_and_queues import shares
from rota.scheduler.placement import strategies
from rota.scheduler.state.dominant_share import Measure


def read_config(text: str, source: str) -> tuple[Config, list[str]]:
    """The configuration, and warnings about it. `source` names the file in messages."""
    document, warnings = _document(text, source)
    top = document.section([*queue_tree.ROOT_KEYS, *queue_tree.FILE_KEYS], queue_tree.ALIASES)
    teams = queue_tree.read_teams(top["teams"])
    config = Config(
        root=queue_tree.read_root(top, teams),
        settings=_settings(top["scheduler"]),
        server=_server(top["server"]),
        mappings_override=top.get("mappings_override", flag, False),
        maps_default=top.get("maps_default", flag, False),
        teams=teams,
        presets=queue_tree.read_presets(top["presets"]),
        source=text,
    )
    if document.value is None:
        warnings.append(f"{source}: it states nothing, so there is one queue and no limit")
    nominal = shares(config.root, Measure(config.settings, NOTHING), "")
    warnings += [
        f"{source}: the other guarantees leave nothing for {queue.path}, so it only borrows"
        for queue in config.root.walk()
        if queue.capacity.guarantee is EQUAL_SHARE and nominal[queue.path].guaranteed_percent == 0
    ]
    mappings = tuple(_mapping(item, config, warnings) for item in top["mappings"].items())
    return replace(config, mappings=mappings), warnings


def to_yaml(text: str, source: str) -> str:
    """XML is read by turning it into this same document, so the two cannot differ in meaning."""
    document, _ = _document(text, source)
    return yaml.dump(
        document.plain() or {}, Dumper=_TextDumper, sort_keys=False, allow_unicode=True
    )


class _TextDumper(yaml.SafeDumper):
    """Leaves `40` and `true` unquoted: every value is read back as text anyway."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items()
    }


def _document(text: str, source: str) -> tuple[Field, list[str]]:
    check_size(len(text), source)
    text = text.removeprefix("\ufeff")
    if text.lstrip().startswith("<") and not text.lstrip().startswith("<<"):
        return yarn.translate(text, source)
    return read_yaml(text, source), []


def _mapping(field: Field, config: Config, warnings: list[str]) -> QueueMapping:
    keys = field.section(["user", "group", "queue"], {"team": "group"})
    if ("user" in keys) == ("group" in keys) or "queue" not in keys:
        raise field.error("write a mapping like {user: NAME, queue: Q} or {group: NAME, queue: Q}")
    who = keys.get("user", str.strip, None) or f"@{keys['group'].text().strip()}"
    queue = keys["queue"].text().strip()
    leaves = [each for each in config.root.walk() if not each.children]
    if "%" not in queue and not any(leaf.is_called(queue) for leaf in leaves):
        hint = choices(queue, [leaf.name for leaf in leaves])
        warnings.append(
            f"{field.where}: {units.shown(queue)} is no leaf queue, so jobs mapped to it will be "
            f"refused; {hint}"
        )
    return QueueMapping(who, queue)


def _placement(text: str) -> str:
    strategies.find(text.strip().lower())
    return text.strip().lower()


def _settings(field: Field) -> Settings:
    default = Settings()
    keys = field.section(
        [
            *(
                "trigger",
                "shares",
                "placement",
                "strict_order",
                "overtaking",
                "round_to",
                "shared_labels",
            ),
            *("max_jobs_by_guarantee", "usage_half_life"),
            *("heartbeats", "locality", "reservations", "preemption", "masters"),
        ]
    )
    return Settings(
        trigger=keys.get("trigger", word("change", "heartbeat"), default.trigger),
        shares=keys.get("shares", word("dominant", "memory"), default.shares),
        placement=keys.get("placement", _placement, default.placement),
        strict_order=keys.get("strict_order", flag, default.strict_order),
        overtaking=keys.get("overtaking", flag, default.overtaking),
        round_to=read_resources(keys["round_to"], default.round_to),
        shared_labels=frozenset(keys.each("shared_labels", name)),
        max_jobs_by_guarantee=keys.get("max_jobs_by_guarantee", or_unlimited(whole(0)), None),
        usage_half_life_s=keys.get("usage_half_life", units.seconds, default.usage_half_life_s),
        heartbeats=_heartbeats(keys),
        locality=_locality(keys),
        reservations=_reservations(keys),
        preemption=_preemption(keys),
        masters=_masters(keys),
    )


def _server(field: Field) -> ServerSettings:
    default, kept = ServerSettings(), or_unlimited(units.seconds)
    keys = field.section(
        [
            *("node_unknown_after", "node_lost_after", "master_silent_after", "grant_unused_after"),
            *("max_job_log", "keep_logs", "keep_jobs", "gpus_idle_after", "webhook"),
            *("stop_idle_after", "notify"),
            *("max_user_jobs", "max_user_tasks", "max_user_bytes"),
        ]
    )
    unknown_after_s = keys.get("node_unknown_after", units.seconds, default.node_unknown_after_s)
    if unknown_after_s < 2 * HEARTBEAT_S:
        raise keys["node_unknown_after"].error(
            f"nodes speak every {HEARTBEAT_S:g}s; allow twice that"
        )
    if keys.get("stop_idle_after", kept, None) and not keys.get("gpus_idle_after", kept, True):
        raise keys["stop_idle_after"].error("it counts from the warning, so set 'gpus_idle_after'")
    return ServerSettings(
        node_unknown_after_s=unknown_after_s,
        node_lost_after_s=keys.get("node_lost_after", units.seconds, default.node_lost_after_s),
        master_silent_after_s=keys.get(
            "master_silent_after", units.seconds, default.master_silent_after_s
        ),
        grant_unused_after_s=keys.get(
            "grant_unused_after", units.seconds, default.grant_unused_after_s
        ),
        max_job_log_bytes=keys.get("max_job_log", units.size_bytes, default.max_job_log_bytes),
        keep_logs_s=keys.get("keep_logs", kept, default.keep_logs_s),
        keep_jobs_s=keys.get("keep_jobs", kept, default.keep_jobs_s),
        gpus_idle_after_s=keys.get("gpus_idle_after", kept, default.gpus_idle_after_s),
        webhook=_webhook(keys["webhook"]) if "webhook" in keys else None,
        stop_idle_after_s=keys.get("stop_idle_after", kept, None),
        notify=queue_tree.by_user(keys["notify"], _notice_url),
        max_user_jobs=keys.get("max_user_jobs", or_unlimited(whole(1)), default.max_user_jobs),
        max_user_tasks=keys.get("max_user_tasks", or_unlimited(whole(1)), default.max_user_tasks),
        max_user_bytes=keys.get(
            "max_user_bytes", or_unlimited(units.size_bytes), default.max_user_bytes
        ),
    )


def _webhook(field: Field) -> Webhook:
    if isinstance(field.value, str):
        return Webhook(field.parse(_url))
    keys = field.section(["url", "events", "secret"])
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


def _heartbeats(settings: Section) -> Heartbeats:
    keys = settings["heartbeats"].section(["max_allocations", "max_off_rack"])
    cap = or_unlimited(whole(1))
    return Heartbeats(keys.get("max_allocations", cap, None), keys.get("max_off_rack", cap, None))


def _locality(settings: Section) -> LocalityWaits:
    default = LocalityWaits()
    keys = settings["locality"].section(
        ["host_wait", "rack_wait", "host_offers", "rack_offers", "reset_after_rack"]
    )
    return LocalityWaits(
        host_wait_s=keys.get("host_wait", wait_s, default.host_wait_s),
        rack_wait_s=keys.get("rack_wait", wait_s, default.rack_wait_s),
        host_offers=keys.get("host_offers", whole(0), default.host_offers),
        rack_offers=keys.get("rack_offers", whole(0), default.rack_offers),
        reset_after_rack=keys.get("reset_after_rack", flag, default.reset_after_rack),
    )


def _reservations(settings: Section) -> Reservations:
    default = Reservations()
    keys = settings["reservations"].section(
        ["max_nodes", "firm", "keep_looking", "timed", "predicted", "head_start"]
    )
    return Reservations(
        max_nodes_share=keys.get("max_nodes", units.percent, default.max_nodes_share),
        firm=keys.get("firm", flag, default.firm),
        keep_looking=keys.get("keep_looking", flag, default.keep_looking),
        head_start_share=keys.get("head_start", units.percent, default.head_start_share),
        timed=keys.get("timed", flag, default.timed),
        predicted=keys.get("predicted", flag, default.predicted),
    )


def _preemption(settings: Section) -> Preemption:
    default, field = Preemption(), settings["preemption"]
    if isinstance(field.value, str):
        return Preemption(enabled=field.parse(flag))
    keys = field.section(
        ["enabled", "dead_zone", "interval", "targeted", "max_per_round", "pace", "warning"]
    )
    return Preemption(
        enabled=keys.get("enabled", flag, default.enabled),
        dead_zone=keys.get("dead_zone", units.percent, default.dead_zone),
        interval_s=keys.get("interval", units.seconds, default.interval_s),
        targeted=keys.get("targeted", flag, default.targeted),
        max_per_round=keys.get("max_per_round", units.percent, default.max_per_round),
        pace=keys.get("pace", units.percent, default.pace),
        warning_s=keys.get("warning", wait_s, default.warning_s),
    )


def _masters(settings: Section) -> Masters:
    default = Masters()
    keys = settings["masters"].section(["placement", "max_running", "first", "avoid_failed"])
    return Masters(
        placement=keys.get("placement", _placement, default.placement),
        max_running=keys.get("max_running", or_unlimited(whole(0)), default.max_running),
        first=keys.get("first", flag, default.first),
        avoid_failed_share=keys.get("avoid_failed", units.percent, default.avoid_failed_share),
    )
