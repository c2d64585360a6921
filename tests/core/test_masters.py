from contextlib import suppress
from random import Random

import pytest

from rota.jobs.controller import master_tokens
from rota.jobs.views import master_news
from rota.model import events
from rota.model.errors import AccessError, InputError, RotaError
from rota.model.master import Exchange, Finish, Program, Registration, Start, Want
from rota.model.records import Cause, User
from rota.model.role_spec import Places, RoleSpec
from rota.model.spec import JobSpec
from tests.support.lab import Lab


class Master:
    """Speaks to the core as the routes do."""

    def __init__(self, lab, job=None, **options):
        self.lab, self.job, self.sequence = lab, job or lab.submit(master=True, **options), 0
        record = lab.records[self.job]
        self.secret = master_tokens.master_secret(record, record.master.attempt)
        lab.apply(events.MasterRegisters(self.secret, Registration()))

    def call(self, *asks, again=False, **said):
        sequence = self.sequence + (not again)
        self.lab.apply(events.MasterExchanges(self.secret, Exchange(sequence, asks, **said)))
        self.sequence = sequence
        return master_news.news(self.lab.cluster, self.lab.cluster.jobs[self.job])

    def get(self, count, **size):
        self.call(Want(0, count, **size))
        return self.call().grants

    def launch(self, grant, command="work"):
        token = getattr(grant, "token", grant)
        self.lab.apply(events.MasterLaunches(self.secret, Start(token, Program((command,)))))

    def finish(self, state):
        self.lab.apply(events.MasterFinishes(self.secret, Finish(state, "so it goes")))

    def stages(self):
        tasks = self.lab.status(self.job).tasks
        return [task.attempts[0].stage for task in tasks if task.role == "worker"]


def test_a_grant_goes_allocated_acquired_running_completed():
    master = Master(lab := Lab(gpus=2))
    master.call(Want(3, 1, cpus=2, gpus=1))
    assert master.stages() == ["allocated"]
    [grant] = master.call().grants
    assert (master.stages(), grant.priority, grant.size.cpus, grant.gpus) == (
        ["acquired"],
        3,
        2,
        [0],
    )
    master.launch(grant)
    assert (master.stages(), lab.launches[-1].command) == (["running"], ("work",))
    lab.finish(master.job, 7, role="worker")
    [done] = master.call().completed
    assert (master.stages(), done.id, done.exit_code) == (["completed"], grant.id, 7)
    assert (master.call().completed, lab.states(master.job)) == ([], ["running"])


def test_asks_replace_and_a_smaller_priority_goes_first():
    master = Master(lab := Lab(cpus=4))
    blocker = lab.submit(cpus=3)
    master.call(Want(2, 9), Want(1, 9))
    master.call(Want(1, 2))
    lab.finish(blocker)
    told = master.call()
    assert ([each.priority for each in told.grants], told.headroom.cpus) == ([1, 1, 2], 0)


def test_grants_that_are_on_their_way_count_towards_a_new_ask():
    master = Master(Lab())
    for count in (3, 3, 2):
        master.call(Want(0, count), fetch=False)
    told = master.call()
    assert (len(told.grants), told.completed, master.call().grants) == (2, [], [])


def test_a_repeated_call_loses_and_doubles_nothing_even_across_a_restart():
    master = Master(lab := Lab())
    [old] = master.get(1)
    master.call(Want(0, 2), release=(old.id,), fetch=False)
    first = master.call(Want(1, 1))
    lab.restart()
    again = master.call(Want(1, 1), again=True)
    assert (len(first.grants), len(first.completed)) == (2, 1)
    assert (again.grants, again.completed) == (first.grants, first.completed)
    assert [each.priority for each in master.call().grants] == [1]
    for _ in range(2):
        master.launch(first.grants[0])
    assert len(lab.live(master.job, "worker")) == len(lab.launches) - 1 == 1
    with pytest.raises(InputError, match="already been used"):
        master.launch(first.grants[0], "other")


def test_open_asks_and_the_blacklist_outlast_a_restart():
    master = Master(lab := Lab(cpus=1))
    master.call(Want(0, 2), block=Places(("bad",)))
    lab.restart()
    for name in ("bad", "good"):
        lab.add_node(name, cpus=1)
    assert [each.node for each in master.call().grants] == ["good"]
    master.call(unblock=Places(("bad",)))
    assert [each.node for each in master.call().grants] == ["bad"]


def test_hosts_racks_strictness_and_labels():
    master = Master(lab := Lab(cpus=1))
    for name, where in {
        "a": {"rack": "r1"},
        "b": {"rack": "r2"},
        "c": {},
        "d": {"label": "x"},
    }.items():
        lab.add_node(name, cpus=1, **where)
    master.call(
        Want(0, 2, places=Places(("b",)), strict=True),
        Want(1, 2, places=Places(racks=("r1",))),
        Want(2, 1, label="x"),
    )
    assert sorted(each.node for each in master.call().grants) == ["a", "b", "d"]
    lab.pass_time(10)
    assert [(each.node, each.priority) for each in master.call().grants] == [("c", 1)]


@pytest.mark.parametrize(
    ("want", "message"),
    [
        (Want(1, 1, gpus=9), "no node could ever hold"),
        (Want(1, 1, strict=True), "needs hosts"),
        (Want(1, 1, label="x"), "no node has the label"),
    ],
)
def test_an_ask_that_could_never_be_met_is_refused_whole(want, message):
    master = Master(Lab())
    with pytest.raises(InputError, match=message):
        master.call(Want(0, 1), want)
    assert master.call().grants == []


def test_only_the_token_of_a_fetched_live_grant_of_this_job_launches():
    lab = Lab()
    ours, theirs = Master(lab), Master(lab)
    [grant], [other] = ours.get(1), theirs.get(1)
    ours.call(Want(1, 1), fetch=False)
    unfetched = master_tokens.grant_token(lab.records[ours.job], 1)
    for token in (other.token, f"1-{grant.token[2:]}", grant.token[:-1], unfetched, "", "é"):
        with pytest.raises(AccessError):
            ours.launch(token)
    ours.call(release=(grant.id,))
    with pytest.raises(RotaError, match="was released"):
        ours.launch(grant)
    assert len(lab.launches) == 2


def test_an_unused_grant_expires_and_one_never_fetched_is_asked_for_again():
    master = Master(lab := Lab("server: {grant_unused_after: 1m}"))
    used, unused = master.get(2)
    master.launch(used)
    master.call(Want(1, 1), fetch=False)
    lab.pass_time(60)
    told = master.call()
    assert [(each.id, each.message) for each in told.completed] == [
        (unused.id, "expired: it was unused for 1m")
    ]
    assert [each.id for each in told.grants] == [3]
    with pytest.raises(RotaError, match="expired"):
        master.launch(unused)


def test_a_silent_master_expires_and_its_next_attempt_starts_afresh():
    first = Master(lab := Lab())
    first.launch(first.get(2)[0])
    lab.pass_time(599)
    first.call()
    lab.pass_time(599)
    assert lab.stopping == set()
    lab.pass_time(1)
    lab.finish_stopping()
    assert [(each.role, each.number) for each in lab.live(first.job)] == [("main", 2)]
    with pytest.raises(AccessError):
        first.call()
    told = Master(lab, first.job).call()
    assert (told.grants, told.completed) == ([], [])
    lab.pass_time(600)
    lab.finish_stopping()
    assert lab.status(first.job).reason == "main.0 expired: it said nothing for 10m (attempt 2)"


def test_a_master_is_retried_away_from_where_it_failed_unless_nothing_else_would_hold_it():
    lab = Lab(nodes=2)
    lab.add_node("tiny", cpus=1)
    job, nodes = lab.submit(master=True, retries=2, cpus=2), []
    for _ in range(3):
        nodes += lab.nodes_of(job)
        lab.finish(job, 1)
    assert (nodes, lab.states(job)) == (["n0", "n1", "n0"], ["failed"])


def test_masters_are_charged_to_the_queues_limit_on_them():
    lab = Lab(cpus=4)
    jobs = [lab.submit(master=True) for _ in range(3)]
    assert lab.counts(*jobs) == [1, 1, 0]
    assert "limit on masters" in lab.status(jobs[2]).reason


@pytest.mark.parametrize(("said", "code"), [("failed", 0), ("succeeded", 9)])
def test_the_job_ends_as_its_master_said_once_that_has_exited(said, code):
    master = Master(lab := Lab())
    master.launch(master.get(2)[0])
    master.finish(said)
    master.finish("cancelled")
    lab.finish_stopping()
    assert lab.states(master.job) == ["running"]
    lab.finish(master.job, code)
    assert (lab.states(master.job), lab.status(master.job).reason) == ([said], "so it goes")


def unmanaged(lab):
    spec = JobSpec((RoleSpec("main", ("outside",), master=True),), unmanaged=True)
    return lab.apply(events.Submit(spec, User("ada"), master_key="key"))


def test_an_unmanaged_master_holds_nothing_itself_and_ends_when_silent():
    lab = Lab(cpus=2)
    job = unmanaged(lab)
    assert (lab.states(job), lab.launches) == (["waiting"], [])
    master = Master(lab, job)
    for grant in master.get(2):
        master.launch(grant)
    lab.finish(job)
    assert lab.states(job) == ["running"]
    lab.pass_time(600)
    assert (lab.states(job), lab.status(job).reason) == (
        ["failed"],
        "its master expired: it said nothing for 10m",
    )


def test_a_master_hears_of_preemption_and_then_of_the_completion():
    lab = Lab("min_run: 0\nqueues: {a: {}, b: {}}", cpus=4)
    master = Master(lab, queue="b")
    for grant in (grants := master.get(3)):
        master.launch(grant)
    owner = lab.submit(queue="a")
    assert master_news.has_news(lab.cluster.jobs[master.job])
    assert master.call().preempting == [grants[-1].id]
    assert not master_news.has_news(lab.cluster.jobs[master.job])
    lab.finish_stopping()
    assert ([each.cause for each in master.call().completed], lab.counts(owner)) == (
        [Cause.PREEMPTED],
        [1],
    )


def test_a_job_moves_to_another_queue_with_all_that_it_holds_and_wants():
    lab = Lab("queues: {a: {max: {cpus: 2}}, b: {max_priority: 3}}")
    master = Master(lab, queue="a", priority=9)
    assert len(master.get(4)) == 1
    lab.update(master.job, queue="b")
    assert (len(master.call().grants), lab.status(master.job).priority) == (3, 3)
    assert lab.scheduler.queues["root.a"].used == {}


def test_whatever_happens_each_grant_and_each_completion_is_told_exactly_once():
    for seed in range(40):
        random, lab = Random(seed), Lab("min_run: 0\nqueues: {a: {}, b: {}}", nodes=2, cpus=4)
        master, granted, completed = Master(lab, queue="b"), {}, []

        def note(told, granted=granted, completed=completed):
            assert granted.keys().isdisjoint(each.id for each in told.grants)
            granted.update({each.id: each for each in told.grants})
            completed.extend(each.id for each in told.completed)

        for _ in range(40):
            step = random.randrange(7)
            if step < 2:
                said = {"release": tuple(random.sample(sorted(granted), min(step, len(granted))))}
                told = master.call(want := Want(random.randrange(2), random.randrange(4)), **said)
                if random.random() < 0.3:  # the answer was lost
                    lab.restart()
                    told = master.call(want, again=True, **said)
                note(told)
            elif step == 2 and granted:
                with suppress(RotaError):
                    master.launch(random.choice(list(granted.values())))
            elif step == 3:
                lab.finish(master.job, role="worker", count=1)
            elif step == 4:
                other = lab.submit(queue="a", cpus=2)
                lab.pass_time(2)
                lab.cancel(other)
            else:
                lab.finish_stopping()
        note(master.call(Want(0, 0), Want(1, 0), release=tuple(granted)))
        lab.finish_stopping()
        note(master.call())
        assert sorted(completed) == sorted(granted), seed


@pytest.mark.parametrize("restart", [False, True])
def test_a_grant_that_expires_unfetched_is_asked_for_again_as_it_was(restart):
    master = Master(lab := Lab("server: {grant_unused_after: 1m}", nodes=2))
    master.call(Want(0, 1, cpus=2, places=Places(("n1",)), strict=True), fetch=False)
    if restart:
        lab.restart()
    lab.pass_time(61)
    assert [(each.node, each.size.cpus) for each in master.call().grants] == [("n1", 2)]
    assert master.stages() == ["completed", "acquired"]


def test_a_grant_on_its_way_is_not_delivered_against_a_later_ask_or_blacklist():
    master = Master(lab := Lab(nodes=2))
    lab.add_node("x", label="x")
    for host in ("n0", "n1"):
        master.call(Want(0, 1, places=Places((host,)), strict=True), fetch=False)
    for label in (None, "x"):
        master.call(Want(1, 1, label=label), fetch=False)
    assert [each.node for each in master.call().grants] == ["n1", "x"]
    master.call(Want(2, 1, places=Places(("n0",))), fetch=False)
    master.call(block=Places(("n0",)), fetch=False)
    lab.pass_time(60)
    assert [each.node for each in master.call().grants] == ["n1"]


def test_cancelled_asks_count_towards_no_limit():
    master = Master(Lab())
    for first in range(0, 11_000, 1000):
        master.call(*(Want(first + each, 0) for each in range(1000)))
    assert len(master.get(1)) == 1


def test_a_hold_keeps_a_masters_asks_and_grants_none_until_its_release():
    master = Master(lab := Lab(cpus=4))
    blocker = lab.submit(cpus=3)
    master.call(Want(1, 2))
    lab.hold(master.job)
    lab.finish(blocker)
    master.call(Want(2, 1))
    lab.restart()
    assert master.call().grants == []
    lab.release(master.job)
    assert [each.priority for each in master.call().grants] == [1, 1, 2]
