"""rota queues, config"""

from collections.abc import Iterator
from itertools import starmap
from pathlib import Path

import click

from rota.cli.render.folding import folded
from rota.cli.render.terminal import clock, json_option, print_json, print_table, say, warn
from rota.client.client import Client
from rota.formats.host_lists import host_list
from rota.host.system import IS_LINUX
from rota.model import cluster_views, phrases
from rota.model.amounts import Amounts, to_amounts, to_resources
from rota.model.errors import AccessError, UnavailableError

_file = click.argument("file", type=click.Path(path_type=Path))


@click.command()
@json_option
def queues(as_json: bool) -> None:
    """Draw the queue tree, with each queue's guarantee, use and demand.

    \b
    Example:
      rota queues --json | jq '.[] | {path, used}'
    """
    found = (client := Client()).queues()
    if as_json:
        print_json(found)
        return
    rows = []
    for queue, name in zip(found, _branches([queue.path for queue in found]), strict=True):
        state = "" if queue.state == "running" else f" ({queue.state})"
        rows.append([f"{name}{state}", str(queue.jobs), *_load_cells(queue)])
        rows += [[_below(name, load.label), "", *_load_cells(load)] for load in queue.labels]
    print_table(["QUEUE", "JOBS", "GUARANTEE", "MAX", "USED", "DEMAND"], rows)
    if budgets := [_budget_row(queue, each) for queue in found for each in queue.budgets]:
        click.echo()
        print_table(["BUDGET OF", "USER", "GPU-HOURS", "RENEWS", "NOTES"], budgets)
    if standings := [each for queue in found for each in queue.standings if each.out_of > 1]:
        click.echo()
        print_table(
            ["STANDING OF", "USER", "SHARE", "RECENT USE", "PLACE"], map(_standing_row, standings)
        )
    if presets := client.presets():
        click.echo()
        print_table(["PRESET", "NODES", "MAX TIME", "NOTES"], starmap(_preset_row, presets.items()))
    if licenses := found[0].licenses:
        click.echo()
        print_table(
            ["LICENSE", "IN USE"], ([e.name, f"{e.used:,} of {e.total:,}"] for e in licenses)
        )
    warn([warning for queue in found for warning in queue.warnings])


def _standing_row(standing: cluster_views.Standing) -> list[str]:
    return [
        standing.queue.removeprefix("root."),
        standing.user or "(all)",
        f"{standing.share:.0%}",
        f"{standing.used:.0%}",
        f"{standing.place} of {standing.out_of}",
    ]


def _preset_row(name: str, preset: cluster_views.Preset) -> list[str]:
    notes = {
        "default": preset.default,
        "QOS": preset.qos,
        "spare capacity only": preset.spare,
        "whole nodes": preset.whole_node,
        "stopped": preset.stopped,
        "not for you": not preset.is_open,
    }
    return [
        name,
        "all" if preset.nodes is None else phrases.shortened(host_list(preset.nodes)) or "none",
        phrases.duration(preset.max_time_s) if preset.max_time_s else "",
        ", ".join(words for words, applies in notes.items() if applies),
    ]


def _budget_row(queue: cluster_views.Queue, budget: cluster_views.Budget) -> list[str]:
    over = "spent: jobs with GPUs " + ("wait" if budget.over == "wait" else "only borrow")
    return [
        queue.path.removeprefix("root."),
        budget.user or "(all)",
        f"{round(budget.spent_gpu_hours, 3):,g} of {budget.gpu_hours:,g} a {budget.per}",
        clock(budget.renews_at),
        over if budget.spent_gpu_hours >= budget.gpu_hours else "",
    ]


def _load_cells(load: cluster_views.QueueLoad) -> list[str]:
    # The other resources follow from the percentage.
    guarantee = (
        f"{_percent(load.guaranteed_percent)} {_brief(load.guarantee).partition(' ')[0]}".strip()
    )
    used = _brief(to_amounts(to_resources(load.used) - to_resources(load.reserved)))
    reserved = f" +{_brief(load.reserved).partition(' ')[0]} held" if _brief(load.reserved) else ""
    return [guarantee, _percent(load.max_percent), f"{used}{reserved}".strip(), _brief(load.demand)]


def _brief(amount: Amounts) -> str:
    mem = phrases.size(amount.mem_bytes).replace(" ", "").removesuffix("iB")
    parts = (
        (amount.gpus, f"{amount.gpus:g}gpu"),
        (amount.cpus, f"{amount.cpus:g}cpu"),
        (amount.mem_bytes, mem),
    )
    return " ".join(text for some, text in parts if some)


def _percent(share: float | None) -> str:
    return "by cluster size" if share is None else f"{share:.4g}%"


def _branches(paths: list[str]) -> Iterator[str]:
    """The lines of a tree, from paths in which each parent comes before its children."""
    known = set(paths)

    def parent_of(path: str) -> str:
        while (path := path.rpartition(".")[0]) and path not in known:
            pass  # a draining queue may have lost its own parent
        return path

    last_child = {parent_of(path): path for path in paths}
    stems = {"": ""}
    for path in paths:
        parent = parent_of(path)
        twig, stem = (
            ("", "") if not parent else ("└ ", "  ") if last_child[parent] == path else ("├ ", "│ ")
        )
        stems[path] = stems[parent] + stem
        yield f"{stems[parent]}{twig}{path.removeprefix(f'{parent}.')}"


def _below(branch: str, label: str | None) -> str:
    stem = branch[: len(branch) - len(branch.lstrip("│├└ "))]
    return f"{stem.replace('├', '│').replace('└', ' ')}  @{label}"


@click.group()
def config() -> None:
    """Check, apply, show or convert a queue file.

    Each takes rota's YAML or Hadoop's capacity-scheduler.xml.

    \b
    Example:
      rota config check queues.yaml && rota config apply queues.yaml
    """


@config.command()
@_file
@json_option
def check(file: Path, as_json: bool) -> None:
    """Show what a queue file would give each queue. It needs no cluster.

    \b
    Example:
      rota config check capacity-scheduler.xml
    """
    try:
        report = Client().apply_config(file, dry_run=True)
    except (UnavailableError, AccessError):
        from rota.formats.files import read_text
        from rota.formats.queue_file import read_config
        from rota.scheduler.explain.nodes_and_queues import config_report

        read, warnings = read_config(read_text(file), str(file))
        if IS_LINUX:  # another system has none of the cluster's accounts
            from rota.host.callers import strangers

            warnings = [*warnings, *strangers(read)]
        report = config_report(read, warnings, totals={})
    _print_report(report, as_json)


@config.command()
@_file
@json_option
def apply(file: Path, as_json: bool) -> None:
    """Replace the running cluster's queue file. A bad one changes nothing.

    \b
    Example:
      rota config apply queues.yaml
    """
    _print_report(Client().apply_config(file), as_json)
    say(f"applied {file}")


@config.command()
def show() -> None:
    """Print the queue file that is in force. For admins, as it may hold secrets.

    \b
    Example:
      rota config show > queues.yaml
    """
    if text := Client().config():
        click.echo(text, nl=False)
    else:
        say("no queue file has been applied, so there is one queue and no limit")


@config.command()
@_file
@click.option(
    "--accounts",
    metavar="FILE",
    type=click.Path(path_type=Path),
    multiple=True,
    help="With slurm.conf: the output of `sacctmgr dump` or `sacctmgr -P show`.",
)
def convert(file: Path, accounts: tuple[Path, ...]) -> None:
    """Print slurm.conf or capacity-scheduler.xml as a queue file.

    \b
    Examples:
      rota config convert /etc/slurm/slurm.conf --accounts dump.cfg > queues.yaml
      rota config convert capacity-scheduler.xml > queues.yaml
    """
    from rota.formats.files import read_text
    from rota.formats.queue_file import is_slurm_conf, read_config, to_yaml
    from rota.slurm.convert.queue_file import convert as from_slurm

    text = read_text(file)
    if accounts or file.name == "slurm.conf" or is_slurm_conf(text):
        converted, warnings = from_slurm(file, accounts)
    else:
        warnings, converted = read_config(text, str(file))[1], to_yaml(text, str(file))
    warn(folded(warnings))
    click.echo(converted, nl=False)


def _print_report(report: cluster_views.ConfigReport, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    rows = []
    for queue, name in zip(
        report.queues, _branches([each.path for each in report.queues]), strict=True
    ):
        for share in [queue, *queue.labels]:
            title = _below(name, share.label) if share.label else name
            rows.append([title, _percent(share.guaranteed_percent), _percent(share.max_percent)])
    print_table(["QUEUE", "GUARANTEE", "MAX"], rows)
    warn(folded(report.warnings))
