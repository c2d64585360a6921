import json
from collections import Counter
from itertools import permutations, product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.model import events
from rota.model.errors import InputError, RotaError
from rota.model.records import Cause, User
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from tests.support.lab import Lab

TRIGGERS = pytest.mark.parametrize(
    "config",
    ["", "scheduler: {trigger: heartbeat, strict_order: true, reservations: {firm: true}}"],
    ids=["change", "heartbeat"],
)


@TRIGGERS
def test_two_gangs_never_split_the_cluster(config):
    lab = Lab(config, nodes=0)
    first, second = lab.submit(tasks=4, gpus=8), lab.submit(tasks=4, gpus=8)
    for number in range(4):
        assert lab.counts(first, second) == [0, 0]
        lab.add_node(f"n{number}", gpus=8)
        lab.heartbeat()
    assert lab.counts(first, second) == [4, 0]
    for running in (0, 0, 0, 4):
        lab.finish(first, count=1)
        lab.heartbeat()
        assert lab.counts(second) == [running]


@pytest.mark.parametrize("placement", ["best-fit", "spread", "pack:name"])
@pytest.mark.parametrize("sizes", list(permutations([30, 50])))
def test_a_gang_starts_in_whichever_order_its_tasks_are_listed(sizes, placement):
    lab = Lab(cpus=53)
    lab.add_node("small", cpus=31)
    job = lab.submit(
        f"placement: {placement}\nroles: {{a: {{cpus: {sizes[0]}}}, b: {{cpus: {sizes[1]}}}}}"
    )
    assert lab.counts(job) == [2]


SHAPES = st.tuples(st.integers(1, 6), st.integers(0, 3))


@given(
    st.lists(st.tuples(st.integers(3, 9), st.integers(0, 4)), min_size=2, max_size=3),
    st.lists(st.tuples(SHAPES, st.integers(1, 2)), min_size=2, max_size=3),
    st.booleans(),
    st.booleans(),
)
def test_a_gang_starts_exactly_when_brute_force_finds_it_a_place(
    nodes, roles, one_per_node, same_rack
):
    tasks = [shape for shape, count in roles for _ in range(count)]

    def works(homes):
        return (
            all(
                sum(task[kind] for task, home in zip(tasks, homes, strict=True) if home == at)
                <= node[kind]
                for at, node in enumerate(nodes)
                for kind in (0, 1)
            )
            and (not one_per_node or len(set(homes)) == len(homes))
            and (not same_rack or len({home // 2 for home in homes}) == 1)
        )

    lab = Lab(nodes=0)
    file = {
        f"r{at}": {"cpus": cpus, "gpus": gpus, "tasks": count}
        for at, ((cpus, gpus), count) in enumerate(roles)
    }
    job = lab.submit(
        f"one_per_node: {one_per_node}\nsame_rack: {same_rack}\nroles: {json.dumps(file)}"
    )
    for at, (cpus, gpus) in enumerate(nodes):
        lab.add_node(f"n{at}", cpus=cpus, gpus=gpus, rack=f"r{at // 2}")
    possible = any(map(works, product(range(len(nodes)), repeat=len(tasks))))
    assert lab.counts(job) == [len(tasks) * possible]


@TRIGGERS
def test_a_gang_is_not_starved_by_small_jobs_and_says_what_it_lacks(config):
    lab = Lab(config, nodes=2, gpus=2)
    first = lab.submit(array="0-3", gpus=1)
    lab.heartbeat()
    gang, stream = lab.submit(tasks=2, gpus=2), lab.submit(array="0-99", gpus=1)
    lab.finish(first, count=2)
    lab.heartbeat()
    assert "needs 2 tasks at once; there is room for 1 of the 2" in lab.status(gang).reason
    lab.finish(first)
    lab.heartbeat()
    assert lab.counts(gang, stream) == [2, 0]


def test_a_gang_counts_whole_against_limits():
    lab = Lab("max_per_user: {gpus: 4}", gpus=8)
    first, gang = lab.submit(gpus=1), lab.submit(tasks=4, gpus=1)
    assert "at the cap" in lab.status(gang).reason
    lab.finish(first)
    assert lab.counts(gang) == [4]


def test_a_gang_may_span_labels_and_borrow():
    lab = Lab("scheduler: {shared_labels: [fast]}", cpus=1)
    lab.add_node("fast", cpus=2, label="fast")
    job = lab.submit("roles: {plain: {tasks: 2}, special: {label: fast}}")
    assert sorted(lab.nodes_of(job)) == ["fast", "fast", "n0"]


def test_each_task_of_a_gang_learns_its_peers_and_a_valid_local_rank():
    lab = Lab(nodes=0)
    for name in ("a", "b"):
        lab.add_node(name, gpus=4, address=f"{name}.lab")
    job = lab.submit("roles: {ps: {ports: {grpc: 2222}}, worker: {tasks: 4, gpus: 2}}")
    envs, status = lab.env(job), lab.status(job)
    addresses = [f"{task.node}.lab" for task in status.tasks]
    assert [env["RANK"] for env in envs] == [env["NODE_RANK"] for env in envs] == list("01234")
    for env, task in zip(envs, status.tasks, strict=True):
        assert (env["WORLD_SIZE"], env["NNODES"], env["ROTA_PEERS"]) == (
            "5",
            "5",
            ",".join(addresses),
        )
        assert (env["MASTER_ADDR"], env["MASTER_PORT"]) == (
            addresses[0],
            envs[0]["ROTA_PORT_RENDEZVOUS"],
        )
        assert env["ROTA_PEERS_PS_GRPC"] == f"{addresses[0]}:2222"
        assert int(env["LOCAL_RANK"]) in range(len(task.gpus) or 1)


@pytest.mark.parametrize("options", [{}, {"array": "0-1"}, {"tasks": 2, "gang": False}])
def test_other_jobs_get_no_rank_even_when_submitted_from_inside_a_gang(options, monkeypatch):
    lab = Lab()
    for name, value in lab.env(lab.submit(tasks=2))[1].items():
        monkeypatch.setenv(name, value)
    for env in lab.env(lab.submit(**options)):
        assert (
            not {"RANK", "WORLD_SIZE", "MASTER_ADDR", "ROTA_PEERS", "ROTA_PORT_RENDEZVOUS"}
            & env.keys()
        )


@pytest.mark.parametrize("restart_server", [False, True])
def test_a_gang_restarts_whole_once_all_of_it_has_stopped(restart_server):
    lab = Lab()
    job = lab.submit(tasks=3, retries=1)
    lab.finish(job, count=1)
    lab.finish(job, code=9, count=1)
    if restart_server:
        lab.restart()
    assert (lab.counts(job), lab.status(job).restarts) == ([1], 1)
    lab.finish_stopping()
    if restart_server:
        lab.restart()
    assert [each.number for each in lab.live(job)] == [2, 2, 2]
    lab.finish(job, code=3, count=1)
    lab.finish_stopping()
    status = lab.status(job)
    assert (status.state, status.exit_code) == ("failed", 3)
    assert (status.first_failure.index, status.first_failure.attempt) == (1, 1)


def test_a_roles_own_retries_bring_its_task_back_alone_with_its_rank():
    lab = Lab()
    job = lab.submit("roles: {worker: {tasks: 3, retries: 1}}")
    lab.finish(job, count=1)
    lab.finish(job, code=1, count=1)
    assert [(each.index, each.number) for each in lab.live(job)] == [(1, 2), (2, 1)]
    assert [env["RANK"] for env in lab.env(job)] == ["1", "2"]


def test_a_dead_node_costs_a_gang_no_retry_even_when_its_peers_fail_first():
    lab = Lab(nodes=3, gpus=1)
    job = lab.submit(tasks=2, gpus=1)
    lab.leave("n1")
    lab.finish(job, code=1, count=1)
    lab.pass_time(lab.config.server.node_lost_after_s)
    assert {(task.attempt, task.node) for task in lab.status(job).tasks} == {(2, "n0"), (2, "n2")}


def test_ports_are_allocated_per_node():
    lab = Lab(nodes=2)
    fixed = [lab.submit("ports: {http: 8080}") for _ in range(3)]
    assert [lab.nodes_of(job) for job in fixed] == [["n0"], ["n1"], []]
    assert "short of the ports" in lab.status(fixed[2]).reason
    lab.restart()
    assert lab.counts(*fixed) == [1, 1, 0]
    gangs = [lab.submit("tasks: 3\nports: {data: {count: 4}}") for _ in range(2)]
    taken = Counter(
        (lab.running[each.attempt], port)
        for each in lab.launches
        if each.attempt.job in gangs
        for port in each.ports
    )
    assert (len(taken), set(taken.values())) == (30, {1})


def test_a_gang_is_not_starved_of_its_fixed_port():
    lab = Lab(nodes=2)
    stream = lab.submit("array: 0-99\nports: {http: 80}")
    gang = lab.submit("tasks: 2\nports: {http: 80}\npriority: 1")
    lab.finish(stream)
    assert lab.counts(gang, stream) == [2, 0]


def test_a_port_clash_rolls_a_gang_back_whole_at_no_cost():
    lab = Lab()
    job = lab.submit(tasks=2)
    before = lab.env(job)[0]["MASTER_PORT"]
    lab.finish(job, None, Cause.PORT_TAKEN, count=1)
    task = lab.status(job).tasks[0]
    assert (task.state, task.node, task.gpus) == ("waiting", None, [])
    lab.finish_stopping()
    assert lab.counts(job) == [2]
    assert lab.env(job)[0]["MASTER_PORT"] != before


def test_after_a_clash_on_a_fixed_port_another_node_is_tried():
    lab = Lab(nodes=2)
    job = lab.submit("ports: {http: 8080}")
    lab.finish(job, None, Cause.PORT_TAKEN)
    assert lab.nodes_of(job) == ["n1"]


def test_a_job_that_cannot_bind_backs_off_and_others_go_on():
    lab = Lab(gpus=1)
    stuck, other = lab.submit("gpus: 1\npriority: 9\nports: {http: 80}"), lab.submit(gpus=1)
    for _ in range(2):
        lab.finish(stuck, None, Cause.PORT_TAKEN)
    assert lab.states(stuck, other) == ["waiting", "running"]


@pytest.mark.parametrize(
    ("keys", "codes", "state"),
    [
        ("min_failed: 2", [1, 0, 0], "succeeded"),
        ("min_failed: 2", [1, 7], "failed"),
        ("min_failed: never", [1, 1, 1], "succeeded"),
        ("min_succeeded: 2", [0, 0], "succeeded"),
        ("min_succeeded: 2", [0, 1], "failed"),
    ],
)
def test_completion_by_counts(keys, codes, state):
    lab = Lab()
    job = lab.submit(f"roles: {{worker: {{tasks: 3, {keys}}}}}")
    for code in codes:
        assert not lab.stopping
        lab.finish(job, code, count=1)
    lab.finish_stopping()
    assert (lab.states(job), lab.status(job).exit_code) == (
        [state],
        codes[-1] * (state == "failed"),
    )


def test_an_elastic_role_starts_with_its_minimum_grows_and_ends_with_what_ran():
    lab = Lab(gpus=1)
    lab.add_node("late", gpus=2)
    lab.leave("late")
    job = lab.submit(tasks="2-9", gpus=1, retries=1)
    assert lab.counts(job) == [0]
    lab.join("late")
    assert [env["WORLD_SIZE"] for env in lab.env(job)] == ["3"] * 3
    lab.add_node("later", gpus=1)
    assert lab.counts(job) == [4]
    lab.finish(job, code=1, count=1)
    lab.finish_stopping()
    assert [env["WORLD_SIZE"] for env in lab.env(job)] == ["4"] * 4
    lab.finish(job)
    assert (lab.states(job), len(lab.status(job).tasks)) == (["succeeded"], 4)


def test_scaling_keeps_the_lowest_indices_and_counts_no_failure():
    lab = Lab()
    job = lab.submit(tasks=2)
    lab.scale(job, main=4)
    lab.scale(job, main=1)
    assert sorted(each.index for each in lab.stopping) == [1, 2, 3]
    lab.scale(job, main=2)
    lab.restart()
    lab.finish_stopping()
    assert [(each.index, each.number) for each in lab.live(job)] == [(0, 1), (1, 2)]
    lab.finish(job)
    status = lab.status(job)
    assert (status.state, len(status.tasks), status.first_failure) == ("succeeded", 2, None)


def test_a_job_ends_when_the_last_of_it_is_scaled_away():
    lab = Lab()
    job = lab.submit(tasks=2)
    lab.scale(job, main=1)
    lab.finish(job, count=1)
    lab.finish_stopping()
    assert lab.states(job) == ["succeeded"]


def test_what_cannot_be_scaled_is_refused():
    lab = Lab()
    job, array, done = lab.submit(tasks=2), lab.submit(array="0-1"), lab.submit()
    lab.finish(done)
    for id, tasks, message in [
        (job, {"mian": 3}, "did you mean 'main'"),
        (job, {"main": 99}, "would fit is 8"),
        (job, {"main": 0}, "at least one task"),
        (array, {"main": 3}, "cannot be scaled"),
    ]:
        with pytest.raises(InputError, match=message):
            lab.scale(id, **tasks)
    with pytest.raises(RotaError, match="has ended"):
        lab.scale(done, main=2)
    assert lab.counts(job) == [2]


def test_two_masters_never_block_each_others_gangs():
    lab = Lab(cpus=4)
    blocker = lab.submit(cpus=4)
    jobs = [
        lab.submit("roles: {m: {master: true, retries: {max: 1, backoff: 5s}}, w: {tasks: 3}}")
        for _ in range(2)
    ]
    lab.finish(blocker)
    assert lab.counts(*jobs) == [4, 0]
    lab.cancel(jobs[1])
    lab.finish(jobs[0], code=1, role="m")
    lab.finish_stopping()
    assert lab.counts(jobs[0]) == [0]
    lab.pass_time(5)
    assert lab.counts(jobs[0]) == [4]


def test_growth_takes_a_rank_that_nobody_has():
    lab = Lab()
    job = lab.submit("roles: {a: {tasks: 2}, b: {tasks: 2}}")
    lab.scale(job, a=3)
    assert [env["RANK"] for env in lab.env(job)] == list("01423")


@TRIGGERS
def test_an_elastic_gang_on_an_idle_cluster_starts_with_one_world_size(config):
    lab = Lab(config, nodes=2, gpus=4)
    job = lab.submit(tasks="2-8", gpus=1)
    lab.heartbeat()
    assert [env["WORLD_SIZE"] for env in lab.env(job)] == ["8"] * 8


def test_a_role_scaled_below_its_count_of_successes_still_ends_the_job():
    lab = Lab()
    job = lab.submit("roles: {a: {tasks: 4, min_succeeded: 4}, ps: {}}")
    lab.scale(job, a=2)
    lab.finish_stopping()
    lab.finish(job, role="a")
    lab.finish_stopping()
    assert lab.states(job) == ["succeeded"]


def test_a_side_role_has_no_rank_and_a_node_starts_its_own_processes():
    lab = Lab(nodes=2)
    envs = lab.env(lab.submit("roles: {a: {tasks: 2, rank: none}, b: {tasks: 2}, c: {rank: Node}}"))
    assert [env.get("NODE_RANK") for env in envs] == [None, None, "0", "1", "2"]
    assert [env.get("RANK") for env in envs] == [None, None, "0", "1", None]
    assert [env.get("PL_TRAINER_NUM_NODES") for env in envs] == [None, None, "3", "3", "3"]
    assert {env["MASTER_PORT"] for env in envs[2:]} == {envs[2]["ROTA_PORT_RENDEZVOUS"]}


@pytest.mark.parametrize(
    ("job", "threads"),
    [
        ({}, None),
        ({"cpus": 3}, "3"),
        ({"cpus": 0.5}, "1"),
        ({"array": "1-2"}, "1"),
        ({"gpus": 1}, "4"),
        ({"gpus": 4, "cpus": 8}, "2"),
        ({"cpus": 3, "env": {"OMP_NUM_THREADS": "9"}}, "9"),
    ],
)
def test_a_task_starts_as_many_threads_as_it_has_cpus_for(job, threads):
    lab = Lab(cpus=32, gpus=8)
    assert lab.env(lab.submit(**job))[0].get("OMP_NUM_THREADS") == threads


def test_a_job_submitted_from_a_task_gets_its_own_defaults_and_keeps_its_users_settings():
    lab = Lab(cpus=32)
    outer = lab.env(lab.submit(tasks=2, grace="2m"))[0]
    assert (outer["OMP_NUM_THREADS"], outer["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"]) == ("1", "120")
    for changes, threads in (({}, "8"), ({"OMP_NUM_THREADS": "5"}, "5")):
        spec = JobSpec((RoleSpec("main", ("work",), cpus=8),), env=outer | changes)
        [inner] = lab.env(lab.apply(events.Submit(spec, User("ada"))))
        assert inner["OMP_NUM_THREADS"] == threads
        assert not {"LT_NUM_NODES", "TORCHELASTIC_RUN_ID", "RANK"} & inner.keys()
