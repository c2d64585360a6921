"""rota up, down, server, agent, nodes"""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from rota.cli.terminal import amounts, json_option, print_json, print_table, say, warn, with_options
from rota.client.address import find_server
from rota.client.admin import node_address
from rota.client.client import Client
from rota.host.endpoints import HostPort
from rota.host.home import Home, default_node_name
from rota.model import phrases, views
from rota.model.errors import InputError, RotaError
from rota.model.node import DEFAULT_RACK, DEFAULT_WORK_DIR, NodeOptions

if TYPE_CHECKING:
    from rota.model.config import Config
    from rota.server.main import ServerOptions

_NODE_OPTIONS = [
    click.option("--name", metavar="NAME", help="The node's name. [default: the host name]"),
    click.option("--cpus", metavar="N", help="Offer this many CPUs, whatever there are."),
    click.option("--mem", metavar="SIZE", help="Offer this much memory."),
    click.option("--gpus", metavar="N", help="Offer this many GPUs; stand-ins make up a lack."),
    click.option("--gpu-topology", type=click.Path(), help="The output of `nvidia-smi topo -m`."),
    click.option("--address", metavar="HOST", help="Where other tasks reach this node's."),
    click.option(
        "--work-dir",
        type=click.Path(),
        help=f"Where snapshots unpack. [default: {DEFAULT_WORK_DIR}]",
    ),
    click.option("--rack", metavar="NAME", help="The rack that the node is in."),
    click.option("--label", metavar="NAME", help="Keep the node for jobs that ask for this label."),
]
_config_option = click.option(
    "--config", type=click.Path(path_type=Path), help="A queue file, to replace the stored one."
)
_hadoop_option = click.option(
    "--hadoop", metavar="HOST:PORT", help="Also speak YARN's protocols, such as on 127.0.0.1:8030."
)


def _read_hadoop(text: str | None) -> HostPort | None:
    return HostPort.parse(text, default_port=8030) if text else None


def _read_node_options(stated: dict[str, str | None]) -> NodeOptions:
    from rota.formats import fields, job_file, units
    from rota.formats.files import read_text
    from rota.formats.topology import read_topology
    from rota.model.resources import to_milli
    from rota.model.spec import MAX_GPUS

    options = fields.options(stated)
    return NodeOptions(
        name=options.get("name", fields.name, default_node_name()),
        millicores=options.get("cpus", lambda text: to_milli(job_file.cpus(text)), None),
        mem_bytes=options.get("mem", units.size_bytes, None),
        gpus=options.get("gpus", fields.whole(0, MAX_GPUS), None),
        rack=options.get("rack", job_file.rack, DEFAULT_RACK),
        label=options.get("label", fields.name, None),
        work_dir=options.get("work_dir", lambda path: str(Path(path).absolute()), DEFAULT_WORK_DIR),
        address=options.get("address", fields.address, None),
        topology=options.get(
            "gpu_topology", lambda path: read_topology(read_text(Path(path)), path), None
        ),
    )


def _read_queue_file(path: Path) -> "Config":
    from rota.formats.files import read_text
    from rota.formats.queue_file import read_config

    config, warnings = read_config(read_text(path), str(path))
    warn(warnings)
    return config


@click.command()
@with_options(_NODE_OPTIONS)
@click.option("--reset", is_flag=True, help="Forget the options of the last start.")
@_config_option
@_hadoop_option
def up(config: Path | None, reset: bool, hadoop: str | None, **node_options: str | None) -> None:
    """Start your own cluster on this machine, in the background.

    `run` and `submit` do this when they need to. With no node options, the last ones hold.

    \b
    Examples:
      rota up
      rota up --cpus 16 --gpus 4 --config queues.yaml
    """
    from rota.client.embedded import Embedded

    home = Home.find()
    address = find_server(home)
    if address.origin:
        raise RotaError(
            f"you already have a server, at {address} (by {address.origin}), so none was started"
        )
    _read_node_options(node_options)
    _read_hadoop(hadoop)
    if config:
        _read_queue_file(config)
    stated = {
        key.replace("_", "-"): text.strip()
        for key, text in node_options.items()
        if text is not None
    }
    for path in stated.keys() & {"gpu-topology", "work-dir"}:
        stated[path] = str(Path(stated[path]).absolute())
    started = Embedded(home).up(stated if stated or reset else None, config, hadoop)
    online = [
        f"{node.name} has {amounts(node.total)}"
        for node in Client().nodes()
        if node.state == "online"
    ]
    say("; ".join([f"the cluster is {'up' if started else 'already up'}", *online[:3]]))


@click.command()
@click.option("--force", is_flag=True, help="Cancel the jobs that are running.")
def down(force: bool) -> None:
    """Stop your own cluster. Waiting jobs, history and logs are kept.

    \b
    Example:
      rota down --force
    """
    from rota.client.embedded import Embedded

    left = Embedded(Home.find()).down(force)
    warn(
        [f"job {job.id} may run on until its node joins again ({job.reason})" for job in left or []]
    )
    say("no cluster of your own is running" if left is None else "the cluster is down")


_SERVER_OPTIONS = [
    _config_option,
    click.option("--listen", metavar="HOST:PORT", help="Also serve the network, over TLS."),
    click.option(
        "--tls-cert", type=click.Path(path_type=Path), help="Your own certificate, as PEM."
    ),
    click.option(
        "--tls-key", type=click.Path(path_type=Path), help="Its key, if not in that file."
    ),
    click.option("--shared", is_flag=True, help="Also serve every user of this machine."),
    click.option(
        "--database", metavar="URL", envvar="ROTA_DATABASE", help="postgresql://USER@HOST/NAME"
    ),
]


def _read_server_options(
    config: Path | None,
    listen: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    shared: bool,
    database: str | None,
    hadoop: str | None = None,
) -> "ServerOptions":
    if (tls_cert and not listen) or (tls_key and not tls_cert):
        raise InputError("--tls-key needs --tls-cert, and that needs --listen")
    at = HostPort.parse(listen) if listen else None
    queues = _read_queue_file(config) if config else None
    from rota.server.main import ServerOptions

    return ServerOptions(queues, at, tls_cert, tls_key, shared, database, _read_hadoop(hadoop))


@click.command()
@with_options(_SERVER_OPTIONS)
@_hadoop_option
def server(**stated: Any) -> None:
    """Run the server in the foreground, with no node of its own.

    On PostgreSQL, a second server stands by and takes over when the first stops.

    \b
    Examples:
      rota server --config queues.yaml
      rota server --listen 0.0.0.0:7682 --shared
    """
    options = _read_server_options(**stated)
    from rota.server.main import run_server

    run_server(Home.find(), options)


@click.command()
@with_options(_SERVER_OPTIONS)
@click.option(
    "--kubeconfig",
    type=click.Path(path_type=Path),
    help="[default: this pod's account, or kubectl's]",
)
@click.option(
    "--namespace", metavar="NAME", help="For the pods of `rota submit`. [default: rota-jobs]"
)
@click.option("--lease-namespace", metavar="NAME", help="For the leader's Lease. [default: rota]")
@click.option("--rack-label", metavar="KEY", help="[default: topology.kubernetes.io/zone]")
@click.option("--gpu-resource", metavar="NAME", help="[default: nvidia.com/gpu]")
@click.option(
    "--gang-patience",
    metavar="DURATION",
    help="How long a gang may stay partly bound. [default: 1m]",
)
def kube(kubeconfig: Path | None, **stated: Any) -> None:
    """Run the server in the foreground, as a scheduler for Kubernetes.

    It places the pods whose schedulerName is rota, and runs submitted jobs as pods.

    \b
    Example:
      rota kube --config queues.yaml
    """
    from rota.formats import fields
    from rota.kube.settings import KubeSettings

    names = ("namespace", "lease_namespace", "rack_label", "gpu_resource", "gang_patience")
    own, default = fields.options({name: stated.pop(name) for name in names}), KubeSettings()
    settings = KubeSettings(
        kubeconfig,
        own.get("namespace", fields.name, default.namespace),
        own.get("lease_namespace", fields.name, default.lease_namespace),
        own.get("rack_label", str.strip, default.rack_label),
        own.get("gpu_resource", str.strip, default.gpu_resource),
        own.get("gang_patience", fields.wait_s, default.gang_patience_s),
    )
    options = _read_server_options(**stated)
    try:
        from rota.server.kube import run_kube
    except ModuleNotFoundError:
        raise RotaError("this needs an extra; install rota as `pip install '.[kube]'`") from None
    run_kube(Home.find(), options, settings)


@click.command()
@with_options(_NODE_OPTIONS)
@click.option("--server", metavar="HOST:PORT", help="The server; for several, use commas.")
@click.option(
    "--token", help="As the server printed it. Both are remembered.", envvar="ROTA_NODE_TOKEN"
)
@click.option("--allow-root", is_flag=True, help="As root, also run the jobs of root.")
def agent(
    server: str | None, token: str | None, allow_root: bool, **node_options: str | None
) -> None:
    """Offer this machine as a node, in the foreground.

    As root, it runs each task as its submitter. Otherwise it runs all as itself. Stopping the
    agent leaves its tasks running; the next one of that name takes them over.

    \b
    Examples:
      rota agent --server head.example.org:7682 --token rota-join-...
      rota agent --name rig2 --cpus 8 --gpus 4
    """
    options, home = replace(_read_node_options(node_options), allow_root=allow_root), Home.find()
    address = node_address(home, options.name, server, token)
    from rota.agent.main import run_agent

    run_agent(home, address, options)


@click.command()
@json_option
def nodes(as_json: bool) -> None:
    """List the nodes, with what is in use on each.

    \b
    Example:
      rota nodes --json | jq '.[].devices'
    """
    found = Client().nodes()
    if as_json:
        print_json(found)
    elif found:
        print_table(
            ["NAME", "STATE", "CPUS", "MEMORY", "GPUS", "TASKS", "NOTES"], map(_node_row, found)
        )
    else:
        say("no node has joined; start one with `rota agent`")


def _node_row(node: views.Node) -> list[str]:
    used, total = node.used, node.total
    notes = [
        f"{count} x {model}" for model, count in Counter(gpu.model for gpu in node.devices).items()
    ]
    notes += [f"GPU {gpu.index} is {gpu.unavailable}" for gpu in node.devices if gpu.unavailable]
    notes += filter(None, [node.reason])
    notes += [f"rack {node.rack}"] * (node.rack != DEFAULT_RACK)
    notes += [f"label {node.label}"] * bool(node.label)
    return [
        node.name,
        node.state,
        f"{used.cpus:g}/{total.cpus:g}",
        f"{phrases.size(used.mem_bytes)}/{phrases.size(total.mem_bytes)}",
        f"{used.gpus:g}/{total.gpus:g}",
        str(node.tasks),
        "; ".join(notes),
    ]
