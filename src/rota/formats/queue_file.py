"""The queue file, in rota's YAML or as Hadoop's capacity-scheduler.xml."""

import re
from dataclasses import replace

import yaml

from rota.formats import presets, queue_keys, queue_settings, units
from rota.formats.fields import Field, Key, Keys, flag
from rota.formats.files import check_size
from rota.formats.idle_limits import idle_limits
from rota.formats.option_values import licenses
from rota.formats.yaml_tree import read_yaml
from rota.formats.yarn.translation import translate
from rota.model.config import EQUAL_SHARE, Config, QueueMapping
from rota.model.errors import InputError, choices
from rota.model.resources import NOTHING
from rota.scheduler.explain.nodes_and_queues import shares
from rota.scheduler.state.dominant_share import Measure

_MAPPING: Keys = {
    "user": Key("The user whose jobs it maps, or `'*'` for all."),
    "group": Key("The Unix group or team whose jobs it maps, in place of `user`."),
    "queue": Key(
        "A leaf, or the one named after `%user`, `%primary_group`, `%secondary_group` or `%team`.",
        "required",
    ),
}


def read_config(text: str, source: str) -> tuple[Config, list[str]]:
    """The configuration, and warnings about it. `source` names the file in messages."""
    document, warnings = _document(text, source)
    top = document.section(queue_keys.FILE_KEYS | queue_keys.ROOT_KEYS, queue_keys.ALIASES)
    teams = queue_keys.read_teams(top["teams"])
    root, hosts = queue_keys.read_root(top, teams), presets.Hosts()
    config = Config(
        root=root,
        settings=queue_settings.read_scheduler(top["scheduler"]),
        server=queue_settings.read_server(top["server"]),
        mappings_override=top.get("mappings_override", flag, False),
        maps_default=top.get("maps_default", flag, False),
        teams=teams,
        presets=presets.read_presets(top["presets"], root, teams, hosts),
        nodes=presets.read_nodes(top["nodes"], hosts),
        licenses=licenses(top["licenses"]),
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
    warnings += (f"{source}: {each}" for each in idle_limits(config))
    mappings = tuple(_mapping(item, config, warnings) for item in top["mappings"].items())
    return replace(config, mappings=mappings), warnings


def to_yaml(text: str, source: str) -> str:
    """The file as YAML. XML is read through this document, so the two cannot differ in meaning."""
    document, _ = _document(text, source)
    return yaml.dump(
        document.plain() or {}, Dumper=_TextDumper, sort_keys=False, allow_unicode=True
    )


class _TextDumper(yaml.SafeDumper):
    """A dumper that leaves `40` and `true` unquoted, as every value is read back as text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items()
    }


def is_slurm_conf(text: str) -> bool:
    first = re.search(r"(?m)^[ \t]*([^#\s].*)", text)
    return bool(first and re.match(r"(?i)\w+\s*=|include\s+[^\s:]", first[1]))


def _document(text: str, source: str) -> tuple[Field, list[str]]:
    check_size(len(text), source)
    text = text.removeprefix("\ufeff")
    if is_slurm_conf(text):
        raise InputError(f"{source} is Slurm's; make a queue file of it with `rota config convert`")
    if text.lstrip().startswith("<") and not text.lstrip().startswith("<<"):
        return translate(text, source)
    return read_yaml(text, source), []


def _mapping(field: Field, config: Config, warnings: list[str]) -> QueueMapping:
    keys = field.section(_MAPPING, {"team": "group"})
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
