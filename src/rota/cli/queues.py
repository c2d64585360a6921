"""rota queues, usage, config"""

import time
from collections.abc import Iterator
from pathlib import Path

import click

from rota.cli.terminal import json_option, print_json, print_table, say, warn
from rota.client.client import Client
from rota.model import phrases, views
from rota.model.errors import AccessError, InputError, UnavailableError

_file = click.argument("file", type=click.Path(path_type=Path))


@click.command()
@json_option
def queues(as_json: bool) -> None:
    """Draw the queue tree, with each queue's guarantee, use and demand.

    \b
    Example:
      rota queues --json | jq '.[] | {path, used}'
    """
    found = Client().queues()
    if as_json:
        print_json(found)
        return
    rows = []
    for queue, name in zip(found, _branches([queue.path for queue in found]), strict=True):
        state = "" if queue.state == "running" else f" ({queue.state})"
        rows.append([f"{name}{state}", str(queue.jobs), *_load_cells(queue)])
        rows += [[_below(name, load.label), "", *_load_cells(load)] for load in queue.labels]
    print_table(["QUEUE", "JOBS", "GUARANTEE", "MAX", "USED", "DEMAND"], rows)
    warn([warning for queue in found for warning in queue.warnings])


def _load_cells(load: views.QueueLoad) -> list[str]:
    # The other resources follow from the percentage.
    guarantee = (
        f"{_percent(load.guaranteed_percent)} {_brief(load.guarantee).partition(' ')[0]}".strip()
    )
    used = _brief(
        views.to_amounts(views.to_resources(load.used) - views.to_resources(load.reserved))
    )
    reserved = f" +{_brief(load.reserved).partition(' ')[0]} held" if _brief(load.reserved) else ""
    return [guarantee, _percent(load.max_percent), f"{used}{reserved}".strip(), _brief(load.demand)]


def _brief(amount: views.Amounts) -> str:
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


@click.command()
@click.option(
    "--since", default="30d", show_default=True, metavar="WHEN", help="A date, or a time ago."
)
@click.option("--until", metavar="WHEN", help="Likewise. [default: now]")
@json_option
def usage(since: str, until: str | None, as_json: bool) -> None:
    """Report GPU, CPU and memory hours by user and queue.

    These are hours allocated, whether or not they were put to use.

    \b
    Examples:
      rota usage --since 7d
      rota usage --since 2026-01-01 --until 2026-02-01
    """
    start, end = _instant(since, "--since"), _instant(until, "--until") if until else None
    if end is not None and end <= start:
        raise InputError("--until is not later than --since; swap them")
    found = Client().usage(since=start, until=end)
    if as_json:
        print_json(found)
        return
    hours = [[each.gpu_hours, each.cpu_hours, each.mem_gib_hours] for each in found]
    names = [[each.queue.removeprefix("root."), each.user] for each in found]
    hours.append([sum(row[column] for row in hours) for column in range(3)])
    names.append(["total", ""])
    rows = (
        [*name, *(f"{each:,.2f}" for each in row)] for name, row in zip(names, hours, strict=True)
    )
    print_table(["QUEUE", "USER", "GPU-HOURS", "CPU-HOURS", "GIB-HOURS"], rows)


def _instant(text: str, option: str) -> float:
    from datetime import datetime

    from rota.formats.units import seconds

    try:
        return max(0, datetime.fromisoformat(text.strip()).timestamp())
    except (ValueError, OverflowError):
        try:
            return max(0, time.time() - seconds(text))
        except InputError:
            raise InputError(
                f"{option}: {text!r} is not a date like 2026-01-31, or a time ago like 7d"
            ) from None


@click.group()
def config() -> None:
    """Check, apply or convert a queue file.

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

        report = config_report(*read_config(read_text(file), str(file)), totals={})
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
@_file
def convert(file: Path) -> None:
    """Print a queue file as rota's YAML, with the same meaning.

    \b
    Example:
      rota config convert capacity-scheduler.xml > queues.yaml
    """
    from rota.formats.files import read_text
    from rota.formats.queue_file import read_config, to_yaml

    text = read_text(file)
    warn(read_config(text, str(file))[1])
    click.echo(to_yaml(text, str(file)), nl=False)


def _print_report(report: views.ConfigReport, as_json: bool) -> None:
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
    warn(report.warnings)
