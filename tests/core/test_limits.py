"""Every part of the scheduler agrees on what each limit allows."""

import re
from collections import Counter
from pathlib import Path
from random import Random

import pytest

from rota.model import events
from rota.model.errors import InputError, RotaError
from rota.model.gpu_names import is_model
from rota.model.records import Cause, User
from rota.model.resources import NOTHING
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.scheduler import view
from rota.scheduler.limits import registry
from rota.scheduler.limits.limit import Limit, Stage
from rota.scheduler.walk.gang import Gang
from tests.core.test_planning_properties import evictions_after, let_evictions_end
from tests.support.hadoop import hadoop_xml
from tests.support.lab import Lab
from tests.support.untidy import submit_untidy, untidy_lab

SETTINGS = pytest.mark.parametrize(
    "scheduler",
    [{}, {"trigger": "heartbeat"}, {"reservations": {"firm": True}, "strict_order": True}],
    ids=["default", "heartbeat", "firm"],
)


@pytest.fixture
def seeds(request):
    return range(request.config.getoption("seeds"))


def test_a_gang_past_the_maximum_for_a_gpu_model_is_refused():
    lab = Lab("queues: {default: {max: {gpus: {A100: 2}}}}", models=["A100"] * 8)
    for models in (["A100"], None):
        with pytest.raises(
            InputError, match=r"needs 8 GPUs, but queue root\.default may use 2.*A100"
        ):
            lab.submit(tasks=8, gpus=1, gpu_models=models)
    lab.add_node("other", models=["T4"] * 6)
    assert lab.counts(lab.submit(tasks=8, gpus=1)) == [8]


def test_a_gang_that_waits_for_a_gpu_models_maximum_says_so_and_idles_no_node():
    lab = Lab("queues: {a: {max: {gpus: {A100: 4}}}, b: }", models=["A100"] * 8)
    first, gang = lab.submit(queue="a", gpus=2), lab.submit(queue="a", tasks=4, gpus=1)
    assert "maximum for the GPU model A100: 2 GPUs in use, of 4" in lab.status(gang).reason
    assert (lab.reserved_nodes(), [each.id for each in lab.why(gang).holders]) == ([], [str(first)])
    assert lab.counts(lab.submit(queue="b", gpus=4)) == [1]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("max_per_user: {gpus: 4}", "master with one worker needs 5 GPUs, but .* one user 4 GPUs"),
        ("queues: {default: {max: 50%}}", "master with one worker needs 5 GPUs, but .* use 4 GPUs"),
        ("queues: {default: {max: {gpus: {X: 4}}}}", "4 GPUs at most of the model X"),
        ("user_limit: {factor: 0.1}", "once its master runs, ada is above the user limit"),
        ("max_running_jobs: 0", "no job could ever start"),
        ("scheduler: {masters: {max_running: 0}}", "its master could never start"),
    ],
)
def test_a_master_that_would_leave_no_room_for_a_worker_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        Lab(config, gpus=8).submit("roles: {boss: {master: true, gpus: 1}, worker: {gpus: 4}}")


def test_a_master_keeps_off_the_only_node_that_its_worker_fits():
    lab = Lab(nodes=0)
    lab.add_node("fast", cpus=8, mem="1T")
    lab.add_node("wide", cpus=32)
    job = lab.submit("roles: {boss: {master: true}, worker: {cpus: 8, mem: 100G}}")
    assert lab.nodes_of(job) == ["wide", "fast"]


def test_a_gang_of_mixed_shapes_that_fits_only_by_its_totals_is_refused():
    with pytest.raises(InputError, match="do not fit together"):
        Lab(nodes=2, gpus=4).submit("roles: {a: {tasks: 2, gpus: 3}, b: {gpus: 2}}")


def test_a_gang_with_only_a_total_of_cpus_runs():
    lab = Lab()
    job = lab.submit("gang: true\ntotal_cpus: 4")
    assert [order.size.millicores for order in lab.launches] == [4000]
    lab.finish(job)
    assert lab.states(job) == ["succeeded"]


def test_a_fault_in_admitting_one_job_refuses_it_and_disturbs_nothing_else(monkeypatch):
    lab, place = Lab(), Gang.place
    running = lab.submit()

    def fail_on_three(gang):
        if place(gang) and gang.parts[0].request.gang == 3:
            raise IndexError("planted")
        gang.draft.rollback()
        return place(gang)

    monkeypatch.setattr(Gang, "place", fail_on_three)
    submissions = (
        events.Submit(JobSpec((RoleSpec("main", ("x",), tasks=tasks),)), User("ada"))
        for tasks in (3, 7)
    )
    refusal, accepted = lab.cluster.apply(*submissions).replies
    assert isinstance(refusal, RotaError)
    assert "planted" in str(refusal)
    assert [len(each.allocations) for each in lab.scheduler.applications.values()] == [1, 7]
    assert sorted(lab.cluster.jobs) == [running, accepted]


@pytest.mark.parametrize(
    "only_a",
    [
        "require: {hosts: [a]}",
        "require: {racks: [ra]}",
        "avoid: {racks: [rb]}",
        "gpus: 1\ngpu_models: A",
    ],
)
def test_a_master_goes_back_to_the_node_where_it_failed_if_it_has_no_other(only_a):
    lab = Lab(nodes=0)
    for name in "ab":
        lab.add_node(name, rack=f"r{name}", models=[name.upper()])
    job = lab.submit(f"master: true\nretries: 1\n{only_a}")
    lab.finish(job, code=1)
    assert lab.nodes_of(job) == ["a"]


def test_a_master_that_waits_for_another_node_goes_back_when_that_one_is_drained():
    lab = Lab(nodes=2, cpus=1)
    job, _ = lab.submit("master: true\nretries: 1"), lab.submit()
    lab.finish(job, code=1)
    assert lab.nodes_of(job) == []
    lab.apply(events.Drain("n1", "new fan"))
    assert lab.nodes_of(job) == ["n0"]


@pytest.mark.parametrize("limit", ["max_running_jobs_per_user", "max_running_jobs"])
def test_a_waiting_job_takes_no_slot_and_backfill_does_not_delay_it(limit):
    lab = Lab(f"{limit}: 2", gpus=8)
    running, wide = lab.submit(gpus=4, time="2h"), lab.submit(gpus=8, time="1h")
    short, fourth = lab.submit(gpus=2, time="30m"), lab.submit(gpus=1, time="10m")
    assert lab.states(running, wide, short, fourth) == ["running", "waiting", "running", "waiting"]
    assert "limit of running jobs" in lab.status(fourth).reason
    assert lab.counts(lab.submit(user="grace", gpus=2, time="5h")) == [0]
    lab.cancel(fourth)
    lab.finish(short)
    lab.finish(running)
    assert lab.counts(wide) == [1]


@pytest.mark.parametrize(("order", "winner"), [("priority", 2), ("fifo", 0), ("usage", 1)])
def test_the_queues_order_decides_who_gets_a_free_slot(order, winner):
    lab = Lab(f"max_running_jobs: 1\norder: {order}")
    first = lab.submit()
    lab.pass_time(3600)
    jobs = [lab.submit(), lab.submit(user="grace"), lab.submit(priority=5)]
    lab.finish(first)
    assert lab.counts(*jobs) == [int(at == winner) for at in range(3)]


def test_under_yarns_settings_a_job_has_its_slot_from_its_activation():
    properties = {
        "root.queues": "default",
        "root.default.capacity": "100",
        "max-parallel-apps": "2",
    }
    lab = Lab(
        hadoop_xml({f"yarn.scheduler.capacity.{k}": v for k, v in properties.items()}), mem="8G"
    )
    jobs = [lab.submit(mem=mem) for mem in ("4G", "8G", "1G")]
    lab.heartbeat()
    assert lab.counts(*jobs) == [1, 0, 0]
    assert "limit of running jobs" in lab.status(jobs[2]).reason


@pytest.mark.parametrize("held_by", ["after", "a limit on running jobs"])
def test_a_job_that_may_not_start_yet_takes_no_part_of_the_user_limit(held_by):
    cap = "max_running_jobs_per_user: 1" * (held_by != "after")
    lab = Lab(f"user_limit: {{min_share: 25%}}\n{cap}", nodes=2, cpus=32, gpus=8)
    for user in "abc":
        running = lab.submit(user=user)
        lab.submit(user=user, gpus=1, after=str(running) if held_by == "after" else None)
    assert lab.counts(lab.submit(user="d", array="1-16", gpus=1)) == [16]


def test_a_new_limit_is_one_class_and_every_part_of_the_scheduler_obeys_it(monkeypatch):
    class NoWideWork(Limit):
        stage, most = Stage.ALLOCATION, 4

        @classmethod
        def find(cls, scope):
            if scope.leaf.path == "root.a":
                yield cls(scope, scope.leaf)

        def has_room(self, need):
            return sum(amount.milligpus for _, amount in need.amounts) <= self.most * 1000

        def reason(self, need):
            return "it is too wide for now"

        def refusal(self, need, what):
            return None if self.has_room(need) else f"{what} is too wide"

    monkeypatch.setattr(view, "KINDS", (*registry.KINDS, NoWideWork))
    lab = Lab("min_run: 0s\nqueues: {a: {guarantee: 100%}, b: }", gpus=8)
    with pytest.raises(InputError, match="a gang of 5 tasks is too wide"):
        lab.submit(queue="a", tasks=5, gpus=1)
    lab.leave("n0")
    task, gang = lab.submit(queue="a", gpus=4), lab.submit(queue="a", tasks=2, gpus=2)
    NoWideWork.most = 3
    lab.join("n0")
    borrower = lab.submit(queue="b", array="1-8", gpus=1)
    lab.pass_time(60)
    assert (lab.counts(task, gang, borrower), lab.reserved_nodes(), lab.evicted()) == (
        [0, 0, 8],
        [],
        [],
    )
    assert {lab.why(each).reason for each in (task, gang)} == {"it is too wide for now"}


@SETTINGS
def test_any_job_that_is_accepted_starts_when_it_is_alone(seeds, scheduler):
    accepted = refused = 0
    for seed in seeds:
        lab = untidy_lab(random := Random(seed), **scheduler)
        for _ in range(8):
            if (job := submit_untidy(random, lab)) is None:
                refused += 1
                continue
            accepted += 1
            for _ in range(len(lab.nodes) + 1):  # a heartbeat's borrower first lets all others pass
                lab.heartbeat()
            waiting = {
                role.name for role in lab.records[job].admitted.spec.roles if not role.granted
            }
            waiting -= {attempt.role for attempt in lab.live(job)}
            assert not waiting, (seed, lab.config.source, lab.status(job).reason)
            lab.cancel(job)
            lab.finish_stopping()
    assert min(accepted, refused) > 2 * len(seeds)


def held_below(lab, path):
    """From the stored records alone: each live attempt of the queue, with its job."""
    live = ((each, lab.records[id.job]) for id, each in lab.attempts.items() if not each.exit)
    return [(each, job) for each, job in live if f"{job.queue}.".startswith(f"{path}.")]


def check_limits(lab):
    for config in lab.config.root.walk():
        held = held_below(lab, config.path)
        jobs = Counter(user for user, _ in {(job.user, job.id) for _, job in held})
        assert config.max_running_jobs is None or jobs.total() <= config.max_running_jobs
        for user, count in jobs.items():
            per_user = config.max_running_jobs_per_user
            assert count <= per_user.get(user, per_user.get("*", count))
            own = sum((each.size for each, job in held if job.user == user), NOTHING)
            assert own.fits_in(config.cap_of(user).most)
        for model, most in config.capacity.maximum.milligpus_by_model.items():
            on = (each for each, _ in held if each.gpus)
            gpus = (
                e.size.milligpus for e in on if is_model(lab.infos[e.node].gpus[0].model, model)
            )
            assert sum(gpus) <= most
        unlabelled = sum((each.size for each, _ in held if not lab.infos[each.node].label), NOTHING)
        assert unlabelled.fits_in(
            lab.scheduler.partition("").maximum(lab.scheduler.queues[config.path])
        )


@SETTINGS
def test_on_a_busy_cluster_no_limit_is_passed_and_every_job_has_its_turn(seeds, scheduler):
    finished = 0
    for seed in seeds[::2]:
        lab = untidy_lab(random := Random(seed), **scheduler)
        for step in range(300):
            if step < 20:
                submit_untidy(random, lab)
            elif not lab.cluster.jobs:
                break
            if lab.running and (step >= 20 or random.random() < 0.2):
                lab.end(random.choice(sorted(lab.running)))
            lab.pass_time(random.choice([1, 100]))
            lab.heartbeat()
            lab.finish_stopping()
            check_limits(lab)
            assert all(
                job.is_running or lab.status(id).reason for id, job in lab.cluster.jobs.items()
            )
        assert not lab.cluster.jobs, (seed, lab.config.source)
        finished += len(lab.records)
    assert finished > 3 * len(seeds)


def test_under_any_limits_evictions_stop_and_each_leads_to_a_start(seeds):
    evictions = 0
    for seed in seeds:
        lab = untidy_lab(random := Random(seed))
        for _ in range(12 * ("time_slice" not in lab.config.source)):  # turns never stop
            victims, started = evictions_after(lambda lab, r: submit_untidy(r, lab), lab, random)
            assert {each.preempted_for for each in victims} <= started, seed
            evictions += len(victims)
    assert evictions > len(seeds) / 10


@pytest.fixture
def example(monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], example := {})
    monkeypatch.setattr(view, "KINDS", (*registry.KINDS, example["MaxTasksPerUser"]))
    return example


@pytest.mark.usefixtures("example")
def test_the_manuals_example_of_a_new_limit_does_what_it_says():
    lab = Lab(nodes=4, cpus=64)
    with pytest.raises(InputError, match="a gang of 101 tasks is past the limit of 100 tasks"):
        lab.submit(tasks=101)
    gang, array = lab.submit(tasks=60), lab.submit(array="1-41")
    late, other = lab.submit(), lab.submit(user="bob")
    assert (lab.counts(gang, array, late, other), lab.reserved_nodes()) == ([60, 40, 0, 1], [])
    why = lab.why(late)
    assert why.reason == "ada is at the limit of 100 tasks"
    assert [each.id for each in why.holders] == [str(gang), str(array)]


@pytest.mark.parametrize("jobs", [[{"array": "1-6"}], [{}] * 6], ids=["one job", "several"])
@pytest.mark.parametrize("limit", ["model", "model beside another", "example"])
def test_no_more_is_evicted_than_a_limit_lets_start(example, limit, jobs):
    most = "" if limit == "example" else ", max: {gpus: {X: 2}}"
    lab = Lab(f"min_run: 0s\nqueues: {{a: {{guarantee: 100%{most}}}, b: }}", gpus=8, cpus=16)
    lab.submit(queue="b", user="bob", array="1-8", gpus=1)
    if limit == "model beside another":
        lab.add_node("busy", models=["Y"] * 8)
        lab.submit(queue="a", array="1-8", gpus=1, gpu_models=["Y"])
    example["MOST"] = 2 if limit == "example" else 100
    ids = [lab.submit(queue="a", gpus=1, **job) for job in jobs]
    let_evictions_end(lab, Random(0))
    evicted = [each for each in lab.attempts.values() if each.stopping is Cause.PREEMPTED]
    assert sum(lab.counts(*ids)) == len(evicted) == 2


def test_a_limit_on_one_user_does_not_hold_back_anothers_like_job(monkeypatch, example):
    class OnlyAda(example["MaxTasksPerUser"]):
        @classmethod
        def find(cls, scope):
            return super().find(scope) if scope.user == "ada" else iter(())

    monkeypatch.setattr(view, "KINDS", (OnlyAda,))
    example["MOST"], lab = 1, Lab()
    assert lab.counts(lab.submit(), lab.submit(), lab.submit(user="bob")) == [1, 0, 1]


def test_an_absolute_maximum_refuses_a_job_before_any_node_has_joined():
    lab = Lab("queues: {default: {max: {gpus: 2}}, b: {max: 1%}}", nodes=0)
    with pytest.raises(InputError, match=r"needs 4 GPUs, but queue root\.default may use 2 GPUs"):
        lab.submit(gpus=4)
    assert lab.counts(lab.submit(gpus=2), lab.submit(queue="b", gpus=4)) == [0, 0]


def test_a_users_share_of_the_jobs_that_a_queue_takes_is_at_least_one():
    lab = Lab("{max_jobs: 5, user_limit: {min_share: 10%, factor: 1}}")
    assert lab.counts(lab.submit()) == [1]
    with pytest.raises(InputError, match="limit of 1 unfinished"):
        lab.submit()


def test_a_job_is_checked_as_it_is_when_it_moves():
    lab = Lab("queues: {a: , b: {defaults: {label: blue}, max_task: {cpus: 2}}, c: {max_time: 1h}}")
    small, large = lab.submit(queue="a"), lab.submit(queue="a", cpus=4)
    for job, queue, problem in ((large, "b", "allows one task 2 CPUs"), (small, "c", "no limit")):
        with pytest.raises(InputError, match=problem):
            lab.update(job, queue=queue)
    lab.update(small, queue="b")
    assert lab.status(small).queue == "root.b"


def test_a_mapping_by_group_passes_over_a_user_who_has_none():
    mappings = "[{user: '*', queue: '%primary_group'}, {user: '*', queue: b}]"
    lab = Lab(f"{{mappings: {mappings}, queues: {{a: , b: , default: }}}}")
    queues = [lab.status(lab.submit(groups=groups)).queue for groups in (("a",), ())]
    assert queues == ["root.a", "root.b"]
