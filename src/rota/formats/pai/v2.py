"""OpenPAI's job protocol 2, in YAML."""

import re

from rota.formats.fields import Field, Tree, flag
from rota.formats.files import check_size
from rota.formats.pai import common
from rota.formats.pai.common import Keys
from rota.formats.units import shown
from rota.model.errors import choices

_FETCHED = ("data", "script", "output")


def read(job: Keys) -> dict[str, Tree]:
    for key, expected in (("protocolVersion", "2"), ("type", "job")):
        if job.require(key).text().strip().lower() != expected:
            raise job[key].error(f"rota reads only {key}: {expected}")
    job.ignore("version", "contributor", "description")
    defaults, extras = job.part(job["defaults"]), job.part(job["extras"])
    gang = extras["gangAllocation"].parse(flag) if "gangAllocation" in extras else True
    needs = {_named(item): item for item in job["prerequisites"].items()}
    deployments = {_named(item): item for item in job["deployments"].items()}
    deployment = _look_up(defaults.get("deployment"), deployments).entries().get("taskRoles")
    roles = {
        name: _role(
            job, job.part(field), needs, deployment and deployment.entries().get(name), gang
        )
        for name, field in job.require("taskRoles").entries().items()
    }
    return {
        "name": job.require("name"),
        "queue": defaults.get("virtualCluster"),
        "gang": str(gang),
        "job_retries": common.retry_policy(job.get("jobRetryCount"), fancy=True),
        "roles": roles,
    }


def _role(job: Keys, role: Keys, needs: dict[str, Field], steps: Field | None, gang: bool) -> Tree:
    scope = {"parameters": job["parameters"], "secrets": job["secrets"]}
    for kind in _FETCHED:
        scope[kind] = _look_up(role.get(kind), needs)
        if kind in role:
            role.warn(role[kind], "it can be named in commands, but nothing is fetched or stored")
    around = role.part(steps or Field(None, role.field.where))
    commands = [
        *around["preCommands"].items(),
        *role.require("commands").items(),
        *around["postCommands"].items(),
    ]
    script = "\n".join(["set -e", *(_substituted(command, scope).strip() for command in commands)])
    size, instances = role.part(role.require("resourcePerInstance")), role.get("instances") or "1"
    image = role.get("dockerImage")
    return {
        "command": common.shell(script, role["commands"].where),
        "image": _look_up(image, needs).entries().get("uri") or image,
        "tasks": instances,
        "cpus": size.get("cpu"),
        "mem": common.mebibytes(size.get("memoryMB")),
        "gpus": size.get("gpu"),
        "ports": common.with_usual_ports(
            {label: common.ports(None, count) for label, count in size["ports"].entries().items()}
        ),
        "retries": None if gang else common.retry_policy(role.get("taskRetryCount"), fancy=True),
        **common.completion(
            role.part(role["completion"]), "minFailedInstances", "minSucceededInstances", instances
        ),
    }


def _named(item: Field) -> str:
    return Keys(item, []).require("name").text()


def _look_up(name: Field | None, named: dict[str, Field]) -> Field:
    if name is None:
        return Field(None, "")
    if name.text() not in named:
        hint = choices(name.text(), named) if named else "add it"
        raise name.error(f"the file defines nothing called {shown(name.text())}; {hint}")
    return named[name.text()]


def _substituted(command: Field, scope: dict[str, Field]) -> str:
    """Fills in references such as `<% $parameters.rate %>` and `<% $data.uri[0] %>`."""
    size = 0

    def value(reference: re.Match[str]) -> str:
        nonlocal size
        found = Field(scope, command.where)
        for step in re.findall(r"[^\s$.\[\]]+", reference[1]):
            if isinstance(found.value, dict):
                inside = found.value
            else:
                inside = {str(at): item for at, item in enumerate(found.items())}
            if step not in inside:
                raise command.error(
                    f"{shown(reference[0])} refers to nothing that the file defines"
                )
            found = inside[step]
        size += len(found.text())
        check_size(size, f"{command.where}, filled in,")
        return found.text()

    return re.sub(r"<%([^%<]{1,200})%>", value, command.text())
