"""sshare: each account's share, and under `order: usage` how it and its users stand."""

from collections.abc import Iterator

from rota.client.client import Client
from rota.model import cluster_views
from rota.slurm.parse.command_line import Option, read_options
from rota.slurm.partitions import CLUSTER, Site
from rota.slurm.report.tables import print_report, report_columns

OPTIONS = [
    *map(Option, ["U Users", "a all", "A accounts=", "u users=", "l long", "M clusters="]),
    *map(Option, ["o format=", "n noheader", "p parsable", "P parsable2"]),
]
_WIDTHS = {"Account": -20, "User": 10, "RawShares": 10, "NormShares": 11, "RawUsage": 11}
_WIDTHS |= {"NormUsage": 11, "EffectvUsage": 13, "FairShare": 10, "LevelFS": 10, "Cluster": 10}
_USUAL = "Account,User,NormShares,EffectvUsage,FairShare,LevelFS"


def run(words: list[str]) -> int:
    given, _ = read_options(words, OPTIONS)
    site, columns = Site(Client()), report_columns(given.get("format", _USUAL), _WIDTHS)
    me, accounts = site.client.whoami(), given.listed("accounts")
    rows = [*_tree(site, site.queues[0], None, me)]
    people = [each for each in rows if each["User"]]
    for place, row in enumerate(people):  # as in Slurm's fair tree, it is the user's rank
        row["FairShare"] = f"{1 - place / len(people):.6f}" * ("LevelFS" in row)
    is_only_mine = "Users" in given and not given.keys() & {"all", "users"}
    if is_only_mine:  # clients look here for each name that `--account` takes
        known = {each["Account"] for each in people if each["User"] == me}
        rows += ({"Account": each, "User": me} for each in site.accounts if each not in known)
    users = given.listed("users") or (None if "all" in given else [me])
    shown = (
        dict.fromkeys(_WIDTHS, "") | each | {"Cluster": CLUSTER}
        for each in rows
        if (users is None or each["User"] in users if each["User"] else "Users" not in given)
        if not accounts or each["Account"] in accounts
    )
    print_report(columns, shown, given)
    return 0


def _tree(
    site: Site, queue: cluster_views.Queue, standing: cluster_views.Standing | None, me: str
) -> Iterator[dict[str, str]]:
    """The queue's row, and then those below it, with the first to be served first."""
    name, share = site.account(queue), f"{(queue.guaranteed_percent or 0) / 100:.6f}"
    yield {"Account": name, "User": "", "NormShares": share} | _figures(standing)
    below = {each.user or each.queue: each for each in queue.standings}
    children = [each for each in site.queues if each.path.rpartition(".")[0] == queue.path]
    for child in sorted(
        children, key=lambda each: below[each.path].place if each.path in below else 0
    ):
        yield from _tree(site, child, below.get(child.path), me)
    if queue.leaf:
        if queue.is_open and me not in below:
            yield {"Account": name, "User": me} | (
                {"EffectvUsage": f"{0:.6f}", "LevelFS": "inf"} if below else {}
            )
        for each in sorted(queue.standings, key=lambda each: each.place):
            yield {"Account": name, "User": each.user or ""} | _figures(each)


def _figures(standing: cluster_views.Standing | None) -> dict[str, str]:
    if standing is None:
        return {}
    return {
        "NormShares": f"{standing.share:.6f}",
        "EffectvUsage": f"{standing.used:.6f}",
        "LevelFS": f"{standing.share / standing.used:.6f}" if standing.used else "inf",
    }
