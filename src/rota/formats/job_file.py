"""Job files, and the options that stand in for one or override it. docs/jobs.md lists the keys."""

import re
import shlex
from collections.abc import Mapping
from math import ceil
from posixpath import join
from typing import Literal

from rota.formats import units
from rota.formats.fields import Field, Section, flag, name, or_unlimited, wait_s, whole, word
from rota.model import spec
from rota.model.errors import InputError
from rota.model.resources import MILLI
from rota.model.spec import JobSpec, Places, RetryPolicy, RoleSpec
from rota.model.text import to_portable

DEFAULT_ROLE = "main"

_JOB_KEYS = (
    "name",
    "queue",
    "priority",
    "time",
    "grace",
    "array",
    "after",
    "cwd",
    "avoid",
    "roles",
)
# At the top of a file, these are the defaults of every role.
_ROLE_KEYS = (
    *("command", "tasks", "cpus", "mem", "gpus", "cpu_cap", "env", "retries"),
    *("master", "total_cpus", "placement", "label", "prefer", "require"),
)
_ALIASES = {
    "memory": "mem",
    "ram": "mem",
    "cores": "cpus",
    "cmd": "command",
    "environment": "env",
    "instances": "tasks",
    "replicas": "tasks",
    "timeout": "time",
    "time_limit": "time",
    "workdir": "cwd",
}
_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>"}


def read_job(
    file: Field, options: Mapping[str, Field], cwd: str, env: Mapping[str, str], umask: int
) -> JobSpec:
    """`options` win over the file, in every role. `cwd`, `env` and `umask` are the submitter's."""
    top = file.section([*_JOB_KEYS, *_ROLE_KEYS], _ALIASES)
    job = Section({**top.fields, **options}, top.where)
    written = top["roles"].entries() or {DEFAULT_ROLE: Field(None, file.where)}
    if len(written) > spec.MAX_ROLES:
        raise top["roles"].error(f"a job has at most {spec.MAX_ROLES} roles")
    if len(written) > 1 and "command" in options:
        raise file.error("it has several roles, so it cannot be given a command as well")
    roles = tuple(_role(role, field, top, options) for role, field in written.items())
    with file.blamed():
        return JobSpec(
            roles=roles,
            cwd=to_portable(join(cwd, job.get("cwd", str, ".")).removesuffix("/.") or "/"),
            env={
                to_portable(key): to_portable(value)
                for key, value in env.items()
                if key and "=" not in key
            },
            umask=umask,
            name=job.get("name", _title, None),
            queue=job.get("queue", _title, None),
            priority=job.get("priority", whole(-spec.MAX_PRIORITY, spec.MAX_PRIORITY), None),
            time_s=job.get("time", units.seconds, None),
            grace_s=job.get("grace", wait_s, spec.DEFAULT_GRACE_S),
            array=job.get("array", units.array, None),
            after=tuple(id for ids in job.each("after", _job_ids) for id in ids),
            avoid=_places(job["avoid"]),
        )


def _role(role_name: str, field: Field, top: Section, options: Mapping[str, Field]) -> RoleSpec:
    own = field.section(_ROLE_KEYS, _ALIASES)
    role = Section({**top.fields, **own.fields, **options}, field.where)
    if "command" not in role:
        raise field.error("there is no command; add one, like `command: [python, train.py]`")
    with field.blamed():
        return RoleSpec(
            name=name(role_name),
            command=_command(role["command"]),
            tasks=role.get("tasks", whole(1, spec.MAX_TASKS), None),
            cpus=role.get("cpus", cpus, None),
            mem_bytes=role.get("mem", units.size_bytes, None),
            gpus=role.get("gpus", whole(0, spec.MAX_GPUS), 0),
            cpu_cap=role.get("cpu_cap", flag, False),
            env=_env(top["env"]) | _env(own["env"]) | _env(role["env"]),
            retry=_retry(role["retries"]),
            master=role.get("master", flag, False),
            total_cpus=role.get("total_cpus", _total_cpus, None),
            placement=role.get("placement", lambda text: _title(text).lower(), None),
            label=role.get("label", name, None),
            prefer=_places(role["prefer"]),
            require=_places(role["require"]),
        )


def cpus(text: str) -> float:
    return ceil(units.number(text, 0.001, spec.MAX_CPUS) * MILLI) / MILLI


def _total_cpus(text: str) -> float | Literal["all"]:
    return "all" if text.strip().lower() == "all" else cpus(text)


def _title(text: str) -> str:
    if not (re.match(spec.TITLE_PATTERN, text.strip()) and text.strip().isprintable()):
        raise InputError(f"{units.shown(text)} will not do; use 1 to 200 printable characters")
    return text.strip()


def _job_ids(text: str) -> list[str]:
    return [spec.job_id(part) for part in text.split(",")]


def _command(field: Field) -> tuple[str, ...]:
    if not isinstance(field.value, str):
        return tuple(item.parse(to_portable) for item in field.items())
    try:
        words = shlex.split(field.value)
        as_written = shlex.split(field.value, posix=False)
    except ValueError as error:
        raise field.error(
            f"cannot split it into words ({str(error).lower()}); write a list"
        ) from None
    uses_shell = any(
        each in _SHELL_OPERATORS or re.match(r"[^'\"]*\$[\w{(]", each) for each in as_written
    )
    if uses_shell or ("\n" in field.value.strip() and not any("\n" in each for each in words)):
        raise field.error("a command runs without a shell; for one, write [bash, -c, 'the script']")
    return tuple(map(to_portable, words))


def _env(field: Field) -> dict[str, str]:
    with field.blamed():
        return {
            to_portable(key): "" if value.value is None else value.parse(to_portable)
            for key, value in field.entries().items()
        }


def _retry(field: Field) -> RetryPolicy:
    count, default = whole(0, spec.MAX_RETRIES), RetryPolicy()
    if isinstance(field.value, str):
        return RetryPolicy(max=field.parse(or_unlimited(count)))
    keys = field.section(["max", "on", "platform_faults", "backoff", "max_backoff", "reset_after"])
    on: spec.RetryOn = keys.get("on", word("error", "any-failure", "any-exit"), default.on)
    return RetryPolicy(
        max=keys.get("max", or_unlimited(count), default.max),
        on=on,
        platform_faults=keys.get("platform_faults", count, default.platform_faults),
        backoff_s=keys.get("backoff", wait_s, default.backoff_s),
        max_backoff_s=keys.get("max_backoff", wait_s, default.max_backoff_s),
        reset_after_s=keys.get("reset_after", wait_s, default.reset_after_s),
    )


def _places(field: Field) -> Places:
    keys = field.section(["hosts", "racks"])
    return Places(keys.each("hosts", name), keys.each("racks", rack))


def rack(text: str) -> str:
    """Hadoop writes racks with a leading slash."""
    return name(text.strip().removeprefix("/"))
