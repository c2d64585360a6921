"""The presets, as the API shows them."""

from rota.model import cluster_views
from rota.model.config import PresetConfig
from rota.model.node import is_among
from rota.model.records import User
from rota.scheduler.view import SchedulerView


def presets_for(scheduler: SchedulerView, user: User) -> dict[str, cluster_views.Preset]:
    return {name: _view(scheduler, each, user) for name, each in scheduler.config.presets.items()}


def _view(scheduler: SchedulerView, preset: PresetConfig, user: User) -> cluster_views.Preset:
    nodes = queues = None
    if preset.nodes is not None:
        nodes = tuple(sorted(each for each in scheduler.nodes if is_among(each, preset.nodes)))
    if preset.queues is not None or preset.not_queues:
        leaves = (each for each in scheduler.queues.values() if not each.children)
        queues = tuple(e.path for e in leaves if preset.serves(q.config for q in e.lineage))
    return cluster_views.Preset(
        queue=preset.queue,
        label=preset.defaults.get("label"),
        gpu_models=preset.defaults.get("gpu_models") or None,
        priority=preset.defaults.get("priority"),
        default=preset.default,
        qos=preset.qos,
        spare=preset.spare,
        stopped=preset.stopped,
        whole_node=preset.whole_node,
        nodes=nodes,
        queues=queues,
        not_with=preset.not_with,
        time_s=preset.defaults.get("time_s"),
        max_time_s=preset.max_time_s,
        max_tasks=preset.max_per_job.tasks,
        is_open=scheduler.config.allows(preset.submit, user),
    )
