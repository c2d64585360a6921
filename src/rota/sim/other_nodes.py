"""A workload on other nodes than its own: more, fewer or larger ones, of the same kinds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace as changed
from itertools import count, cycle, islice
from operator import itemgetter

from msgspec.structs import replace

from rota.formats import units
from rota.model.config import Config
from rota.model.errors import InputError, choices
from rota.model.node import Gpu, NodeInfo
from rota.model.role_spec import Places, RoleSpec
from rota.model.trace import Arrival
from rota.sim.workload import MAX_NODES, Workload, check_cluster

_LONGEST_STEM = 100


def in_good_order(node: NodeInfo) -> NodeInfo:
    """The node without the faults that it has just now, which would last for the whole replay."""
    gpus = node.when_empty.gpus
    return replace(node, gpus=gpus, unhealthy=None, closed=None, is_finding_gpus=False)


def read_additions(text: str, nodes: Sequence[NodeInfo]) -> dict[str, int]:
    """Reads `gpu1:2,cpu1` as how many more there are to be like each node."""
    names, wanted = [each.name for each in nodes], dict[str, int]()
    for part in text.split(","):
        name, colon, number = (each.strip() for each in part.partition(":"))
        if name not in names:
            like = [each for each in names if each.casefold() == name.casefold()]
            if len(like) != 1:
                raise InputError(f"there is no node {units.shown(name)}; {choices(name, names)}")
            [name] = like
        wanted[name] = wanted.get(name, 0) + (units.integer(number, 1, MAX_NODES) if colon else 1)
    return wanted


def with_more(workload: Workload, wanted: Mapping[str, int]) -> Workload:
    """The same jobs at the same times, with so many copies of each of those nodes as well."""
    originals = {each.name: each for each in workload.nodes}
    sizes = [*((node, 1) for node in workload.nodes), *((originals[n], wanted[n]) for n in wanted)]
    check_cluster(sum(n for _, n in sizes), sum(len(node.gpus) * n for node, n in sizes))
    nodes, copies = [*workload.nodes], dict(workload.copies)
    taken = set(originals)
    for name, number in wanted.items():
        for copy in islice(_names_like(name, taken), number):
            nodes.append(replace(originals[name], name=copy))
            copies[copy] = copies.get(name, name)
            taken.add(copy)
    return _on(workload, nodes, copies)


def knowing_copies(config: Config, copies: Mapping[str, str]) -> Config:
    """The queue file, with each copy described like its original, and in the same presets."""
    entries = {copy: config.nodes[like] for copy, like in copies.items() if like in config.nodes}
    presets = {
        name: changed(each, nodes=each.nodes | {*_copies_of(each.nodes, copies)})
        for name, each in config.presets.items()
        if each.nodes
    }
    return changed(config, nodes={**config.nodes, **entries}, presets={**config.presets, **presets})


def scaled(workload: Workload, total: int, config: Config) -> Workload:
    """On that many nodes, with each kind in its present share, and every kind kept if it can be."""

    def hardware(node: NodeInfo) -> Hashable:
        return tuple(gpu.model for gpu in node.gpus), node.millicores, node.label

    def place(node: NodeInfo) -> Hashable:
        presets = (name for name, it in config.presets.items() if node.name in (it.nodes or ()))
        described = config.describing(node)
        return frozenset(presets), frozenset(described.features), described.rack

    largest_first = sorted(workload.nodes, key=lambda it: (-len(it.gpus), -it.millicores, it.name))
    order = _mixed([_mixed(_grouped(alike, place)) for alike in _grouped(largest_first, hardware)])
    wanted = Counter(each.name for each in islice(cycle(order), total))
    fewer = changed(workload, nodes=[each for each in workload.nodes if each.name in wanted])
    return with_more(fewer, {name: number - 1 for name, number in wanted.items()})


def _grouped(nodes: list[NodeInfo], key: Callable[[NodeInfo], Hashable]) -> list[list[NodeInfo]]:
    groups = defaultdict[Hashable, list[NodeInfo]](list)
    for node in nodes:
        groups[key(node)].append(node)
    return [*groups.values()]


def _mixed(groups: list[list[NodeInfo]]) -> list[NodeInfo]:
    """The first of each group comes first. Then each group gains nodes in step with its size."""
    places = ((turn / len(each), node) for each in groups for turn, node in enumerate(each))
    return [node for _, node in sorted(places, key=itemgetter(0))]


def resized(
    workload: Workload,
    config: Config,
    millicores: int | None,
    mem_bytes: int | None,
    gpus: int | None,
) -> Workload:
    """Each node keeps its model of GPU. One with none gains some only if no node has any."""
    has_gpus = any(node.gpus for node in workload.nodes)
    check_cluster(len(workload.nodes), len(workload.nodes) * (gpus or 0))

    def of_that_size(node: NodeInfo) -> NodeInfo:
        if gpus not in (None, len(node.gpus)) and (node.gpus or not has_gpus):
            own = config.describing(node).gpus or (Gpu(0),)
            cards = (replace(own[at % len(own)], index=at, uuid=None) for at in range(gpus or 0))
            node = replace(node, gpus=tuple(cards), links=())
        return replace(
            node, millicores=millicores or node.millicores, mem_bytes=mem_bytes or node.mem_bytes
        )

    return changed(workload, nodes=[*map(of_that_size, workload.nodes)])


def _copies_of(names: Container[str], copies: Mapping[str, str]) -> list[str]:
    return [copy for copy, original in copies.items() if original in names]


def _names_like(name: str, taken: set[str]) -> Iterator[str]:
    names = (f"{name[:_LONGEST_STEM]}-copy{number}" for number in count(1))
    return (each for each in names if each not in taken)


def _on(workload: Workload, nodes: list[NodeInfo], copies: dict[str, str]) -> Workload:
    """A job that takes whole nodes was tied to their kind by name, so it gains their copies."""

    def widened(role: RoleSpec) -> RoleSpec:
        hosts = dict.fromkeys(role.require.hosts)
        hosts |= dict.fromkeys(_copies_of(hosts, copies))
        return replace(role, require=Places(tuple(hosts), role.require.racks))

    def moved(arrival: Arrival) -> Arrival:
        if not (copies and arrival.spec.whole_node):
            return arrival
        roles = tuple(map(widened, arrival.spec.roles))
        return replace(arrival, spec=replace(arrival.spec, roles=roles))

    return changed(workload, nodes=nodes, copies=copies, arrivals=[*map(moved, workload.arrivals)])
