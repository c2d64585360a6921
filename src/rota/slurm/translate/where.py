"""Where a job of Slurm's goes: its queue, its presets, and the nodes that it may use."""

import re
from collections.abc import Sequence
from typing import Any

from rota.model import cluster_views, features, phrases
from rota.model.errors import InputError
from rota.model.node import meets
from rota.model.role_spec import Places
from rota.model.values import NAME_PATTERN, title
from rota.slurm.parse import values
from rota.slurm.parse.command_line import Given, say_warning
from rota.slurm.partitions import DEFAULT, Site, account_of, features_of, gpus_of, unknown
from rota.slurm.translate.layout import Wish, lay_out


class Where:
    """`of_the_job` and `of_the_role` are fields of the job's spec. `priority` is the default."""

    def __init__(self, site: Site, given: Given, wish: Wish) -> None:
        names = _Names(site, given)
        models = [wish.model] if wish.model else names.last("gpu_models")
        nodes = _allowed(site, names.found, wish)
        labels = {each.label for each in nodes} if wish.hosts else set()
        label = names.last("label") or (labels.pop() if len(labels) == 1 else None)
        nodes = [each for each in nodes if each.label == label]
        fitting = _with_models(nodes, names.last("gpu_models"), wish.model)
        if any(gpu.type_name == wish.model for node in site.nodes for gpu in node.devices):
            names.constraints.append(f"gpu:{wish.model}")  # and not another that begins alike
        for choice in names.choices_to_share:
            names.constraints.append(_shared(choice, names.constraints, wish, fitting, models))
        self.layout = layout = lay_out(wish, _meeting(fitting, names.constraints), models)
        if len(fitting) < len(nodes) and not layout.gpus:  # models alone would bind nothing
            wish.hosts = [each.name for each in fitting]
        self.partition = names.partition or label or site.default_partition
        self.priority = names.last("priority")
        avoided = (each for each in wish.not_hosts if re.match(NAME_PATTERN, each))
        self.of_the_job: dict[str, Any] = {
            "queue": names.queue(),
            "presets": tuple(dict.fromkeys(names.presets)),
            "licenses": given.read("licenses", _licenses, {}),
            "avoid": Places(tuple(avoided)),
            **names.time_of_the_partitions_queue(),
        }
        self.of_the_role: dict[str, Any] = {
            "gpu_models": tuple(map(title, models)) if models and layout.gpus else (),
            "label": label,
            "constraint": "&".join(names.constraints) or None,
            "require": Places(tuple(wish.hosts)),
        }


class _Names:
    """What the partition, the account, the QOS and the constraint stand for, in that order."""

    def __init__(self, site: Site, given: Given) -> None:
        self._site, self._given = site, given
        self.presets: list[str] = []
        self.found: list[cluster_views.Preset] = []
        self.constraints: list[str] = []
        self.choices_to_share: list[list[str]] = []  # all nodes must have the same one of each
        self.partition = self._chosen_partition()
        if name := self.partition or site.default_preset:
            self._take(name, site.partitions.get(name))
        if name := given.get("account"):
            self._take_account(name)
        if name := given.get("qos"):
            self._take_qos(name)
        if text := given.get("constraint", "").strip():
            self._take_constraint(text)

    def last(self, field: str) -> Any:
        stated = (getattr(each, field) for each in reversed(self.found))
        return next((each for each in stated if each is not None), None)

    def queue(self) -> str | None:
        queues = [*dict.fromkeys(each.queue for each in self.found if each.queue)]
        if len(queues) > 1:
            say_warning(
                f"the options name the queues {' and '.join(queues)}; it goes to {queues[-1]}"
            )
        return queues[-1] if queues else None

    def time_of_the_partitions_queue(self) -> dict[str, Any]:
        """A partition that is a queue keeps its time limit when the account names another."""
        first = self.found[0] if self.partition else cluster_views.Preset()
        if first.queue in (None, self.last("queue")) or not (most_s := self._site.limit_s(first)):
            return {}
        if "time" not in self._given:
            payer = self._site.limit_s(cluster_views.Preset(queue=self.last("queue")))
            return {"time_s": min(most_s, payer or most_s)}
        if not 0 < (self._given.read("time", values.minutes, 0) or 0) * 60 <= most_s:
            most = phrases.duration(most_s)
            raise InputError(f"partition {self.partition} allows a time of {most} at most")
        return {}

    def _take(self, name: str, preset: cluster_views.Preset | None) -> None:
        if preset and preset is self._site.presets.get(name):
            self.presets.append(name)
        leaves = () if preset else self._site.leaves_called(name)
        self.found.append(
            preset
            or cluster_views.Preset(queue=account_of(leaves[0]) if len(leaves) == 1 else name)
        )

    def _chosen_partition(self) -> str | None:
        site, name = self._site, "".join(self._given.listed("partition"))
        if name and (name in site.partitions or site.leaves_called(name)):
            return name
        if name not in ("", DEFAULT):
            raise unknown("partition", name, [*site.partitions])
        return None

    def _take_account(self, name: str) -> None:
        site = self._site
        preset = site.presets.get(name)
        if site.leaves_called(name) and not (preset and preset.queue):
            self._take(name, None)
        elif preset and preset.nodes is None:  # or else it is a partition
            self._take(name, preset)
        elif len(site.leaves) == 1:
            say_warning(f"--account is ignored, as no preset or queue is called {name[:60]!r}")
        else:
            raise unknown("account", name, site.accounts)

    def _take_qos(self, name: str) -> None:
        site = self._site
        name = name.lower() if name.lower() in site.qos else name
        if site.qos and name not in site.qos:
            raise unknown("qos", name, [*site.qos])
        if (name := site.qos.get(name, name)) in site.presets or site.leaves_called(name):
            self._take(name, site.presets.get(name))
        else:
            say_warning(f"--qos is ignored, as no preset or queue is called {name[:60]!r}")

    def _take_constraint(self, text: str) -> None:
        if "*" in text:
            raise InputError("rota does not count the nodes of each feature; ask for one kind")
        site = self._site
        stated = {each.lower() for node in site.nodes for each in node.features}
        for part in features.parts_of(text.replace("[", "(").replace("]", ")")):
            names = features.names_in(part)
            is_plain = stated.isdisjoint(map(str.lower, names)) and not re.search("[&,]", part)
            if is_plain and part in site.partitions:
                self._take(part, site.partitions[part])
                continue
            if not _meeting(site.nodes, [part]):
                known = (each for node in site.nodes for each in features_of(node))
                raise unknown("constraint", part.strip("()"), [*dict.fromkeys(known)])
            self.constraints.append(part)
            models = tuple(name for name in names if any(gpus_of(n, [name]) for n in site.nodes))
            if is_plain and models:
                self.found.append(cluster_views.Preset(gpu_models=models))
        self.choices_to_share += (each.split("|") for each in re.findall(r"\[([^&,()\]]+)\]", text))


def _allowed(
    site: Site, presets: Sequence[cluster_views.Preset], wish: Wish
) -> list[cluster_views.Node]:
    known = {each.name for each in site.nodes}
    whole = {each.partition(".")[0]: each for each in known} | {each: each for each in known}
    wish.hosts = [whole.get(each, each) for each in wish.hosts]  # Slurm's names have no domain
    wish.not_hosts = [whole.get(each, each) for each in wish.not_hosts]
    allowed = known.intersection(*(each.nodes for each in presets if each.nodes is not None))
    for name in (each for each in wish.hosts if each not in allowed):
        problem = "its partition does not have the node" if name in known else "there is no node"
        raise InputError(f"--nodelist: {problem} {name[:60]!r}; see `sinfo -N`")
    names = (set(wish.hosts) or allowed) - set(wish.not_hosts)
    return [each for each in site.nodes if each.name in names]


def _meeting(
    nodes: Sequence[cluster_views.Node], constraints: Sequence[str]
) -> list[cluster_views.Node]:
    return [
        node
        for node in nodes
        if all(meets(each, node.features, node.label, node.devices) for each in constraints)
    ]


def _shared(
    choice: list[str],
    others: list[str],
    wish: Wish,
    nodes: Sequence[cluster_views.Node],
    models: Sequence[str] | None,
) -> str:
    """For `[a|b]`: either feature for a job of one node, or else the one that most nodes have."""
    if len(lay_out(wish, _meeting(nodes, others), models).tasks) == 1:
        return f"({'|'.join(map(str.strip, choice))})"
    return max(map(str.strip, choice), key=lambda each: len(_meeting(nodes, [*others, each])))


def _with_models(
    nodes: list[cluster_views.Node], named: Sequence[str] | None, asked: str | None
) -> list[cluster_views.Node]:
    """The nodes that a partition or constraint leaves. `asked` is the model in `--gres`."""
    if not named:
        return nodes
    left = [
        each for each in nodes if gpus_of(each, named) and gpus_of(each, [asked] if asked else None)
    ]
    if not left:
        models = " or ".join(named) + f", and also {asked}" * bool(asked)
        raise InputError(f"no node that it may use has GPUs of the model {models}; see `sinfo`")
    return left


def _licenses(text: str) -> dict[str, int]:
    from rota.formats.option_values import license_counts  # sbatch must start quickly

    return license_counts(text)
