"""The routes about queues, presets and the queue file."""

from litestar import get, post, put
from litestar.status_codes import HTTP_200_OK

from rota.formats.queue_file import read_config
from rota.host import clock
from rota.host.callers import Caller, strangers
from rota.model import cluster_views, phrases
from rota.model.config import Config
from rota.scheduler.explain import nodes_and_queues
from rota.scheduler.explain.presets import presets_for
from rota.server import queue_file
from rota.server.access.gate import admins_only
from rota.server.access.keyring import Keyring
from rota.server.monitoring import notify
from rota.server.reader import Reader
from rota.server.writer import Writer, audit_entry


@get("/v1/queues")
async def queues(reader: Reader, caller: Caller) -> list[cluster_views.Queue]:
    """List the queues, each parent before its children."""
    return nodes_and_queues.queues(reader.cluster.scheduler, clock.now(), caller.as_user())


@get("/v1/presets")
async def presets(reader: Reader, caller: Caller) -> dict[str, cluster_views.Preset]:
    """List the presets of the queue file."""
    return presets_for(reader.cluster.scheduler, caller.as_user())


@get("/v1/config", guards=[admins_only])
async def show_config(reader: Reader) -> cluster_views.ConfigFile:
    """Give the queue file that is in force, as it was applied."""
    return cluster_views.ConfigFile(reader.cluster.scheduler.config.source)


@post("/v1/config/check", status_code=HTTP_200_OK, guards=[admins_only])
async def check_config(
    data: cluster_views.ConfigFile, reader: Reader, keyring: Keyring
) -> cluster_views.ConfigReport:
    """Show what a queue file would give on this cluster."""
    return _report(reader, keyring, *read_config(data.text, data.name))


@put("/v1/config", guards=[admins_only])
async def apply_config(
    data: cluster_views.ConfigFile, reader: Reader, writer: Writer, keyring: Keyring, caller: Caller
) -> cluster_views.ConfigReport:
    """Replace the queue file. One that is refused changes nothing."""
    config, warnings = read_config(data.text, data.name)
    entry = audit_entry(caller, "config-applied", "applied a queue file")
    await queue_file.apply(config, entry, reader, writer)
    for queue in reader.cluster.scheduler.queues.values():
        if queue.draining:
            warnings.append(f"queue {queue.path} is not in the file, and stays until its jobs end")
    for name, preset in reader.cluster.scheduler.terms.presets.items():
        if preset.is_gone and (jobs := preset.jobs_by_user.total()):
            warnings.append(
                f"preset {name!r} is not in the file, so its {phrases.count(jobs, 'job')} will "
                "start no task until `rota update --preset` gives them another"
            )
    return _report(reader, keyring, config, warnings)


def _report(
    reader: Reader, keyring: Keyring, config: Config, warnings: list[str]
) -> cluster_views.ConfigReport:
    scheduler = reader.cluster.scheduler
    totals = {label: scheduler.partition(label).total for label in scheduler.labels}
    return nodes_and_queues.config_report(
        config,
        [
            *warnings,
            *nodes_and_queues.absent_models(scheduler, config),
            *nodes_and_queues.empty_presets(scheduler, config),
            *strangers(config, {each.name for each in keyring.all()}),
            *notify.problems(config.server),
        ],
        totals,
    )
