"""Kubernetes' node selectors, taints and tolerations."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from rota.model.pods import Requirement, Selector, Taint, Toleration


def meets(labels: Mapping[str, str], requirement: Requirement) -> bool:
    value, operator = labels.get(requirement.key), requirement.operator
    if operator in ("In", "NotIn"):
        return (value in requirement.values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    with suppress(ValueError):
        [bound] = map(int, requirement.values)
        return {"Gt": int(value or "") > bound, "Lt": int(value or "") < bound}.get(operator, False)
    return False


def selects(selector: Selector, labels: Mapping[str, str]) -> bool:
    """Whether any term of the selector matches the labels. An empty term matches nothing."""
    return any(term and all(meets(labels, each) for each in term) for term in selector)


def tolerates(tolerations: Iterable[Toleration], taint: Taint) -> bool:
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (
            each.operator == "Exists"
            or (each.operator in ("Equal", "") and each.value == taint.value)
        )
        for each in tolerations
    )
