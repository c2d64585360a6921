"""The live queue tree: the configured one, plus removed leaves that still have jobs."""

from collections.abc import Iterable
from dataclasses import replace

from rota.model.config import NO_GUARANTEE, Capacity, QueueConfig
from rota.model.errors import InputError
from rota.scheduler.state.entities import Queue


def build_tree(root: QueueConfig, occupied: Iterable[QueueConfig]) -> Queue:
    """Builds the tree. A leaf in `occupied` that `root` lacks drains, and has no guarantee."""
    configured = {queue.path: queue for queue in root.walk()}
    for leaf in occupied:
        if leaf.path not in configured:
            capacity = Capacity(NO_GUARANTEE, leaf.capacity.maximum)
            root = _graft(root, replace(leaf, stopped=True, capacity=capacity, label_capacities={}))
        elif configured[leaf.path].children:
            raise InputError(
                f"queue {leaf.path} has jobs, so it cannot become a parent; set 'stopped: true' on "
                "it and wait for them to end, or give the new parent another name"
            )
    tree = Queue(root, None)
    for queue in tree.walk():
        queue.draining = queue.path not in configured
    return tree


def _graft(parent: QueueConfig, leaf: QueueConfig) -> QueueConfig:
    """Hangs the leaf under the nearest of its old ancestors that is still a parent."""
    children = list(parent.children)
    for at, child in enumerate(children):
        if child.children and leaf.path.startswith(f"{child.path}."):
            children[at] = _graft(child, leaf)
            break
    else:
        children.append(leaf)
    return replace(parent, children=tuple(children))
