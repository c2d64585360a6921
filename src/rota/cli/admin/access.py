"""rota login, token, certificate, backup"""

import re
import time
from pathlib import Path

import click

from rota.cli.render.terminal import json_option, print_json, print_table, say
from rota.client.admin import Admin, log_in
from rota.client.client import Client
from rota.host.home import Home
from rota.model import phrases
from rota.model.errors import InputError, choices
from rota.model.tokens import USER_NAME_PATTERN, NewToken, Role, TokenRequest


@click.command()
@click.argument("server", metavar="HOST:PORT[,HOST:PORT...]")
@click.option(
    "--token", envvar="ROTA_TOKEN", prompt=True, hide_input=True, help="Asked for if left out."
)
def login(server: str, token: str) -> None:
    """Use a server on the network from now on. Its admin gives you this command.

    \b
    Example:
      rota login head.example.org:7682 --token rota-user-...
    """
    home = Home.find()
    info = log_in(home, server, token)
    say(f"logged in as {info.name} ({info.role}); to log out, remove {home.client_settings}")


@click.group()
def token() -> None:
    """Make, list and revoke the tokens of users and nodes. For admins.

    \b
    Example:
      rota token create --user NAME
    """


@token.command()
@click.option(
    "--user", metavar="NAME", help="For a user. Root agents need an account of that name."
)
@click.option("--team", metavar="NAME|all", help="For each member of a team in the queue file.")
@click.option("--admin", metavar="NAME", help="For a user who may also run the cluster.")
@click.option("--node", metavar="NAME", help="For one node.")
@click.option("--join", is_flag=True, help="For any new nodes. It lasts a day by default.")
@click.option("--expires", metavar="DURATION", help="How long it is good for, such as 90d.")
@json_option
def create(
    user: str | None,
    team: str | None,
    admin: str | None,
    node: str | None,
    join: bool,
    expires: str | None,
    as_json: bool,
) -> None:
    """Make a token, and print the command that uses it.

    \b
    Examples:
      rota token create --user NAME --expires 90d
      rota token create --team vision > logins.txt
    """
    from rota.formats.fields import Field
    from rota.formats.units import seconds

    kinds: dict[Role, str | None] = {
        "user": user,
        "admin": admin,
        "node": node,
        "join": "any" if join else None,
    }
    stated = [(role, name) for role, name in kinds.items() if name]
    if len(stated) + bool(team) != 1:
        raise InputError(
            "say whom it is for, with one of --user, --team, --admin, --node and --join"
        )
    lifetime_s = Field(expires, "--expires").parse(seconds) if expires else None
    if team:
        _create_for_each(_members(team.strip().removeprefix("@")), lifetime_s, as_json)
        return
    made = Admin().create_token(TokenRequest(*stated[0], lifetime_s))
    (print_json if as_json else click.echo)(made if as_json else made.command)


def _members(team: str) -> list[str]:
    from rota.formats.queue_file import read_config

    teams = read_config(Client().config(), "the queue file")[0].teams
    if team not in teams and team != "all":
        hint = choices(team, teams) if teams else "list its members under `teams` in the queue file"
        raise InputError(f"there is no team {team[:60]!r}; {hint}")
    members = sorted(teams[team] if team in teams else frozenset[str]().union(*teams.values()))
    for name in (each for each in members if not re.match(USER_NAME_PATTERN, each)):
        raise InputError(f"{name[:60]!r} cannot have a token; correct the name in the queue file")
    if not members:
        raise InputError("that is nobody; list the members under `teams` in the queue file")
    return members


def _create_for_each(users: list[str], lifetime_s: float | None, as_json: bool) -> None:
    """What has been made is printed even if the rest fails, as a token is shown only once."""
    admin, made = Admin(), dict[str, NewToken]()
    try:
        for user in users:
            made[user] = admin.create_token(TokenRequest("user", user, lifetime_s))
    finally:
        if as_json:
            print_json(made)
        for user, each in () if as_json else made.items():
            click.echo(f"{user}\t{each.command}")


@token.command()
def show() -> None:
    """Print your own token, with which a program can call a service. Anyone may do this.

    \b
    Example:
      export OPENAI_API_KEY=$(rota token show)
    """
    click.echo(Admin().own_token())


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens that are good.

    \b
    Example:
      rota token list
    """
    found, now = Admin().tokens(), time.time()
    if as_json:
        print_json(found)
        return
    rows = (
        [
            each.id,
            each.role,
            each.name,
            phrases.duration(max(0, now - each.created_at)),
            f"in {phrases.duration(max(0, each.expires_at - now))}" if each.expires_at else "never",
        ]
        for each in found
    )
    print_table(["ID", "ROLE", "NAME", "AGE", "EXPIRES"], rows)


@token.command()
@click.argument("id", required=False)
@click.option("--user", metavar="NAME", help="Revoke all the tokens of this person.")
def revoke(id: str | None, user: str | None) -> None:
    """Revoke a token at once. Jobs that were submitted with it go on, but schedules need one.

    \b
    Examples:
      rota token revoke 3f9a1c0b7d2e
      rota token revoke --user NAME
    """
    if id and not user:
        Admin().revoke(id)
    elif user and not id:
        say(f"revoked {phrases.count(len(Client().revoke_tokens(user)), 'token')}")
    else:
        raise InputError("give either the id of a token, or --user NAME")


@click.command()
def certificate() -> None:
    """Print the certificates that this machine trusts, and that of the server's services.

    \b
    Example:
      rota certificate > ~/rota.pem && export SSL_CERT_FILE=~/rota.pem
    """
    import ssl

    own, trusted = Admin().certificate(), ssl.create_default_context().get_ca_certs(True)
    click.echo("".join([*map(ssl.DER_cert_to_PEM_cert, trusted), own]), nl=False)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
def backup(file: Path) -> None:
    """Copy the database and the logs into one archive, whether or not the server runs.

    Run it with the server's ROTA_HOME. To restore, unpack the archive into an empty one.

    \b
    Example:
      rota backup rota-backup.tar.gz
    """
    from rota.store.backup import back_up

    home = Home.find()
    back_up(home.database, home.logs, file)
    say(f"wrote {file} ({phrases.size(file.stat().st_size)}); it holds secrets, so keep it private")
