"""Random trees, nodes and events. What is held is worked out afresh from the stored attempts."""

import json
from contextlib import suppress
from math import inf

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from rota.model import events
from rota.model.errors import InputError, RotaError
from rota.model.records import Cause
from rota.model.resources import NOTHING
from tests.support import untidy
from tests.support.lab import Lab

NODES = ["a1", "a2", "b1", "b2"]
USERS = ["ada", "grace", "alan"]


def optional(**keys):
    return st.fixed_dictionaries(
        {}, optional={key: _strategy(value) for key, value in keys.items()}
    )


def _strategy(value):
    return st.sampled_from(value) if isinstance(value, list) else value


def queues(depth, keys):
    below = {"queues": queues(depth - 1, keys)} if depth else {}
    return st.dictionaries(st.sampled_from("xyz"), optional(**keys, **below), min_size=1)


# The limits that `DefaultCluster` works out for itself, to tell whether a job could start.
PLAIN_KEYS = {
    "guarantee": ["0%", "10%", "1w", "3w", {"gpus": 2}, {"cpus": 5}],
    "max": ["50%", "80%", {"gpus": 3}, {"cpus": 6, "mem": "12G"}],
    "order": ["fifo", "fair", "usage"],
    "priority": [1, 2],
    "max_per_user": [{"gpus": 2}, {"cpus": 4}],
}
BUDGETS = [
    {"gpu_hours": 0.05, "per": "day"},
    {"gpu_hours": 0.1, "over": "borrow", "weights": {"A100": 3}},
]
DEFAULT_SETTINGS = st.fixed_dictionaries(
    {
        "queues": queues(1, PLAIN_KEYS),
        "budget_per_user": st.sampled_from([None, *BUDGETS]),
        "teams": st.just({"team": ["grace"]}),
    }
)
ANY_SETTINGS = st.fixed_dictionaries(
    {
        "queues": queues(1, PLAIN_KEYS) | queues(1, untidy.QUEUE_KEYS),
        "budget": st.sampled_from([None, *BUDGETS]),
        "budget_per_user": st.sampled_from([None, *BUDGETS]),
        "teams": st.just({"team": ["grace"]}),
        "user_limit": optional(min_share=["25%"], factor=[1, 2]),
        "scheduler": optional(
            trigger=["heartbeat"],
            shares=["memory"],
            shared_labels=[["fast"]],
            placement=["spread", "pack", "round-robin"],
            strict_order=[True],
            round_to=[{"cpus": 1, "mem": "1G"}],
            reservations=optional(firm=[True], keep_looking=[False], max_nodes=["0%", "100%"]),
            masters=optional(max_running=[1], first=[True]),
        ),
    }
)
PLACES = st.sampled_from([{"hosts": ["a1"]}, {"racks": ["b"]}, {"hosts": ["a2", "b1"]}])
SIZES = {"cpus": [0.5, 2, 5], "gpus": [0.4, 1, 2, 4], "mem": ["1G", "6G"]}
JOBS = st.one_of(
    optional(**SIZES, array=["0-5", "0-9%2"], priority=[1], retries=[1], avoid=PLACES),
    optional(**SIZES, tasks=[2, 3], prefer=PLACES, retries=[1], gang=[False]),
    optional(
        **SIZES,
        tasks=[2, "2-4"],
        retries=[2],
        one_per_node=[True],
        same_rack=[True],
        ports=[{"p": 80}],
    ),
    st.fixed_dictionaries(
        {
            "retries": st.just(1),
            "roles": st.fixed_dictionaries(
                {"a": optional(**SIZES, tasks=[2]), "b": optional(**SIZES)}
            ),
        }
    ),
    optional(**SIZES, array=["0-3"], require=PLACES),
    optional(**SIZES, tasks=[2], gpu_models=untidy.MODELS, label=["fast"], after=[1, 2]),
    optional(**SIZES, total_cpus=[4], gang=[True], master=[True]),
    st.fixed_dictionaries(
        {
            "roles": st.fixed_dictionaries(
                {
                    "driver": st.just({"master": True, "retries": {"max": 2, "backoff": "2s"}}),
                    "executor": optional(**SIZES, total_cpus=[6, "all"], tasks=[2]),
                }
            )
        }
    ),
)


class AnyCluster(RuleBasedStateMachine):
    configs, labels = ANY_SETTINGS, (None, None, "fast")

    @initialize(data=st.data())
    def start(self, data):
        self.lab = Lab(nodes=0)
        self.checked_launches, self.scaled = 0, set()
        self.vetted_launches, self.vetted = 0, set()
        self.reconfigure(data)
        for name in data.draw(st.lists(st.sampled_from(NODES), min_size=1, unique=True)):
            self.node_comes_or_goes(name, data)

    @rule(data=st.data())
    def reconfigure(self, data):
        with suppress(InputError):
            self.lab.configure(json.dumps(data.draw(self.configs)))

    @rule(name=st.sampled_from(NODES), data=st.data())
    def node_comes_or_goes(self, name, data):
        if name not in self.lab.infos:
            cpus, gpus = data.draw(st.tuples(st.integers(1, 8), st.sampled_from([0, 2, 4])))
            model, label = (
                data.draw(st.sampled_from(each)) for each in (untidy.MODELS, self.labels)
            )
            self.lab.add_node(name, cpus, "16G", models=[model] * gpus, rack=name[0], label=label)
        elif self.lab.scheduler.nodes[name].is_reachable:
            self.lab.leave(name)
        else:
            self.lab.join(name)

    @rule(
        jobs=st.lists(st.tuples(JOBS, st.sampled_from(USERS)), min_size=1, max_size=3),
        data=st.data(),
    )
    def submit(self, jobs, data):
        leaves = [path for path, queue in self.lab.scheduler.queues.items() if not queue.children]
        for job, user in jobs:
            keys = {**job, "queue": data.draw(st.sampled_from(leaves))}
            keys |= data.draw(optional(time=["30s", "10m"], hold=[False, False, True]))
            with suppress(InputError):
                self.lab.submit("\n".join(f"{key}: {json.dumps(keys[key])}" for key in keys), user)

    def reachable(self):
        nodes = self.lab.scheduler.nodes
        return sorted(
            attempt for attempt, node in self.lab.running.items() if nodes[node].is_reachable
        )

    @precondition(reachable)
    @rule(data=st.data(), code=st.sampled_from([0, 0, 1]))
    def task_ends(self, data, code):
        attempt = data.draw(st.sampled_from(self.reachable()))
        self.lab.end(attempt, code, Cause.STOPPED if attempt in self.lab.stopping else Cause.EXITED)

    @precondition(lambda self: self.lab.cluster.jobs)
    @rule(data=st.data())
    def cancel(self, data):
        self.lab.cancel(data.draw(st.sampled_from(sorted(self.lab.cluster.jobs))))

    @rule(seconds=st.sampled_from([1, 4, 400]))
    def time_passes(self, seconds):
        self.lab.pass_time(seconds)
        self.lab.heartbeat()

    @precondition(lambda self: self.lab.cluster.jobs)
    @rule(data=st.data(), tasks=st.integers(0, 4))
    def scale(self, data, tasks):
        job = self.lab.cluster.jobs[data.draw(st.sampled_from(sorted(self.lab.cluster.jobs)))]
        self.scaled.add(job.id)
        with suppress(RotaError):
            self.lab.scale(job.id, **{data.draw(st.sampled_from(sorted(job.roles))): tasks})

    @precondition(lambda self: self.lab.records)
    @rule(data=st.data(), task=st.sampled_from([None, None, "1"]))
    def edit(self, data, task):
        lab, job = self.lab, data.draw(st.sampled_from(sorted(self.lab.records)))
        leaves = [path for path, queue in lab.scheduler.queues.items() if not queue.children]
        changes = optional(time=["1m", "1h"], priority=[2], queue=leaves, gpus=[1], array=[1])
        verb = data.draw(st.sampled_from(["hold", "release", "requeue", "retry", "update"]))
        with suppress(RotaError):
            if verb == "update":
                lab.update(job, **data.draw(changes))
            else:
                self.scaled |= {job} if verb == "retry" else set()
                getattr(lab, verb)(job, task)

    @rule(data=st.data(), terms=optional(for_s=[5, 300], team=["team", "x"], requeue=[True]))
    def book_or_resume(self, data, terms):
        node = data.draw(st.sampled_from(sorted(self.lab.infos)))
        with suppress(InputError):
            if (in_s := data.draw(st.sampled_from([None, 0, 3, 100, 1000]))) is None:
                self.lab.apply(events.Drain(node, None))
            else:
                self.lab.book(node, in_s, **terms)

    @rule()
    def restart(self):
        self.lab.restart()

    def teardown(self):
        """Once every node is back and every job is cancelled, nothing is left on the books."""
        if lab := getattr(self, "lab", None):
            for job in list(lab.cluster.jobs):
                lab.cancel(job)
            for name in lab.infos:
                lab.join(name)
            lab.finish_stopping()
            assert (lab.cluster.jobs, lab.scheduler.root.used) == ({}, {})

    def held(self, condition):
        live = [each for each in self.lab.attempts.values() if each.exit is None]
        return sum((each.size for each in live if condition(each)), NOTHING)

    def held_below(self, queue, user=None):
        """A user's on all nodes, or everyone's on those without a label."""

        def counts(attempt):
            job = self.lab.records[attempt.id.job]
            if user is None and self.lab.infos[attempt.node].label:
                return False
            return queue in self.lab.scheduler.queues[job.admitted.queue].lineage and user in (
                None,
                job.user,
            )

        return self.held(counts)

    @invariant()
    def no_node_is_overcommitted(self):
        for name, info in self.lab.infos.items():
            assert self.held(lambda attempt, name=name: attempt.node == name).fits_in(info.capacity)
            assert all(self.held_of(name, gpu.index) <= 1000 for gpu in info.gpus)

    def held_of(self, node, gpu):
        live = [each for each in self.lab.attempts.values() if each.node == node and not each.exit]
        return sum(each.size.milligpus // len(each.gpus) for each in live if gpu in each.gpus)

    @invariant()
    def a_gang_never_runs_in_part(self):
        for job in self.lab.cluster.jobs.values():
            if job.spec.is_gang and job.id not in self.scaled and not job.master:
                tried = [each for each in self.lab.attempts.values() if each.id.job == job.id]
                for round in {each.round for each in tried}:
                    started = sum(each.round == round for each in tried)
                    assert started >= sum(role.fixed_tasks for role in job.spec.roles)

    @invariant()
    def nothing_was_launched_past_a_maximum_or_twice(self):
        """A maximum may fall below what already runs, so only new launches are held to it."""
        lab = self.lab
        new, self.checked_launches = lab.launches[self.checked_launches :], len(lab.launches)
        assert len({order.attempt for order in lab.launches}) == len(lab.launches)
        if lab.config.settings.reservations.firm:
            return  # a firm reservation is filled under the limits that held when it was made
        for order in new:
            job = lab.records[order.attempt.job]
            if lab.attempts[order.attempt].exit:
                continue
            for queue in lab.scheduler.queues[job.admitted.queue].lineage:
                maximum = lab.scheduler.partition("").maximum(queue)
                if not lab.infos[lab.attempts[order.attempt].node].label:
                    assert self.held_below(queue).only(order.size).fits_in(maximum)
                assert (
                    self.held_below(queue, job.user)
                    .only(order.size)
                    .fits_in(queue.config.cap_of(job.user).most)
                )

    def is_booked_against(self, job, node, start):
        end = start + (job.admitted.spec.time_s or inf) + job.admitted.spec.grace_s
        return any(
            start < (each.until or inf)
            and each.start < end
            and not (job.user in each.users or f"{job.queue}.".startswith(f"{each.queue}."))
            for each in self.lab.nodes[node].windows
        )

    def hours_left(self, user, over):
        """The least that is left of the budgets of that kind, by the stored attempts."""
        root, left = self.lab.config.root, [inf]
        for budget, whose in ((root.budget, None), (root.budget_per_user.get("*"), user)):
            if budget and budget.over == over:
                spent = (
                    e for e in self.lab.spent() if e.per == budget.per and whose in (None, e.user)
                )
                left.append(
                    budget.gpu_hours - sum(e.gpu_hours * budget.weight_of(e.model) for e in spent)
                )
        return min(left)

    @invariant()
    def nothing_was_launched_that_is_held_or_over_budget_or_in_a_window(self):
        lab = self.lab
        new, self.vetted_launches = lab.launches[self.vetted_launches :], len(lab.launches)
        for attempt in (lab.attempts[order.attempt] for order in new):
            job = lab.records[attempt.id.job]
            if attempt.allocated_at == lab.now and attempt.id not in self.vetted:
                assert not job.admitted.held_by
                assert attempt.id.index not in job.admitted.held_tasks.get(attempt.id.role, ())
                assert not self.is_booked_against(job, attempt.node, lab.now)
                was_claimed = any(each.preempted_for == job.id for each in lab.attempts.values())
                if attempt.gpus and not (was_claimed or lab.config.settings.reservations.firm):
                    assert self.hours_left(job.user, "wait") > -1e-9
            self.vetted.add(attempt.id)

    @invariant()
    def budgets_agree_with_the_stored_attempts(self):
        for (_, user, budget), meter in self.lab.scheduler.budgets(self.lab.now):
            spent = (e for e in self.lab.spent() if e.per == budget.per and user in (None, e.user))
            assert meter.hours == pytest.approx(
                sum(e.gpu_hours * budget.weight_of(e.model) for e in spent), abs=1e-6
            )

    @invariant()
    def every_waiting_job_says_why(self):
        for id in self.lab.cluster.jobs:
            status = self.lab.status(id)
            assert status.state == "running" or status.reason


class DefaultCluster(AnyCluster):
    configs, labels = DEFAULT_SETTINGS, (None,)

    @invariant()
    def nothing_waits_that_could_start(self):
        for job in self.lab.cluster.jobs.values():
            if job.application.gang or job.spec.one_per_node or job.spec.same_rack:
                continue  # `test_gangs.py` holds these to brute force
            for role in job.roles.values():
                request = job.application.requests.get(role.priority)
                if job.application.active and request and request.outstanding:
                    assert not (
                        self.within_limits(job, role) and self.open_nodes(job, role, request)
                    )

    def reserved(self, condition, amount):
        return sum(map(amount, filter(condition, self.lab.scheduler.root.reservations)), NOTHING)

    def within_limits(self, job, role):
        user, total = job.record.user, self.lab.scheduler.partition("").total
        if job.application.demand.total().milligpus + job.application.used.total().milligpus and (
            self.hours_left(user, "wait") <= 1e-9
        ):
            return False
        for queue in job.application.queue.lineage:
            for limit, whose in (
                (self.lab.scheduler.partition("").maximum(queue), None),
                (queue.config.cap_of(user).most, user),
            ):
                reserved = self.reserved(
                    lambda each, queue=queue, whose=whose: (
                        queue in each.application.queue.lineage
                        and whose in (None, each.application.user)
                    ),
                    lambda each: each.size,
                )
                if limit != total and not role.size.fits_in(
                    limit - self.held_below(queue, whose) - reserved
                ):
                    return False
        return True

    def has_devices(self, role, node):
        info, size = self.lab.infos[node], role.size.milligpus
        if (
            size
            and role.spec.gpu_models
            and {*role.spec.gpu_models} != {g.model for g in info.gpus}
        ):
            return False
        live = [each for each in self.lab.attempts.values() if each.node == node and not each.exit]
        held = self.lab.scheduler.nodes[node].reservations
        if role.spec.ports and (
            any("p" in each.ports for each in live)
            or any(each.request.fixed_ports for each in held)
        ):
            return False
        free = [1000 - self.held_of(node, gpu.index) for gpu in info.gpus]
        free = [
            each for index, each in enumerate(free) if not any(index in one.gpus for one in held)
        ]
        return not size or free.count(1000) * 1000 >= size or any(size <= each for each in free)

    def open_nodes(self, job, role, request):
        waits = self.lab.config.settings.locality
        patient = self.lab.now < request.waiting_since + waits.host_wait_s + waits.rack_wait_s
        wanted = role.spec.require or (patient and role.spec.prefer)
        found = []
        for name, info in self.lab.infos.items():
            taken = self.held(lambda each, name=name: each.node == name)
            taken += self.reserved(
                lambda each, name=name: each.node and each.node.name == name, lambda each: each.kept
            )
            if (
                self.lab.scheduler.nodes[name].online
                and role.size.fits_in(info.capacity - taken)
                and self.has_devices(role, name)
                and not self.is_booked_against(job.record, name, self.lab.now)
                and not job.spec.avoid.names(name, info.rack)
                and (not wanted or wanted.names(name, info.rack))
            ):
                found.append(name)
        return found


TestAnySettings = AnyCluster.TestCase
TestDefaultSettings = DefaultCluster.TestCase
TestAnySettings.settings = TestDefaultSettings.settings = settings(stateful_step_count=40)
