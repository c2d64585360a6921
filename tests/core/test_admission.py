import pytest

from rota.model.errors import InputError
from rota.model.resources import GIB
from tests.support.lab import Lab


def test_a_task_that_no_node_could_hold_is_refused_with_the_largest_that_fits():
    lab = Lab(gpus=2)
    lab.add_node("big", gpus=4)
    with pytest.raises(InputError, match="largest that would fit is 8 CPUs and 4 GPUs, on big"):
        lab.submit(gpus=8)
    assert not lab.records


def test_resources_must_fit_on_one_node_together():
    lab = Lab(cpus=64, gpus=0)
    lab.add_node("gpu", cpus=4, gpus=4)
    with pytest.raises(InputError, match="no node could ever hold"):
        lab.submit(cpus=16, gpus=1)


def test_an_offline_node_still_counts():
    lab = Lab(gpus=4)
    lab.leave("n0")
    assert lab.status(lab.submit(gpus=4)).reason.endswith("n0 is offline")


def test_admission_is_off_while_no_node_is_known():
    lab = Lab(nodes=0)
    job = lab.submit(gpus=8)
    assert "no node has joined" in lab.status(job).reason
    lab.add_node("late", gpus=8)
    assert lab.states(job) == ["running"]


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("queues: {default: {max: 50%}}", {"gpus": 6}, "root.default may use 4 GPUs at most"),
        ("queues: {default: {max: {gpus: {X: 2}}}}", {"gpus": 3}, "may use 2 GPUs at most"),
        ("max_task: {mem: 8G}", {"mem": "9G"}, "allows one task 8 GiB of memory at most"),
        ("max_per_user: {gpus: 2}", {"gpus": 3}, "allows one user 2 GPUs at most"),
        ("max_time: 1h", {"time": "61m"}, "a time of 1h at most"),
        ("queues: {vision: , speech: }", {"queue": "visoin"}, "did you mean 'vision'"),
        ("queues: {vision: , speech: }", {}, "no default queue.*speech, vision"),
        ("queues: {a: {queues: {b: }}}", {"queue": "a"}, "only holds other queues.*root.a.b"),
        ("queues: {a: {queues: {x: }}, b: {queues: {x: }}}", {"queue": "x"}, "root.a.x, root.b.x"),
        ("stopped: true", {}, "is stopped"),
        ("submit: [grace, '@ml']", {}, "ada may not submit"),
        ("max_jobs: 0", {}, "limit of 0 unfinished jobs"),
        ("labels: []", {"label": "fast"}, "may not use nodes labelled 'fast'"),
        ("", {"label": "fast"}, "no node has the label 'fast'"),
        ("", {"placement": "sprad"}, "did you mean 'spread'"),
        ("", {"file": "require: {hosts: [elsewhere]}"}, "leave no node"),
        (
            "",
            {"file": "roles: {d: {master: true}, e: {cpus: 8}}"},
            "master with one e needs 9 CPUs",
        ),
        ("", {"tasks": 5, "gpus": 2}, "a gang of 5 tasks: .* would fit is 4; .*--array"),
        ("", {"tasks": 2, "one_per_node": True}, "would fit is 1"),
        ("", {"file": "roles: {a: {gpus: 5}, b: {gpus: 4}}"}, "it needs 9 GPUs, of 8 GPUs"),
        ("max_per_user: {gpus: 3}", {"tasks": 4, "gpus": 1}, "a gang of 4 tasks needs 4 GPUs"),
        ("queues: {default: {max: 50%}}", {"tasks": 5}, "may use 4 CPUs at most"),
        ("", {"gpus": 1, "gpu_models": ["H100"]}, "accepted models; the nodes have X"),
        ("", {"file": "image: ubuntu"}, "--no-image"),
        ("", {"file": "total_cpus: 2\ncpus: 4"}, "less than one task needs"),
    ],
)
def test_refusals_name_the_limit(config, options, message):
    with pytest.raises(InputError, match=message):
        Lab(config, gpus=8).submit(**options)


def test_a_queues_defaults_fill_what_a_job_leaves_out():
    lab = Lab("defaults: {cpus: 2, mem: 1G, time: 1h, priority: 3}\nmax_priority: 5")
    plain, own = lab.submit(), lab.submit(cpus=1, mem="2G", time="5m", priority=9)
    assert [(each.size.millicores, each.mem_limit_bytes, each.time_s) for each in lab.launches] == [
        (2000, GIB, 3600),
        (1000, 2 * GIB, 300),
    ]
    assert (lab.status(plain).priority, lab.status(own).priority) == (3, 5)


def test_a_long_grace_period_cannot_outlast_a_cancellation():
    lab = Lab("max_grace: 2m")
    lab.submit("grace: 365d")
    assert lab.launches[0].grace_s == 120


def test_the_maximum_time_is_also_the_default():
    lab = Lab("max_time: 2h")
    assert lab.status(lab.submit()).time_s == 7200


def test_a_rounded_size_is_charged_but_sets_no_limit_that_was_not_asked_for():
    lab = Lab("scheduler: {round_to: {cpus: 1, mem: 1G}}")
    lab.submit(cpus=0.5)
    lab.submit(mem="1.5G")
    assert [(*each.size, each.mem_limit_bytes) for each in lab.launches] == [
        (1000, GIB, 0, None),
        (1000, 2 * GIB, 0, 2 * GIB),
    ]


MAPPED = """
queues: {default: , ml: , ops: , ada: , teams: {queues: {audio: }}}
mappings:
  - {user: grace, queue: ops}
  - {group: ml, queue: ml}
  - {user: "*", queue: teams.%secondary_group}
  - {user: ada, queue: "%user"}
"""


@pytest.mark.parametrize(
    ("user", "groups", "named", "override", "queue"),
    [
        ("grace", ("ml",), None, False, "root.ops"),
        ("alan", ("ml",), "default", False, "root.default"),
        ("alan", ("staff", "video", "audio"), None, False, "root.teams.audio"),
        ("ada", ("staff",), None, False, "root.ada"),
        ("alan", (), None, False, "root.default"),
        ("grace", (), "ml", False, "root.ml"),
        ("grace", (), "ml", True, "root.ops"),
    ],
)
def test_mappings(user, groups, named, override, queue):
    lab = Lab(f"{MAPPED}mappings_override: {override}")
    assert lab.status(lab.submit(user=user, groups=groups, queue=named)).queue == queue


def test_groups_and_administrators_above_may_submit():
    lab = Lab("admins: [boss]\nqueues: {default: {submit: ['@ml']}}")
    assert lab.states(lab.submit(groups=("ml",)), lab.submit(user="boss")) == ["running"] * 2


def test_a_refusal_names_the_constraint_and_the_largest_node_that_meets_it():
    lab = Lab(nodes=0)
    lab.add_node("cpu", cpus=128)
    lab.add_node("other", cpus=128, models=["V100"] * 8)
    lab.add_node("small", cpus=64, models=["G2"] * 8)
    lab.add_node("large", cpus=96, models=["G2"] * 8)
    lab.add_node("kept", cpus=4, label="vip")
    with pytest.raises(
        InputError, match=r"no node with GPUs of model G2 .* 96 CPUs and 8 GPUs, on large"
    ):
        lab.submit(cpus=120, gpus=8, gpu_models="G2")
    with pytest.raises(InputError, match=r"no node labelled 'vip' .* 4 CPUs, on kept"):
        lab.submit(cpus=8, label="vip")
    with pytest.raises(InputError, match="on nodes with GPUs of model G2, is 2"):
        lab.submit(tasks=3, gpus=8, gpu_models="G2")


def test_a_job_may_decline_a_default_time_limit_but_not_a_maximum():
    lab = Lab("queues: {default: {defaults: {time: 1h}}, short: {max_time: 2h}}")
    limits = [lab.status(lab.submit(time=each)).time_s for each in (None, "2-12", "UNLIMITED")]
    assert limits == [3600, 60 * 3600, None]
    with pytest.raises(InputError, match="2h at most, and the job asks for no limit"):
        lab.submit(time="infinite", queue="short")
