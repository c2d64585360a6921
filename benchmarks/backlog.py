"""What a real lab's backlog costs: 32 nodes, 40 users, and 10,000 waiting jobs of many shapes.

Each figure is the worse of two queue files.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from random import Random

from figures import report

import rota
from rota.formats.queue_file import read_config
from rota.host.daemon import tune_collector
from rota.jobs.cluster import Cluster, Saved
from rota.model import events
from rota.model.launch import Launch
from rota.model.node import Gpu, NodeInfo
from rota.model.records import Cause, Exit, User
from rota.model.resources import GIB, MILLI
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec

QUEUE_FILES = {"empty": "", "usage": "order: usage\nmax_per_user: {gpus: 8}"}
NODES, USERS, WAITING = 32, 40, 10_000
EVENTS_IN_A_TURN = 10
ENVIRONMENT = {f"VARIABLE_{at}": "x" * 90 for at in range(50)}


def shape(random, queue_file):
    """One that the queue file does not refuse."""
    sizes = {
        "gpus": random.choice([0, 1, 1, 1, 2, 4, 8]),
        "cpus": random.choice([1, 2, 4, 8]),
        "mem_bytes": random.choice([2, 4, 8, 12, 16, 24, 32, 48]) * GIB,
        "tasks": random.choice([2, 4]) if random.random() < 0.1 else 1,
    }
    is_refused = "max_per_user" in queue_file and sizes["gpus"] * sizes["tasks"] > 8
    return shape(random, queue_file) if is_refused else sizes


def job(random, queue_file, sizes=None):
    """With `sizes`, all jobs are the same."""
    role = RoleSpec("main", ("hold",), **(sizes or shape(random, queue_file)))
    time_s = 3600 if sizes else random.randint(2, 96) * 1800
    return JobSpec((role,), time_s=time_s, env=ENVIRONMENT)


def node(at):
    gpus = tuple(Gpu(index, model="A100") for index in range(8))
    return NodeInfo(f"n{at}", 16 * MILLI, 64 * GIB, gpus, f"r{at // 40}")


class Lab:
    """Plays the users and the agents. `apply` returns the CPU time that the core took."""

    def __init__(self, queue_file="", waiting=0, nodes=NODES, sizes=None):
        self.random, self.now, self.sizes = Random(0), 1000.0, sizes
        self.cluster = Cluster(Saved(read_config(queue_file, "")[0]), self.now, Random(0))
        self.queue_file, self.running = queue_file, []
        self.apply(*(events.NodeJoined(node(at), frozenset()) for at in range(nodes)))
        if waiting:
            self.apply(*(self.submission() for _ in range(waiting + 4 * NODES)))

    def apply(self, *batch, after_s=1):
        self.now += after_s
        began = time.process_time()
        outcome = self.cluster.apply(events.Tick(self.now), *batch)
        spent_s = time.process_time() - began
        launches = [(on, each.attempt) for on, each in outcome.orders if isinstance(each, Launch)]
        self.running += launches
        if launches:
            self.cluster.apply(*(events.AttemptStarted(*each, self.now) for each in launches))
        return spent_s

    def submission(self):
        user = User(f"user{self.random.randrange(USERS)}")
        return events.Submit(job(self.random, self.queue_file, self.sizes), user)

    def mean_s(self, kind, times):
        return statistics.mean(getattr(self, f"{kind}_s")() for _ in range(times))

    def submit_s(self):
        return self.apply(self.submission())

    def exit_s(self):
        on, attempt = self.running.pop(self.random.randrange(len(self.running)))
        exit = events.AttemptExited(on, attempt, self.now + 60, Exit(Cause.EXITED, 0))
        return self.apply(exit, after_s=60)

    def cancel_s(self):
        waiting = [id for id, each in self.cluster.jobs.items() if not each.is_running]
        return self.apply(events.Cancel(self.random.choice(waiting), "cancelled"))


def mean_costs_ms(labs, kind, times):
    """The mean cost of that many events in each lab. The labs take turns, as times drift."""
    turns = range(max(1, times // EVENTS_IN_A_TURN))
    costs_s = [[lab.mean_s(kind, EVENTS_IN_A_TURN) for lab in labs] for _ in turns]
    return [1000 * statistics.mean(own) for own in zip(*costs_s, strict=True)]


def measure_events(name, options):
    text, figures = QUEUE_FILES[name], {}
    long, short = Lab(text, WAITING), Lab(text, WAITING // 10)
    same = Lab(text, WAITING, sizes={"gpus": 2, "cpus": 4, "mem_bytes": 16 * GIB})
    for kind in ("submit", "exit", "cancel"):
        beside = same if kind == "submit" else short
        ours, other = mean_costs_ms([long, beside], kind, options.events)
        ratio = "submit_ratio_to_identical" if kind == "submit" else "backlog_scaling"
        figures |= {ratio: max(figures.get(ratio, 0), ours / other), f"{kind}_ms": ours}
    return figures


def gang_s(nodes):
    spec = JobSpec((RoleSpec("main", ("hold",), tasks=nodes, gpus=8),))
    lab = Lab(nodes=nodes)
    spent_s = lab.apply(events.Submit(spec, User("user")))
    if len(lab.running) != nodes:
        raise SystemExit("the gang did not start")
    return spent_s


def idle_report_ratio():
    """A submit after a node's report that changes nothing, over one without."""
    lab = Lab(nodes=5000, sizes={"gpus": 1})

    def after_a_report():
        return lab.apply(events.NodeChanged(node(7))) + lab.submit_s()

    pairs = [(after_a_report(), lab.apply() + lab.submit_s()) for _ in range(100)]
    with_one, without = map(statistics.median, zip(*pairs, strict=True))
    return with_one / without


def longest_stall_ms(command):
    """The longest that the server keeps a trivial request waiting, while the command runs."""
    client, waits, done = rota.Client(), [], threading.Event()

    def ask_again_and_again():
        while not done.wait(0.002):
            began = time.perf_counter()
            client.whoami()
            waits.append(time.perf_counter() - began)

    (asker := threading.Thread(target=ask_again_and_again)).start()
    process_s(*command)
    done.set()
    asker.join()
    return 1000 * max(waits)


def process_s(*words):
    began = time.perf_counter()
    rota_command = [Path(sys.executable).with_name("rota"), *words]
    subprocess.run(rota_command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def measure_answers(name, _):
    from light_cluster import light_cluster

    from rota.client.admin import Admin
    from rota.model.tokens import TokenRequest

    with light_cluster(NODES, gpus=8) as server, tempfile.NamedTemporaryFile("w") as file:
        print(QUEUE_FILES[name], file=file, flush=True)
        rota.Client().apply_config(file.name)
        random, ids = Random(0), []
        tokens = [Admin().create_token(TokenRequest("user", f"user{at}")) for at in range(USERS)]
        clients = [rota.Client(str(server.place), each.token) for each in tokens]
        for at in range(WAITING // 25):
            jobs = [as_options(job(random, QUEUE_FILES[name])) for _ in range(25)]
            ids += [each.id for each in clients[at % USERS].submit_many(jobs)]
        asked = [ids[at] for at in (150, 300, 600, 1000, 5000, -1)]

        def reason_s(id):
            began = time.perf_counter()
            clients[0].why(id, forecast=False)
            return time.perf_counter() - began

        return {
            "why_reason_ms": 1000 * max(map(reason_s, asked)),
            "why_s": max(process_s("why", id) for id in asked),
            "why_stall_ms": longest_stall_ms(["why", asked[1]]),
            "ps_stall_ms": longest_stall_ms(["ps"]),
        }


def as_options(spec):
    [role] = spec.roles
    sizes = {"gpus": role.gpus, "cpus": role.cpus, "mem": f"{role.mem_bytes // GIB}G"}
    rest = {"tasks": role.tasks, "time": f"{spec.time_s}s", "environ": spec.env}
    return {"command": [*role.command], **sizes, **rest}


def measure_large_array():
    from light_cluster import light_cluster

    with light_cluster(NODES):
        client = rota.Client()
        id = client.wait(client.submit(["print"], array="0-99999", environ={}).id).id
        return {f"{each}_stall_ms": longest_stall_ms([each, id]) for each in ("status", "logs")}


def worse_of_both(measure, options):
    both = [measure(name, options) for name in QUEUE_FILES]
    return {key: max(each[key] for each in both) for key in both[0]}


PARTS = {
    "events": lambda options: worse_of_both(measure_events, options),
    "nodes": lambda _: {
        "gang_scaling": min(map(gang_s, [1000] * 3)) / min(map(gang_s, [100] * 3)),
        "idle_report_ratio": idle_report_ratio(),
    },
    "answers": lambda options: worse_of_both(measure_answers, options),
    "array": lambda _: measure_large_array(),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="measure only this part")
    parser.add_argument("--events", type=int, default=200, help="how many of each kind")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    tune_collector()
    parts = [PARTS[options.only]] if options.only else PARTS.values()
    report({key: each for part in parts for key, each in part(options).items()}, options.json)


if __name__ == "__main__":
    main()
