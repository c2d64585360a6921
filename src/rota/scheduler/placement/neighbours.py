"""Kubernetes' rules about other pods: affinity, anti-affinity and topology spread."""

from rota.model.pods import GROUP_PREFIX, Needs, NeighbourRule, default_supply
from rota.scheduler.placement.taints_and_selectors import selects, tolerates
from rota.scheduler.state.entities import Allocation, Node


def broken_rule(needs: Needs, node: Node) -> NeighbourRule | None:
    """The first rule that one more such pod on the node would break."""
    return next((rule for rule in needs.neighbours if not _allows(rule, needs, node)), None)


def has_groups(allocation: Allocation) -> bool:
    return any(name.startswith(GROUP_PREFIX) for name, _ in allocation.extras)


def _allows(rule: NeighbourRule, needs: Needs, node: Node) -> bool:
    if (domain := node.info.tags.get(rule.topology_key)) is None:
        return rule.kind == "apart"
    if (counts := node.census.counts.get(rule)) is None:
        counts = node.census.counts[rule] = _members_by_domain(rule, node)
    here, is_member = counts.get(domain, 0), (rule.group, 1) in needs.extras
    if rule.kind == "apart":
        return not here
    if rule.kind == "near":  # the first of a group that keeps together may go anywhere
        return bool(here) or (is_member and not any(counts.values()))
    fewest = min(counts.values()) if len(counts) >= rule.min_domains else 0
    return here + is_member - fewest <= rule.max_skew


def _members_by_domain(rule: NeighbourRule, any_node: Node) -> dict[str, int]:
    """Pods that are charged to no job have been taken off their node's supply of the group."""
    counts: dict[str, int] = {}
    supply = default_supply(rule.group)
    for node in any_node.census.nodes.values():
        domain = node.info.tags.get(rule.topology_key)
        if domain is not None and _is_counted(rule, node):
            others = supply - node.extras.get(rule.group, supply)
            counts[domain] = counts.get(domain, 0) + others + node.extras_held.get(rule.group, 0)
    return counts


def _is_counted(rule: NeighbourRule, node: Node) -> bool:
    tolerations = rule.tolerations
    return all(selects(each, node.info.tags) for each in rule.among) and (
        tolerations is None or all(tolerates(tolerations, each) for each in node.info.taints)
    )
