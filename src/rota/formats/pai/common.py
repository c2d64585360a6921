"""What OpenPAI's formats have in common: keys in camel case, retry policies and resources."""

from collections.abc import Mapping

from rota.formats import units
from rota.formats.fields import Field, Tree, whole
from rota.model.values import MAX_RETRIES, MAX_TASKS

# The launcher's own table.
_TRANSIENT_CODES = ["130", "137", "143", "154", "193"]
_PERMANENT_CODES = ["132", "135", "136", "139", "141", "194"]


class Keys:
    """A mapping that notes which keys were read, so that the rest can be warned of."""

    def __init__(self, field: Field, warnings: list[str]) -> None:
        self.field = field
        self._warnings = warnings
        self._entries = {key.strip().lower(): each for key, each in field.entries().items()}
        self._read: set[str] = set()
        self._parts: list[Keys] = []

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._entries and self._entries[key.lower()].value is not None

    def __getitem__(self, key: str) -> Field:
        self._read.add(key.lower())
        return self._entries.get(key.lower()) or Field(None, self.field.where)

    def is_null(self, key: str) -> bool:
        return key.lower() in self._entries and key not in self

    def get(self, key: str) -> Field | None:
        field = self[key]
        return field if field.value not in (None, "") else None

    def require(self, key: str) -> Field:
        if field := self.get(key):
            return field
        raise self.field.error(f"{key!r} is missing; OpenPAI's format requires it")

    def part(self, field: Field) -> "Keys":
        self._parts.append(Keys(field, self._warnings))
        return self._parts[-1]

    def ignore(self, *keys: str) -> None:
        """For what only describes the job."""
        self._read.update(map(str.lower, keys))

    def warn(self, field: Field, message: str) -> None:
        self._warnings.append(f"{field.where}: {message}")

    def warn_of_the_rest(self) -> None:
        for key, field in self._entries.items():
            if key not in self._read and field.value not in (None, "", "0", "false", [], {}):
                self.warn(field, "this has no effect in rota")
        for part in self._parts:
            part.warn_of_the_rest()


def retry_policy(count: Field | None, fancy: bool) -> Tree:
    """-1 retries every failure, and -2 a success too. A fancy policy tells exits apart."""
    retries = count.parse(whole(-2, MAX_RETRIES)) if count else 0
    return {
        "max": "unlimited" if retries < 0 else str(retries),
        "on": "any-exit" if retries == -2 else "error" if fancy else "any-failure",
        "platform_faults": None if fancy else "0",
        # Without end, a task that fails at once would spin.
        "backoff": "1s" if retries < 0 else None,
        "max_backoff": "30s" if retries < 0 else None,
        "transient_codes": [*_TRANSIENT_CODES] if fancy else None,
        "permanent_codes": [*_PERMANENT_CODES] if fancy else None,
    }


def completion(keys: Keys, failed: str, succeeded: str, by_default: Tree = None) -> dict[str, Tree]:
    """An explicit null, or -1, turns a test off."""

    def threshold(key: str) -> str | None:
        count = keys[key].parse(whole(-1, MAX_TASKS)) if key in keys else None
        return None if count is None else str(count) if count > 0 else "never"

    least = threshold(succeeded)
    return {
        "min_failed": "never" if keys.is_null(failed) else threshold(failed),
        "min_succeeded": by_default if least is None else None if least == "never" else least,
    }


def mebibytes(field: Field | None, default: str | None = None) -> Tree:
    if field is None:
        return default
    return Field(f"{field.parse(lambda text: units.integer(text, 1, 2**36))}M", field.where)


def shell(script: str, where: str) -> Tree:
    return Field([Field(word, where) for word in ("bash", "-c", script)], where)


def models(field: Field | None) -> Tree:
    if field is None:
        return None
    return [Field(model.strip(), field.where) for model in field.text().split(",") if model.strip()]


def ports(start: Field | None, count: Field | None) -> Tree:
    """A start of 0 means any."""
    return {
        "start": start if start and start.text().strip() != "0" else None,
        "count": count or "1",
    }


def with_usual_ports(stated: Mapping[str, Tree]) -> Tree:
    return {"http": "any", "ssh": "any", **stated}
