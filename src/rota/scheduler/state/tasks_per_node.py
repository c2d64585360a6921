"""The limit on how many tasks a node runs.

Its CPUs already bound the tasks that take one or more. A smaller task also takes a slot, of which
a node has only so many. Since larger tasks need none, a flood of tiny ones never shuts them out.
"""

from msgspec.structs import replace

from rota.model.node import NodeInfo
from rota.model.pods import Needs
from rota.model.resources import MILLI, Resources

SLOTS = "slots for tasks of less than one CPU"
_LEAST_SLOTS, _SLOTS_PER_CPU = 256, 4
_ONE_SLOT = ((SLOTS, 1),)


def slots_of(node: NodeInfo) -> int:
    return node.max_small_tasks or max(_LEAST_SLOTS, _SLOTS_PER_CPU * node.millicores // MILLI)


def with_slot(size: Resources, needs: Needs) -> Needs:
    """What a task needs. A pod's own needs already have a place under its kubelet's limit."""
    is_small = 0 < size.millicores < MILLI and not needs.extras
    return replace(needs, extras=_ONE_SLOT) if is_small else needs
