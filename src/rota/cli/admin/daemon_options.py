"""The options of servers and agents, which several commands take."""

import os
import re
import shutil
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rota.cli.render.folding import folded
from rota.cli.render.terminal import warn
from rota.host.endpoints import HostPort
from rota.host.home import default_node_name
from rota.model.errors import InputError
from rota.model.node import (
    ALL_USERS,
    DEFAULT_IMAGE_CACHE_BYTES,
    DEFAULT_RACK,
    DEFAULT_WORK_DIR,
    MAX_TRUSTED_USERS,
    STAND_IN,
    Hooks,
    NodeOptions,
)
from rota.model.task_variables import VISIBLE_GPUS

if TYPE_CHECKING:
    from rota.model.config import Config
    from rota.server.main import ServerOptions

_GPU_ID = re.compile(r"0|[1-9][0-9]{0,3}|(GPU|MIG)-[0-9a-f-]{1,48}", re.IGNORECASE)

_RUNTIMES = ("apptainer", "singularity", "podman")
PATH_OPTIONS = ("config", "tls_cert", "tls_key", "gpu_topology", "work_dir")

NODE_OPTIONS = [
    click.option("--name", metavar="NAME", help="The node's name. [default: the host name]"),
    click.option("--cpus", metavar="N", help="Offer this many CPUs, whatever there are."),
    click.option("--mem", metavar="SIZE", help="Offer this much memory."),
    click.option("--gpus", metavar="N", help="Offer this many GPUs; stand-ins make up a lack."),
    click.option("--gpu-model", metavar="NAME", help="The model of the stand-ins."),
    click.option("--gpu-mem", metavar="SIZE", help="The memory of each stand-in."),
    click.option(
        "--gpu-ids",
        metavar="2,3|all",
        help="Offer only these, by number or UUID. [default: CUDA_VISIBLE_DEVICES, or all]",
    ),
    click.option("--gpu-topology", type=click.Path(), help="The output of `nvidia-smi topo -m`."),
    click.option("--address", metavar="HOST", help="Where other tasks reach this node's."),
    click.option(
        "--work-dir",
        type=click.Path(),
        help=f"Where snapshots and images are kept. [default: {DEFAULT_WORK_DIR}]",
    ),
    click.option(
        "--max-small-tasks",
        metavar="N",
        help="The most tasks of less than one CPU. [default: 256, or 4 for each CPU]",
    ),
    click.option(
        "--container-runtime",
        metavar="PROGRAM|none",
        help="What runs images. [default: apptainer, singularity or podman, if on the PATH]",
    ),
    click.option("--allow-mount", metavar="/data,...", help="Folders that containers may mount."),
    click.option(
        "--image-cache", metavar="SIZE", help="Room for each user's pulled images. [default: 50G]"
    ),
    click.option("--prolog", metavar="COMMAND", help="Run this before each task."),
    click.option("--epilog", metavar="COMMAND", help="Run this after each task."),
    click.option("--health-check", metavar="COMMAND", help="Take no work while this fails."),
    click.option("--health-every", metavar="DURATION", help="How often to check. [default: 1m]"),
    click.option(
        "--trust-users",
        metavar="NAME,...|all",
        help="If not root, also run these users' jobs, which gives them this account.",
    ),
    click.option(
        "--feature",
        metavar="NAME,...",
        multiple=True,
        callback=lambda _context, _option, given: ",".join(given) or None,
        help="What the node has, such as nvme, for jobs' --constraint.",
    ),
    click.option("--rack", metavar="NAME", help="The rack that the node is in."),
    click.option("--label", metavar="NAME", help="Keep the node for jobs that ask for this label."),
]
JOIN_OPTIONS = [
    click.option("--server", metavar="HOST:PORT", help="The server; for several, use commas."),
    click.option(
        "--token", help="As the server printed it. Both are remembered.", envvar="ROTA_NODE_TOKEN"
    ),
    click.option("--allow-root", is_flag=True, help="As root, also run the jobs of root."),
]
config_option = click.option(
    "--config", type=click.Path(path_type=Path), help="A queue file, to apply if it has changed."
)
hadoop_option = click.option(
    "--hadoop", metavar="HOST:PORT", help="Also speak YARN's protocols, such as on 127.0.0.1:8030."
)


def read_hadoop(text: str | None) -> HostPort | None:
    return HostPort.parse(text, default_port=8030) if text else None


def read_node_options(stated: dict[str, str | None]) -> NodeOptions:
    from rota.formats import fields, option_values, units
    from rota.formats.files import read_text
    from rota.formats.topology import read_topology
    from rota.model import features
    from rota.model.resources import to_milli
    from rota.model.values import MAX_GPUS, MAX_TASKS, title

    options = fields.options(stated)
    return NodeOptions(
        name=options.get("name", fields.name, default_node_name()),
        millicores=options.get("cpus", lambda text: to_milli(option_values.cpus(text)), None),
        mem_bytes=options.get("mem", units.size_bytes, None),
        gpus=options.get("gpus", fields.whole(0, MAX_GPUS), None),
        stand_in_model=options.get("gpu_model", title, STAND_IN),
        stand_in_mem_bytes=options.get("gpu_mem", units.size_bytes, None),
        gpu_ids=options.get("gpu_ids", _gpu_ids, _visible_gpus()),
        rack=options.get("rack", option_values.rack, DEFAULT_RACK),
        label=options.get("label", fields.name, None),
        features=options.get("feature", features.listed, ()),
        work_dir=options.get("work_dir", lambda path: str(Path(path).absolute()), DEFAULT_WORK_DIR),
        max_small_tasks=options.get("max_small_tasks", fields.whole(1, MAX_TASKS), None),
        address=options.get("address", fields.address, None),
        container_runtime=options.get("container_runtime", _runtime, default_runtime()),
        hooks=Hooks(
            options.get("prolog", str.strip, None),
            options.get("epilog", str.strip, None),
            options.get("health_check", str.strip, None),
            options.get("health_every", units.seconds, Hooks().health_every_s),
        ),
        trusted_users=options.get("trust_users", _users, ()),
        mountable=options.get("allow_mount", _folders, ()),
        image_cache_bytes=options.get("image_cache", units.size_bytes, DEFAULT_IMAGE_CACHE_BYTES),
        topology=options.get(
            "gpu_topology", lambda path: read_topology(read_text(Path(path)), path), None
        ),
    )


def for_another_process(stated: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, by their names, to mean the same in any folder and `PATH`."""
    given = {key: value for key, value in stated.items() if value not in (None, False)}
    given |= {key: str(Path(given[key]).absolute()) for key in PATH_OPTIONS if key in given}
    if "container_runtime" in given:
        given["container_runtime"] = _runtime(given["container_runtime"]) or "none"
    return {key.replace("_", "-"): value for key, value in given.items()}


def default_runtime() -> str | None:
    return next((_runtime(name) for name in _RUNTIMES if shutil.which(name)), None)


def _runtime(text: str) -> str | None:
    if (program := text.strip()).lower() == "none":
        return None
    if Path(program).name not in _RUNTIMES:
        raise InputError(f"give {', '.join(_RUNTIMES)}, the path of one of them, or none")
    if not (found := shutil.which(program)):
        raise InputError(f"{program} was not found; install it, or give its full path")
    return str(Path(found).absolute())


def _folders(text: str) -> tuple[str, ...]:
    from rota.model.values import MAX_MOUNTS

    folders = tuple(os.path.normpath(each.strip()) for each in text.split(","))
    if len(folders) > MAX_MOUNTS or not all(
        each[0] == "/" and each.isprintable() for each in folders
    ):
        raise InputError(f"give up to {MAX_MOUNTS} full paths with commas, as in /data,/scratch")
    return folders


def _users(text: str) -> tuple[str, ...]:
    from rota.model.tokens import USER_NAME_PATTERN

    if text.strip().lower() == ALL_USERS:
        return (ALL_USERS,)
    names = tuple(each.strip() for each in text.split(","))
    if len(names) > MAX_TRUSTED_USERS or not all(re.match(USER_NAME_PATTERN, n) for n in names):
        raise InputError(f"give up to {MAX_TRUSTED_USERS:,} users' names with commas, or all")
    return names


def _gpu_ids(text: str) -> tuple[str, ...] | None:
    if text.strip().lower() == "all":
        return None
    ids = tuple(each.strip() for each in text.split(","))
    if not all(map(_GPU_ID.fullmatch, ids)):
        raise InputError("give numbers or UUIDs as `nvidia-smi -L` shows them, with commas; or all")
    return ids


def _visible_gpus() -> tuple[str, ...] | None:
    """The GPUs that this process is confined to. As in CUDA, the list ends at an invalid entry."""
    for text in (os.environ[name] for name in VISIBLE_GPUS if name in os.environ):
        return tuple(takewhile(_GPU_ID.fullmatch, map(str.strip, text.split(","))))
    return None


def read_queue_file(path: Path) -> "Config":
    from rota.formats.files import read_text
    from rota.formats.queue_file import read_config

    config, warnings = read_config(read_text(path), str(path))
    warn(folded(warnings))
    return config


SERVER_OPTIONS = [
    config_option,
    click.option("--listen", metavar="HOST:PORT", help="Also serve the network, over TLS."),
    click.option(
        "--tls-cert", type=click.Path(path_type=Path), help="Your own certificate, as PEM."
    ),
    click.option(
        "--tls-key", type=click.Path(path_type=Path), help="Its key, if not in that file."
    ),
    click.option(
        "--service-address",
        metavar="HOST:PORT",
        help="Where services are called. [default: this host, at the port after that of --listen]",
    ),
    click.option("--shared", is_flag=True, help="Also serve every user of this machine."),
    click.option(
        "--database", metavar="URL", envvar="ROTA_DATABASE", help="postgresql://USER@HOST/NAME"
    ),
]


def read_server_options(
    config: Path | None,
    listen: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    shared: bool,
    database: str | None,
    hadoop: str | None = None,
    service_address: str | None = None,
) -> "ServerOptions":
    if (tls_cert and not listen) or (tls_key and not tls_cert):
        raise InputError("--tls-key needs --tls-cert, and that needs --listen")
    at = HostPort.parse(listen) if listen else None
    queues = read_queue_file(config) if config else None
    from rota.server.main import ServerOptions

    services = HostPort.parse(service_address, default_port=0) if service_address else None
    others = (shared, database, read_hadoop(hadoop), services)
    return ServerOptions(queues, at, tls_cert, tls_key, *others)
