"""Guarantees, maxima and budgets: `25%`, `3w`, or resource by resource, as in `{gpus: 16}`."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from math import ceil
from typing import TypeVar, get_args

from rota.formats import units
from rota.formats.fields import Field, Key, Keys, or_unlimited, whole, word
from rota.model.config import EVERYONE, NO_JOB_CAP, Amount, Budget, JobCap, Quota, UserCap
from rota.model.errors import InputError
from rota.model.periods import Period
from rota.model.resources import MILLI, NO_LIMIT, Resources

T = TypeVar("T")

_ALIASES = {"memory": "mem", "cores": "cpus", "vcores": "cpus"}


def _thousandths(text: str) -> int:
    return ceil(units.number(text, 0, 10**10) * MILLI)


_PARSERS: dict[str, Callable[[str], int]] = {
    "cpus": _thousandths,
    "mem": lambda text: units.size_bytes(text, zero=True),
    "gpus": _thousandths,
}
_RESOURCES: Keys = {
    "cpus": Key("A number of CPUs."),
    "mem": Key("A size of memory, such as `256G`."),
    "gpus": Key(
        "A number of GPUs, or for a queue's `guarantee`, `max` and `max_per_user`, `{A100: 8}`."
    ),
}
_JOB_CAP = _RESOURCES | {
    "tasks": Key("A number of tasks. A job from `sbatch` has one on each node.")
}
_BUDGET: Keys = {
    "gpu_hours": Key("The hours for which GPUs may be allocated in each period.", "required"),
    "per": Key("`day`, `week` (from Monday), `month`, `quarter` or `year`, in UTC.", "`month`"),
    "over": Key(
        "Once it is spent, jobs with GPUs `wait`, or `borrow` what nobody else wants.", "`wait`"
    ),
    "weights": Key(
        "What an hour of each model counts as: `{H100: 3}`. The first match is used.", "1 each"
    ),
}


def read_resources(field: Field, default: Resources) -> Resources:
    keys = field.section(_RESOURCES, _ALIASES)
    amounts = [
        keys.get(key, or_unlimited(parse) if inherited else parse, inherited)
        for (key, parse), inherited in zip(_PARSERS.items(), default, strict=True)
    ]
    return Resources(*(NO_LIMIT if amount is None else amount for amount in amounts))


def with_exceptions(
    field: Field, read: Callable[[Field, T | None], T | None], teams: Mapping[str, frozenset[str]]
) -> dict[str, T | None]:
    """Terms by user. Those of a named user are read on top of those for `*`, which is everyone."""
    if field.value is None:
        return {}
    entries = {user.strip(): each for user, each in field.entries().items()}
    if EVERYONE not in entries:
        for key, each in entries.items():
            if isinstance(each.value, dict) and key.lower() not in ("gpus", "weights"):
                raise each.error('for exceptions, write {"*": {...}, NAME: {...}}')
        entries = {EVERYONE: field}

    def terms(each: Field, base: T | None) -> T | None:
        is_lifted = isinstance(each.value, str) and each.value.strip().lower() == "unlimited"
        return None if is_lifted else read(each, base)

    base = terms(entries[EVERYONE], None)
    found: dict[str, T | None] = {}
    for who, each in sorted(entries.items(), key=lambda entry: not entry[0].startswith("@")):
        if who.startswith("@") and who[1:] not in teams:
            raise each.error("an exception is for a user, or for a list under `teams`")
        found |= dict.fromkeys(
            sorted(teams[who[1:]]) if who.startswith("@") else [who], terms(each, base)
        )
    return found


def read_user_cap(field: Field, base: UserCap | None) -> UserCap:
    """`gpus` may be by model, and then `*` is for all of them together."""
    base, keys = base or UserCap(), field.section(_RESOURCES, _ALIASES)
    fields, by_model = dict(keys.fields), {}
    if isinstance(keys["gpus"].value, dict):
        by_model = {model.strip(): each for model, each in fields.pop("gpus").entries().items()}
        if EVERYONE in by_model:
            fields["gpus"] = by_model.pop(EVERYONE)
    stated = {model: each.parse(or_unlimited(_thousandths)) for model, each in by_model.items()}
    models = {**base.milligpus_by_model, **stated}
    return UserCap(
        read_resources(Field(fields, field.where), base.most),
        {model: most for model, most in models.items() if most is not None},
    )


def read_job_cap(field: Field, base: JobCap) -> JobCap:
    if isinstance(field.value, str) and field.value.strip().lower() == "unlimited":
        return NO_JOB_CAP
    keys = field.section(_JOB_CAP, _ALIASES | {"nodes": "tasks"})
    amounts = {key: each for key, each in keys.fields.items() if key != "tasks"}
    return JobCap(
        read_resources(Field(amounts, field.where), base.most),
        keys.get("tasks", or_unlimited(whole(1)), base.tasks),
    )


def read_budget(field: Field, base: Budget | None = None) -> Budget:
    keys = field.section(_BUDGET, {"period": "per"})
    if not (base or "gpu_hours" in keys):
        raise field.error("write a budget like {gpu_hours: 500, per: month}")
    base = base or Budget(0)
    weights = [
        (model.strip(), each.parse(lambda text: float(units.number(text, 0.001, 1000))))
        for model, each in keys["weights"].entries().items()
    ]
    return Budget(
        keys.get("gpu_hours", lambda text: float(units.number(text, 0, 10**12)), base.gpu_hours),
        keys.get("per", word(*get_args(Period)), base.per),
        keys.get("over", word("wait", "borrow"), base.over),
        tuple(weights) or base.weights,
    )


def read_quota(field: Field, *, weights: bool) -> Quota:
    if isinstance(field.value, str):
        return Quota.of(field.parse(lambda text: _amount(text, None, weights)))
    keys = field.section(_RESOURCES, _ALIASES)
    by_model = {}
    if isinstance(keys["gpus"].value, dict):
        by_model = {
            model.strip(): count.parse(_thousandths)
            for model, count in keys["gpus"].entries().items()
        }

    def amount(key: str) -> Amount | None:
        if key == "gpus" and by_model:
            # Guarantees by model add up. Maxima do not, as they say nothing of other models.
            return Amount("absolute", Fraction(sum(by_model.values()))) if weights else None
        return keys.get(key, lambda text: _amount(text, _PARSERS[key], weights), None)

    return Quota(tuple(map(amount, _PARSERS)), by_model)


def _amount(text: str, absolute: Callable[[str], int] | None, weights: bool) -> Amount:
    text = text.strip().lower()
    if text.endswith("%"):
        return Amount("percent", units.percent(text))
    if text.endswith("w") and weights:
        return Amount("weight", units.number(text[:-1], 0, 10**9))
    if absolute is None:
        weight = ", a weight (3w)" if weights else ""
        raise InputError(
            f"{units.shown(text)} needs to be a percentage (25%){weight} or amounts ({{gpus: 16}})"
        )
    return Amount("absolute", Fraction(absolute(text)))
