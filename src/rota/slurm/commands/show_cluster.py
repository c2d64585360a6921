"""What `scontrol show` says of the cluster itself: its nodes, partitions and licenses."""

from collections.abc import Callable, Iterable, Mapping

from rota.client.client import Client
from rota.formats import host_lists
from rota.model.amounts import Amounts, to_amounts, to_resources
from rota.model.errors import NotFoundError
from rota.model.resources import MIB, NOTHING
from rota.slurm.commands.sinfo import feature_list, gres_of, state_of
from rota.slurm.parse import values
from rota.slurm.partitions import Site

Record = list[Mapping[str, object]]  # its lines, each with its keys and values


def _nodes(client: Client, names: list[str]) -> Iterable[Record]:
    site = Site(client)
    known = {each.name: each for each in site.nodes}
    members = {key: {n.name for n in site.nodes_in(each)} for key, each in site.partitions.items()}
    for name in host_lists.hosts(",".join(names)) or known:
        if (node := known.get(name)) is None:
            raise NotFoundError(f"Node {name[:60]} not found")
        partitions = (key for key, each in members.items() if name in each)
        yield [
            {"NodeName": name, "NodeAddr": node.address or name, "NodeHostName": name},
            {
                "CPUAlloc": int(node.used.cpus),
                "CPUTot": int(node.total.cpus),
                "Gres": gres_of(node),
            },
            {"RealMemory": node.total.mem_bytes // MIB, "AllocMem": node.used.mem_bytes // MIB},
            {"AvailableFeatures": feature_list(node), "ActiveFeatures": feature_list(node)},
            {"State": state_of(node).upper(), "Partitions": ",".join(partitions)},
            {"CfgTRES": _tres(node.total)},
            {"AllocTRES": _tres(node.used) * bool(node.tasks)},
        ]


def _tres(size: Amounts) -> str:
    gpus = f",gres/gpu={size.gpus:g}" * bool(size.gpus)
    return f"cpu={size.cpus:g},mem={size.mem_bytes // MIB}M{gpus}"


def _partitions(client: Client, names: list[str]) -> Iterable[Record]:
    site = Site(client)
    for name in names or site.partitions:
        if name not in site.partitions:
            raise NotFoundError(f"Partition {name[:60]} not found")
        nodes = site.nodes_in(preset := site.partitions[name])
        total = to_amounts(sum((to_resources(each.total) for each in nodes), NOTHING))
        accounts = "ALL" if preset.queues is None else ",".join(map(site.account, preset.queues))
        qos = ",".join(key for key, each in site.qos.items() if each not in preset.not_with)
        default_time = values.duration(preset.time_s, is_padded=True) if preset.time_s else "NONE"
        yield [
            {"PartitionName": name},
            {
                "AllowAccounts": accounts or "(null)",
                "AllowQos": (qos or "(null)") if preset.not_with else "ALL",
            },
            {"Default": "YES" if name == site.default_partition else "NO", "QoS": "N/A"},
            {"DefaultTime": default_time, "MaxNodes": preset.max_tasks or "UNLIMITED"},
            {"MaxTime": values.duration(site.limit_s(preset), is_padded=True), "MinNodes": 0},
            {"MaxCPUsPerNode": "UNLIMITED"},
            {"Nodes": host_lists.host_list(each.name for each in nodes) or "(null)"},
            {"OverSubscribe": "EXCLUSIVE" if preset.whole_node else "NO"},
            {"PreemptMode": "REQUEUE" if preset.spare else "OFF"},
            {"State": "DRAIN" if preset.stopped else "UP", "TotalCPUs": int(total.cpus)},
            {"TotalNodes": len(nodes), "TRES": f"{_tres(total)},node={len(nodes)}"},
        ]


def _licenses(client: Client, names: list[str]) -> Iterable[Record]:
    for each in client.queues()[0].licenses:
        if each.name in names or not names:
            counts = {
                "Total": each.total,
                "Used": each.used,
                "Free": max(0, each.total - each.used),
            }
            yield [{"LicenseName": each.name}, {**counts, "Reserved": 0, "Remote": "no"}]


# By the word that follows `show`, which may be cut short.
RECORDS: dict[str, Callable[[Client, list[str]], Iterable[Record]]] = {
    "nodes": _nodes,
    "partitions": _partitions,
    "licenses": _licenses,
}
