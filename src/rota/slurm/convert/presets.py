"""Slurm's partitions and QOS as presets."""

from collections.abc import Iterable

from rota.formats.host_lists import host_list
from rota.model.values import QOS_PREFIX
from rota.slurm.convert.accounts import Accounts
from rota.slurm.convert.limits import (
    Keys,
    Limits,
    count,
    defaults_in,
    duration,
    size,
    stated,
    stricter,
)
from rota.slurm.convert.queues import NORMAL, Queues
from rota.slurm.convert.records import Notes, Record
from rota.slurm.convert.site import SiteFiles
from rota.slurm.partitions import queue_for_account

_OF_A_PARTITION = {
    *("partitionname", "nodes", "default", "state", "maxtime", "defaulttime", "maxnodes", "qos"),
    *("defcpupergpu", "defmempernode", "defmempercpu", "defmempergpu", "maxmempernode"),
    *("allowgroups", "allowaccounts", "denyaccounts", "allowqos", "denyqos", "rootonly"),
    *("priority", "prioritytier", "preemptmode", "oversubscribe", "exclusive", "disablerootjobs"),
}
_OF_A_QOS = {
    *("name", "id", "description", "descr", "priority", "preempt", "preemptmode", "flags"),
    *("maxwall", "maxtres", "maxtrespernode", "grptres", "maxtrespu", "grpjobs", "maxjobspu"),
    *("maxsubmitpu", "usagefactor"),
}
INSTEAD = {
    "maxmempercpu": "more memory brings no more CPUs, and `max_task` caps it",
    "maxcpuspernode": "`max_task` caps one task, and `max` the whole preset",
    "minnodes": "there is no least size of a job",
    "mintres": "there is no least size of a job",
    "gracetime": "a preempted script has 30 s, and `--signal` warns it",
    "priorityjobfactor": "give the preset a `priority`",
    "hidden": "sinfo lists every preset",
    "allocnodes": "anyone with a token can submit from anywhere",
    "tresbillingweights": "use counts by its dominant resource, and a `budget` has `weights`",
    "preemptexempttime": "set `min_run`",
    "exclusiveuser": "`whole_node` gives each job its own nodes",
    "grpsubmit": "set `max_jobs` in a queue",
    "maxtrespa": "set `max` in each queue",
    "maxjobspa": "set `max_running_jobs` in each queue",
    "grptresmins": "set a `budget` in a queue",
}
_GIVES_WAY_TO_ALL = (
    "with `spare: true` it gives way to every preset that is not spare, and not only to some"
)
_NO_PARTITION = "no-partition"


class Presets:
    def __init__(self, site: SiteFiles, accounts: Accounts, queues: Queues, notes: Notes) -> None:
        self._site, self._accounts, self._queues, self._notes = site, accounts, queues, notes
        self._nodes = {name: site.nodes_of(each) for name, each in site.partitions.items()}
        self._tiers = {name: _tier(each) for name, each in site.partitions.items()}
        self._preempts_by = site.settings.text("preempttype").lower().rpartition("/")[2]
        listed = (
            name
            for each in site.partitions.values()
            for name in each.words("allowqos") + each.words("denyqos")
        )
        self._qos = [*dict.fromkeys([*accounts.qos, *queues.allowed, *listed])]
        self._qos = [each for each in self._qos if each != "all"]
        if self._qos and not accounts.has_associations:
            self._qos = [*dict.fromkeys([NORMAL, *self._qos])]

    def name_of(self, qos: str) -> str:
        return QOS_PREFIX * (qos in self._site.partitions or qos.startswith(QOS_PREFIX)) + qos

    def of_partitions(self) -> dict[str, Keys]:
        partitions = self._site.partitions
        found = {name: self._partition(name, each) for name, each in partitions.items()}
        usual = [name for name, each in partitions.items() if _is_yes(each.text("default"))]
        if usual:
            found[usual[-1]] = {"default": True} | found[usual[-1]]
        elif found:  # or else a job that names none would have no limits
            found[_NO_PARTITION] = {"default": True, "stopped": True}
        else:
            self._notes.add("there is no partition, so any job may use any node for any time")
        return found

    def of_qos(self) -> dict[str, Keys]:
        return {self.name_of(name): self._one_qos(name) for name in self._qos}

    def _partition(self, name: str, record: Record) -> Keys:
        subject, settings, nodes = f"partition {name}", self._site.settings, self._nodes[name]
        Limits(record, subject, self._notes).note_the_rest(_OF_A_PARTITION, INSTEAD)
        limits: Keys = {
            "max_time": record.get("maxtime", duration),
            "max_per_job": stated({"tasks": record.get("maxnodes", count) or None}),
            "max_task": stated({"mem": record.over(settings).get("maxmempernode", size)}),
        }
        of_its_qos = self._limits_of(qos := record.text("qos").lower())
        sharers = sum(each.text("qos").lower() == qos for each in self._site.partitions.values())
        if sharers > 1 and of_its_qos.keys() - {"max_time", "max_per_job", "max_task"}:
            advice = "its totals now count in each partition by itself; set them at the top instead"
            self._notes.add(advice, f"QOS {qos}")
        limits = stricter(stated(limits), of_its_qos)
        defaults = defaults_in(record)
        if "time" in defaults and "max_time" in limits:
            defaults["time"] = min(defaults["time"], limits["max_time"])
        sharing = record.text("oversubscribe").upper()
        if sharing.startswith(("YES", "FORCE")):
            self._notes.add(
                "OverSubscribe is not carried over; a job may ask for `--cpus 0.5`", subject
            )
        is_whole = "EXCLUSIVE" in sharing or record.text("exclusive").upper() in ("NODE", "TOPO")
        keys = {
            "nodes": None if nodes is None else host_list(nodes) or [],
            "stopped": record.text("state").upper() in ("DOWN", "DRAIN", "INACTIVE") or None,
            "whole_node": is_whole
            or settings.text("selecttype").lower().endswith("linear")
            or None,
            "spare": self._is_preempted(name, record) or None,
            **self._priority(self._tiers[name], self._tiers.values()),
            "defaults": defaults,
        }
        return stated(keys | limits | self._access(record))

    def _access(self, record: Record) -> Keys:
        def named(key: str) -> list[str]:
            return [] if "all" in record.words(key) else record.words(key)

        def queues(key: str) -> list[str]:
            is_known = self._accounts.all.__contains__ if self._accounts.has_associations else bool
            return [*map(queue_for_account, filter(is_known, named(key)))]

        groups = [f"@{each}" for each in record.listed("allowgroups") if named("allowgroups")]
        barred = [each for each in self._qos if each not in (named("allowqos") or [each])]
        return {
            "submit": ["root"] if _is_yes(record.text("rootonly")) else groups or None,
            "queues": queues("allowaccounts") if named("allowaccounts") else None,
            "not_queues": None if named("allowaccounts") else queues("denyaccounts") or None,
            "not_with": [*map(self.name_of, barred if named("allowqos") else named("denyqos"))]
            or None,
        }

    def _is_preempted(self, name: str, record: Record) -> bool:
        everywhere, tier = self._site.nodes, self._tiers[name]
        own = set(everywhere if (nodes := self._nodes[name]) is None else nodes)
        rivals = [
            self._tiers[other] > tier
            for other, theirs in self._nodes.items()
            if other != name and (theirs is None or own.intersection(theirs))
        ]
        subject = f"partition {name}"
        if (
            is_spare := any(rivals) and self._gives_way(record, subject, "partition_prio")
        ) and not all(rivals):
            self._notes.add(_GIVES_WAY_TO_ALL, subject)
        return is_spare

    def _gives_way(self, record: Record, subject: str, preempt_type: str) -> bool:
        own = [each for each in record.words("preemptmode") if each != "cluster"]
        modes = set(own or self._site.settings.words("preemptmode")) - {"off", "gang", "within"}
        if modes and not self._preempts_by:
            advice = (
                "with no PreemptType its jobs are not preempted; to have that, add `spare: true`"
            )
            self._notes.add(advice, subject)
        elif modes and self._preempts_by == preempt_type:
            if "requeue" not in modes:
                advice = "a preempted job is requeued; one with --no-requeue ends instead"
                self._notes.add(advice, subject)
            return True
        return False

    def _priority(self, own: int, everyones: Iterable[int]) -> Keys:
        """Its rank among the others. As in Slurm, a job cannot ask for more than that."""
        ranks = sorted(set(everyones))
        if len(ranks) < 2:
            return {}
        self._notes.add(
            "the priority of a partition or QOS counts only within a queue, and under "
            "`order: usage` only among one user's jobs"
        )
        return dict.fromkeys(["priority", "max_priority"], ranks.index(own))

    def _limits_of(self, qos: str) -> Keys:
        if qos in ("", "n/a"):
            return {}
        if (record := self._accounts.qos.get(qos)) is None:
            if qos != NORMAL:
                advice = (
                    "its limits are unknown; add `--accounts FILE`, from `sacctmgr -P show qos`"
                )
                self._notes.add(advice, f"QOS {qos}")
            return {}
        limits = Limits(record, f"QOS {qos}", self._notes)
        is_plain = record.text("usagefactor").rstrip("0.") in ("", "1")
        limits.note_the_rest(_OF_A_QOS - (set() if is_plain else {"usagefactor"}), INSTEAD)
        for flag in (each for each in record.listed("flags") if each.lower() != "denyonlimit"):
            advice = "the limits of a job's partition, QOS and account all hold"
            self._notes.add(f"the flag {flag} is not carried over; {advice}", f"QOS {qos}")
        return limits.of_a_qos()

    def _one_qos(self, name: str) -> Keys:
        known = self._accounts.qos
        record, subject = known.get(name, Record()), f"QOS {name}"
        rivals = [name in each.words("preempt") for other, each in known.items() if other != name]
        if (is_spare := any(rivals) and self._gives_way(record, subject, "qos")) and not all(
            rivals
        ):
            self._notes.add(_GIVES_WAY_TO_ALL, subject)
        keys: Keys = {
            "qos": True,
            "default": (name == NORMAL and not self._accounts.has_associations) or None,
            "spare": is_spare or None,
        }
        weight = self._site.settings.get("priorityweightqos", count)
        if weight and len(set(self._tiers.values())) < 2:
            priorities = {
                each: known.get(each, Record()).get("priority", count) or 0 for each in self._qos
            }
            keys |= self._priority(priorities[name], priorities.values())
        elif weight and record.get("priority", count):
            self._notes.add(
                "its Priority is not carried over, as the partitions' tiers are", subject
            )
        return stated(keys | self._limits_of(name) | self._who_may_have(name))

    def _who_may_have(self, qos: str) -> Keys:
        if not self._accounts.has_associations:
            return {}
        allowed, everyone = self._queues.allowed.get(qos, {}), self._accounts.all
        users = {user for own in allowed.values() for user in own}
        left_out = {
            user
            for name, own in allowed.items()
            for user in everyone[name].users
            if user not in own
        }
        for user in sorted(users & left_out):
            self._notes.add(
                f"the user may now have the QOS {qos} in all accounts that have it", user
            )
        is_everywhere = all(name in allowed for name in self._queues.leaves if everyone[name].users)
        return {
            "queues": None if is_everywhere else [self._queues.leaves[each] for each in allowed],
            "submit": sorted(users) if left_out else None,
        }


def _tier(partition: Record) -> int:
    tier = partition.get("prioritytier" if partition.text("prioritytier") else "priority", count)
    return 1 if tier is None else tier


def _is_yes(text: str) -> bool:
    return text.lower() in ("yes", "true", "up", "1")
