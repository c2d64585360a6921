"""The parts of a running server, and how each route and chore gets those that it needs.

A route or chore asks for a part by annotating a parameter with the part's class. The parts are
bound once, at the start, so they cost a request nothing.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any

from rota.host.home import Home
from rota.model.pods import Kubernetes
from rota.server.access.gate import Identities
from rota.server.access.keyring import Keyring
from rota.server.access.permissions import Permissions
from rota.server.access.sessions import Sessions
from rota.server.access.throttle import Throttle
from rota.server.after_commit import AfterCommit
from rota.server.dashboard.ports import Ports
from rota.server.jobs.edits import Edits
from rota.server.jobs.intake import Intake
from rota.server.jobs.lister import Lister
from rota.server.jobs.per_user_limits import Allowances
from rota.server.jobs.schedules import Schedules
from rota.server.jobs.slow_work import SlowWork
from rota.server.jobs.start_times import StartTimes
from rota.server.jobs.viewer import ServedTasks, Viewer
from rota.server.lifetime import Lifetime
from rota.server.listening.addresses import Addresses
from rota.server.listening.service_port import ServicePort
from rota.server.logs.keeper import OutputKeeper
from rota.server.monitoring.gpu_use import GpuUse
from rota.server.monitoring.metrics import Metrics
from rota.server.monitoring.silence import Silences
from rota.server.monitoring.task_use import Meters
from rota.server.nodes.agents import Agents
from rota.server.nodes.cut_off import CutOffAttempts
from rota.server.nodes.links import Links
from rota.server.nodes.open_channels import OpenChannels
from rota.server.nodes.orders import Orders
from rota.server.reader import Reader
from rota.server.services.gateway import Gateway
from rota.server.timekeeping import Timekeeper
from rota.server.watchers import Watchers
from rota.server.writer import Writer
from rota.store.logs import Logs
from rota.store.store import Store


class Parts:
    """Every part, made in order. Only the code that starts the server sees them all."""

    def __init__(
        self, home: Home, store: Store, is_private: bool, kubernetes: Kubernetes | None
    ) -> None:
        self.home, self.store, self.timekeeper = home, store, Timekeeper(store)
        self.lifetime, self.addresses = Lifetime(), Addresses(is_private)
        self.watchers, self.slow = Watchers(), SlowWork()
        self.links, self.open_channels = Links(), OpenChannels()
        self.writer = writer = Writer(
            store,
            kubernetes,
            lambda *batch: self.after_commit.follow(*batch),
            self.links.drop_all,
            self.lifetime.fail,
        )
        self.reader = reader = Reader(store, self.watchers, self.lifetime, writer)

        self.permissions, self.throttle = Permissions(reader), Throttle()
        self.sessions = Sessions(store)
        self.keyring = Keyring(
            store.tokens,
            self.sessions.revoke,
            self.open_channels.close_those_of,
            self.links.close_those_of,
        )
        self.identities = Identities(self.keyring, self.permissions)
        self.ports, self.service_port = Ports(store, self.sessions), ServicePort(home, store)

        self.logs = Logs(home.logs)
        self.output = OutputKeeper(self.logs, store, writer, self.watchers)
        self.output.set_foreign_logs_aside(home.logs)

        self.gpu_use, self.meters = GpuUse(), Meters()
        self.silences = Silences(self.meters)
        self.metrics = Metrics(reader, self.gpu_use)

        self.allowances = Allowances(reader)
        self.intake = Intake(
            reader, writer, self.allowances, home.path, self.keyring, self.service_port
        )
        self.edits = Edits(reader, writer, self.permissions, self.intake)
        self.served_tasks = ServedTasks()
        self.viewer = Viewer(**self.wanted_by(Viewer))
        self.schedules = Schedules(**self.wanted_by(Schedules))
        self.gateway = Gateway(**self.wanted_by(Gateway))
        self.lister, self.start_times = Lister(reader, self.viewer), StartTimes(reader, self.slow)

        self.cut_off = CutOffAttempts(store)
        self.orders = Orders(reader, self.links, self.cut_off)
        self.agents = Agents(**self.wanted_by(Agents))
        self.after_commit: AfterCommit = AfterCommit(**self.wanted_by(AfterCommit))

    def wanted_by(self, function: Callable[..., object], *more: object) -> dict[str, Any]:
        """The parts, or those among `more`, that the function's parameters ask for, by name."""
        by_class = {type(each): each for each in (*vars(self).values(), *more)}
        asked = signature(function).parameters.values()
        return {
            each.name: by_class[each.annotation] for each in asked if each.annotation in by_class
        }
