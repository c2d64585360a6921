"""What `rota doctor` checks of a Linux machine: its state, its GPUs and a cluster of its own."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rota.cli.cluster.findings import Finding
from rota.host import cgroups, locks, scopes
from rota.host.folders import is_on_network
from rota.host.home import Home

if TYPE_CHECKING:
    from rota.agent.machine.gpus.cards import Survey


def of_this_machine(home: Home) -> list[Finding]:
    return [*_home(home), *_database(home), *of_gpus(with_checks=False)]


def of_own_cluster(home: Home) -> Iterator[Finding]:
    if scopes.ends_at_logout():
        risk = "your own cluster may be stopped when you log out; run `loginctl enable-linger`"
        yield Finding("note", "logout", risk)
    if not home.socket.exists():
        yield _limits_to_expect()
        if pid := locks.holder(home.server_lock):
            problem = f"process {pid} runs, but not at {home.socket}; see its log, or end it"
            yield Finding("problem", "server", problem)
        else:
            yield Finding("note", "server", "none is running; `rota run` will start your own")


def _home(home: Home) -> Iterator[Finding]:
    problem = _home_problem(home)
    yield Finding("problem" if problem else "ok", "home", problem or str(home.path))


def _home_problem(home: Home) -> str | None:
    path, settings = home.path, home.client_settings
    if path.exists() and not os.access(path, os.W_OK):
        return f"{path} cannot be written; set ROTA_HOME to a folder of yours"
    if home.database.exists() and is_on_network(path):
        return f"{path} is on a network file system; set ROTA_HOME to a local disk"
    if settings.exists() and settings.stat().st_mode & 0o077:
        return f"others can read {settings}; `chmod 600` it"
    return None


def _database(home: Home) -> Iterator[Finding]:
    import sqlite3

    from rota.store.integrity import find_damage

    if os.access(home.database, os.W_OK):
        try:
            damage = find_damage(home.database)
        except sqlite3.Error as error:
            damage = f"{home.database} cannot be checked: {error}"
        yield Finding("problem" if damage else "ok", "database", damage or str(home.database))


def of_gpus(with_checks: bool) -> Iterator[Finding]:
    """As an agent that was started here would find them."""
    from rota.agent.machine.gpus.survey import GpuWatch

    survey = GpuWatch().look(patience_s=180 if with_checks else 20)
    if survey.is_pending:
        yield Finding("note", "GPUs", "the driver is slow to start; turn on its persistence mode")
    elif survey.problem:
        yield Finding("problem", "GPUs", f"the driver says: {survey.problem}")
    elif cards := [card for card in survey.cards if not card.is_split]:
        yield Finding("ok", "GPUs", f"{len(cards)} on this machine")
    else:
        hint = "; for AMD's, install ROCm and rota's `amd` extra" * Path("/dev/kfd").exists()
        yield Finding("note", "GPUs", f"0 on this machine{hint}")
    for card in survey.cards:
        if card.fault:
            yield Finding("problem", f"GPU {card.number}", f"is {card.fault}")
    if with_checks and survey.cards:
        yield from _checks(survey)
        yield from _containers(survey)


def _containers(survey: "Survey") -> Iterator[Finding]:
    from rota.agent.containers.readiness import container_problem
    from rota.cli.admin.daemon_options import default_runtime

    if program := default_runtime():
        problem = container_problem(program, survey.maker)
        yield Finding("note" if problem else "ok", "containers", problem or f"{program} is ready")


def _checks(survey: "Survey") -> Iterator[Finding]:
    from rota.agent.machine.device_locks import gpu_locks
    from rota.agent.machine.gpus.checks import Check

    locks, checks = gpu_locks(), []
    for card in (each for each in survey.cards if not (each.fault or each.is_split)):
        if card.computing or locks.get(card.uuid or ""):
            yield Finding("note", f"GPU {card.number}", "is in use, so it was not tested")
        else:
            try:
                checks.append((card, Check(survey, card)))
            except OSError as error:
                yield Finding("problem", f"GPU {card.number}", f"cannot be tested: {error}")
    while any(check.verdict is None for _, check in checks):
        time.sleep(0.02)
    for card, check in checks:
        about, fabric = (
            f"GPU {card.number}",
            "; Fabric Manager has not set it up" * card.awaits_fabric,
        )
        if not check.has_library:
            yield Finding("problem", about, f"cannot be tested: {check.verdict}{fabric}")
        elif check.verdict:
            hint = "an agent withholds it at its next check, and `rota node drain --gpu` at once"
            yield Finding("problem", about, f"fails its check: {check.verdict}{fabric}; {hint}")
        else:
            yield Finding("ok", about, f"{card.model}: data came back from it unchanged")


def _limits_to_expect() -> Finding:
    groups = cgroups.own_groups()
    group, problem = groups.get("memory"), scopes.why_no_scope(groups)
    if problem is None or (group and not group.v2 and os.access(group.folder, os.W_OK)):
        return Finding("ok", "limits", "tasks would have cgroups")
    return Finding("note", "limits", f"memory would be polled, as {problem}")
