"""Job files, and the options that stand in for one or override it."""

import re
import shlex
from collections.abc import Iterator, Mapping
from functools import partial
from math import ceil
from posixpath import join, normpath
from typing import Any, get_args

from msgspec.structs import asdict, replace

from rota.formats import host_lists, units
from rota.formats.fields import Field, Section, name, whole, word
from rota.formats.option_values import places, read_fields, retry_policy
from rota.formats.paths import in_linux_form, in_own_form
from rota.formats.sweeps import read_array, read_sweep, with_settings
from rota.model import phrases, spec, values
from rota.model.errors import InputError, choices
from rota.model.file_patterns import Writer
from rota.model.job_ids import job_and_task
from rota.model.options import options_of
from rota.model.placeholders import names_in
from rota.model.requests import Update
from rota.model.resources import MILLI
from rota.model.role_spec import SCRIPT, Mount, Places, RetryPolicy, RoleSpec
from rota.model.spec import Dependency, JobSpec
from rota.model.submitter import Submitter
from rota.model.text import to_portable
from rota.model.values import title

_JOB_KEYS = options_of(JobSpec)
# At the top of a file, these are the defaults of every role.
_ROLE_KEYS = options_of(RoleSpec)
_ALIASES = {
    "memory": "mem",
    "ram": "mem",
    "gpu_memory": "gpu_mem",
    "vram": "gpu_mem",
    "cores": "cpus",
    "cmd": "command",
    "environment": "env",
    "instances": "tasks",
    "replicas": "tasks",
    "timeout": "time",
    "time_limit": "time",
    "workdir": "cwd",
    "matrix": "grid",
    "sweep": "grid",
    "mount": "mounts",
    "volumes": "mounts",
    "presets": "preset",
    "license": "licenses",
    "features": "constraint",
}
_CONDITIONS: dict[str, spec.Condition] = {
    "after": "success",
    "after_any": "any",
    "after_failure": "failure",
    "after_each": "each",
    "after_start": "start",
}
_AS_PLACEHOLDERS = Writer(
    "{id}", "{id}", "{index}", "{name}", None, "{node}", None, "{index}", None
)
_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>"}


def read_job(
    file: Field,
    options: Mapping[str, Field],
    cwd: str,
    env: Mapping[str, str],
    umask: int,
    base: JobSpec | None = None,
    submitter: Submitter | None = None,
) -> JobSpec:
    """The job that a file and options describe. `options` win over the file, in every role.

    `cwd`, `env` and `umask` are the submitter's. What is not stated is taken from `base`, which is
    a job of one role that was not read from a file.
    """
    top = file.section(_JOB_KEYS | _ROLE_KEYS, _ALIASES)
    job = Section({**top.fields, **options}, top.where)
    written = job["roles"].entries() or {values.DEFAULT_ROLE: Field(None, file.where)}
    if len(written) > values.MAX_ROLES:
        raise job["roles"].error(f"a job has at most {values.MAX_ROLES} roles")
    if len(written) > 1 and "command" in options:
        raise file.error("it has several roles, so it cannot be given a command as well")
    role_bytes = sum(job[key].size for key in job.fields.keys() & _ROLE_KEYS)
    if len(written) * role_bytes > values.MAX_REQUEST_BYTES:
        raise file.error(
            f"the job is over {phrases.size(values.MAX_REQUEST_BYTES)}, with its command and "
            "variables written out for each role; pass inputs in a file"
        )
    roles = [_role(*each, top, options, cwd, env, base) for each in written.items()]
    sweep = read_sweep(job, in_own_form(cwd))
    folder = join(cwd, job.get("cwd", partial(_from_home, env), ".")).removesuffix("/.") or "/"
    fields = read_fields(
        JobSpec,
        job,
        roles=None,
        array=None,
        sweep=sweep,
        cwd=to_portable(folder),
        avoid=_avoided(job, base),
        depends_on=tuple(_dependencies(job, base)),
        output=job.get("output", partial(_file_pattern, env, sweep), None),
        error=job.get("error", partial(_file_pattern, env, sweep), None),
        notify=frozenset(each for some in job.each("notify", _occasions) for each in some),
    )
    if "array" in job or not (base and base.array):
        fields["array"] = read_array(job, sweep)
    if "time" in job:
        fields["no_time_limit"] = fields["time_s"] is None
    if submitter:
        stated = job.get("cwd", lambda text: to_portable(in_linux_form(text)), None)
        fields["submitter"] = replace(submitter, stated_cwd=stated)
    unstated = (
        asdict(base) if base else {"cwd": to_portable(cwd), "env": values.portable_variables(env)}
    )
    with file.blamed():
        fields["roles"] = tuple(with_settings(role, sweep) if sweep else role for role in roles)
        read = JobSpec(**unstated | fields | {"umask": umask})
    return _with_retries(read, retry_policy(job["retries"]), overrides="retries" in options)


def _avoided(job: Section, base: JobSpec | None) -> Places:
    """`exclude` adds nodes to those of `avoid`, so a flag does not undo what a file says."""
    stated = places(job["avoid"]) if "avoid" in job else base.avoid if base else Places()
    excluded = [each for some in job.each("exclude", _node_names) for each in some]
    return Places(tuple(dict.fromkeys([*stated.hosts, *excluded])), stated.racks)


def _node_names(text: str) -> list[str]:
    if len(found := host_lists.hosts(text)) > values.MAX_PLACES:
        raise InputError(f"name at most {values.MAX_PLACES:,} nodes")
    return [*map(name, found)]


def read_update(stated: Section) -> Update:
    """The change that the options of `rota update` describe."""
    fields = read_fields(
        Update,
        stated,
        time_s=stated.get("time", units.time_limit_s, None) or "unlimited",
        max_running=stated.get("array", _cap, None),
        gpus=None,
    )
    fields |= _gpu_fields(stated)
    fields["gpu_models"] = fields.get("gpu_models") or None
    return Update(**fields)


def _cap(text: str) -> int:
    if not re.fullmatch(r"%?[0-9]+", text.strip()):
        raise InputError("only the number of tasks that run at a time can change; write it like %4")
    return whole(1, values.MAX_TASKS)(text.strip().removeprefix("%"))


def _with_retries(job: JobSpec, policy: RetryPolicy | None, overrides: bool) -> JobSpec:
    """Stated for the job as a whole, `retries` restart a gang whole, and other tasks one by one."""
    if policy is None:
        return job
    if job.is_gang:
        return replace(job, retry=policy if overrides else job.retry or policy)
    roles = tuple(
        replace(role, retry=policy if overrides else role.retry or policy) for role in job.roles
    )
    return replace(job, roles=roles)


def _role(
    role_name: str,
    field: Field,
    top: Section,
    options: Mapping[str, Field],
    cwd: str,
    env: Mapping[str, str],
    base: JobSpec | None,
) -> RoleSpec:
    own = field.section(_ROLE_KEYS, _ALIASES, _JOB_KEYS)
    role = Section({**top.fields, **own.fields, **options}, field.where)
    if not (base or "command" in role or "script" in role):
        raise field.error("there is no command; add one, like `command: [python, train.py]`")
    unstated: dict[str, Any] = asdict(base.roles[0]) if base else {"command": (SCRIPT,)}
    least, most = role.get("tasks", _tasks, (None, None))
    with field.blamed():
        fields = read_fields(
            RoleSpec,
            role,
            command=_command(role["command"]),
            script=role.get("script", _script, None),
            tasks=most,
            gpus=None,
            image=role.get("image", lambda text: _from_home(env, text.strip()), None) or None,
            mounts=role.each("mounts", partial(_mount, cwd, env)),
            env=unstated.get("env", {}) | _env(top["env"]) | _env(own["env"]) | _env(role["env"]),
            retry=retry_policy(own["retries"]),
            placement=role.get("placement", lambda text: title(text).lower(), None),
        )
        fields |= _gpu_fields(role) | {"name": name(role_name), "min_tasks": least}
        return RoleSpec(**unstated | fields)


def _gpu_fields(stated: Section) -> dict[str, Any]:
    """The fields that `gpus` sets. It may name a model too, which comes before the others."""
    if "gpus" not in stated:
        return {}
    model, gpus = stated["gpus"].parse(_gpus)
    if model is None:
        return {"gpus": gpus}
    return {"gpus": gpus, "gpu_models": (model, *stated.each("gpu_models", title))}


def _tasks(text: str) -> tuple[int | None, int]:
    """A number, or a range such as `2-8`."""
    count = whole(1, values.MAX_TASKS)
    if ends := re.fullmatch(r"\s*([0-9]+)\s*-\s*([0-9]+)\s*", text):
        if count(ends[1]) > count(ends[2]):
            raise InputError(f"a range goes from fewer to more; write {ends[2]}-{ends[1]}")
        return count(ends[1]), count(ends[2])
    return None, count(text)


def _gpus(text: str) -> tuple[str | None, float]:
    """A number, or as in Slurm, a model and a number: `a100:2`, `gpu:a100:2`."""
    model, _, text = re.sub(r"(?i)^\s*gpu:", "", text).rpartition(":")
    gpus = units.number(text, 0, values.MAX_GPUS)
    if gpus > 1 and gpus % 1:
        raise InputError(f"{text.strip()} will not do; give whole GPUs, or a fraction of one")
    return title(model) if model else None, ceil(gpus * MILLI) / MILLI


def _mount(cwd: str, env: Mapping[str, str], text: str) -> Mount:
    """`SOURCE[:TARGET][:ro]`. The source is read as a shell in `cwd` would read it."""
    parts = text.strip().split(":")
    if in_linux_form(text.strip()).startswith(f"/{parts[0]}:"):
        raise InputError(f"{units.shown(text)} is on this machine; name a path of the cluster")
    mode = parts.pop().lower() if parts[1:] and parts[-1].lower() in ("ro", "rw") else "rw"
    if len(parts) > 2 or not all(parts):
        raise InputError(f"{units.shown(text)} will not do; write /data, /data:/mnt or /data:ro")
    source = to_portable(normpath(join(cwd, _from_home(env, parts[0]))))
    return Mount(source, to_portable(parts[1]) if parts[1:] else source, mode == "ro")


def _file_pattern(env: Mapping[str, str], sweep: spec.Sweep | None, text: str) -> str:
    """Slurm's `%j` and its like become rota's placeholders."""

    def placeholder(found: re.Match[str]) -> str:
        if (filled := _AS_PLACEHOLDERS.file_name(found[0])) == found[0]:
            raise InputError(f"{found[0]} stands for nothing; use {{id}}, {{name}} or {{index}}")
        return filled

    pattern = re.sub("%(.?)", placeholder, _from_home(env, text.strip()))
    known = ["id", "name", "role", "index", "attempt", "node", *(sweep.values if sweep else ())]
    for unknown in names_in([pattern]) - {*known}:
        raise InputError(f"{{{unknown}}} stands for nothing; {choices(unknown, known)}")
    if not pattern or pattern.endswith("/"):
        raise InputError("give the name of a file, like logs/{name}-{id}.out")
    return to_portable(pattern)


def _script(text: str) -> str:
    return to_portable(text if text.startswith("#!") else f"#!/bin/sh\n{text}")


def _occasions(text: str) -> list[values.Occasion]:
    return [word(*get_args(values.Occasion))(each) for each in text.split(",")]


def _from_home(env: Mapping[str, str], path: str) -> str:
    return re.sub("^~(?=/|$)", lambda _: env.get("HOME", "~"), in_linux_form(path))


def _dependencies(job: Section, base: JobSpec | None) -> Iterator[Dependency]:
    for key, on in _CONDITIONS.items():
        if base and key not in job:
            yield from (each for each in base.depends_on if each.on == on)
        for found in job.each(key, partial(_jobs_named, on)):
            yield from found


def _jobs_named(on: spec.Condition, text: str) -> list[Dependency]:
    """With commas between them, or as Slurm writes them: `afterok:12:13,afterany:14`."""
    found = []
    for part in map(str.strip, re.split("[,:]", text)):
        if part in spec.SLURMS_CONDITIONS:
            on = spec.SLURMS_CONDITIONS[part]
        elif part.isalpha() and part.startswith(("after", "singleton")):
            hint = (
                "use --singleton" if part == "singleton" else choices(part, spec.SLURMS_CONDITIONS)
            )
            raise InputError(f"{part} is no condition; {hint}")
        else:
            id, task = job_and_task(part)
            found.append(Dependency(id, on, task))
    return found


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
