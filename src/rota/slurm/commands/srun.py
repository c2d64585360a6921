"""srun: a step in the job that it runs in, or else in a job of its own."""

import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rota.client.client import Client
from rota.client.conversation import KeptConversation, new_key
from rota.client.step import Step
from rota.client.step_group import StepGroup
from rota.client.terminal import passing_keys, terminal_size
from rota.client.transport import UnreachableError
from rota.model import task_variables
from rota.model.channels import StepRequest
from rota.model.errors import InputError, RotaError
from rota.model.mpi import RANK_ENDED_DELAY_S
from rota.model.records import State
from rota.model.text import to_portable
from rota.model.values import portable_variables
from rota.model.views import StepResult
from rota.slurm.parse import options, values
from rota.slurm.parse.command_line import Given, say, say_warning, settle
from rota.slurm.parse.values import KILL_WAIT_S, exported
from rota.slurm.report import jobs
from rota.slurm.steps import mpi
from rota.slurm.steps.booking import booked
from rota.slurm.steps.container import contained
from rota.slurm.steps.plan import Rank, StepPlan
from rota.slurm.steps.streams import StepStreams

MAX_TASKS = 1000
_BY_VARIABLE = {
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_OPEN_MODE": "open-mode",
    "SLURM_LABELIO": "label",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_OVERLAP": "overlap",
    "SLURM_EXACT": "exact",
    "SLURM_MPI_TYPE": "mpi",
}
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# For a program that could not start, Slurm gives the number of the error.
_ERRORS = {127: 2, 126: 13}


def run(words: list[str]) -> int:
    command_line, command = options.read_srun(words)
    given = Given(
        {option: os.environ[name] for name, option in _BY_VARIABLE.items() if os.environ.get(name)}
    )
    given.update(command_line)
    settle(given, options.SRUN)
    if {*given.listed("cpu-bind"), *given.listed("cpu_bind")} - {"none", "no", "quiet", "q"}:
        say_warning("--cpu-bind is ignored, as rota counts CPUs, and does not bind tasks to them")
    if given.read("mpi", values.mpi_kind, None) == "list":
        print(mpi.KINDS)
        return 0
    if not command:
        raise InputError("No command given to execute")
    client = Client()
    if id := given.get("jobid") or os.environ.get("SLURM_JOB_ID"):
        is_around = id == os.environ.get("SLURM_JOB_ID")
        inherited = {k: v for k, v in os.environ.items() if is_around and k.startswith("SLURM_")}
        inherited.pop("SLURM_TASK_PID", None)
        if "constraint" in given:
            say_warning("--constraint is ignored, as a step shares the nodes of its job")
        return _step(client, _running_job(client, id), given, command, inherited)
    return _in_a_job_of_its_own(client, given, command)


def _running_job(client: Client, id: str) -> jobs.Job:
    """Inside a job, an outage of the server is waited out, since that must stop nothing."""
    while True:
        try:
            return jobs.element(client, id)
        except UnreachableError as error:
            if task_variables.JOB_ID not in os.environ:
                raise
            say(f"{error}; waiting")
            time.sleep(1)


def _in_a_job_of_its_own(client: Client, given: Given, command: list[str]) -> int:
    # Most sruns are in a job already, and must start quickly.
    from rota.slurm.partitions import Site
    from rota.slurm.steps.own_job import holding, holding_job, of_its_step
    from rota.slurm.translate.request import Request, from_variables, tell_start

    given = Given(from_variables("SLURM_", options.OF_ALL) | given)
    request = Request(Site(client), given, Path(command[0]).name)
    if "test-only" in given:
        return tell_start(client, holding_job(request))
    with holding(client, request) as held:
        held.exit_code = _step(client, held.job, of_its_step(given), command, held.variables)
    return held.exit_code


def _step(
    client: Client, job: jobs.Job, given: Given, command: list[str], inherited: Mapping[str, str]
) -> int:
    if job.own_state is not State.RUNNING:
        raise RotaError(f"Unable to create step for job {job.raw_id}: it is {job.state}")
    plan = StepPlan(job, given, inherited)
    if sum(plan.counts) > MAX_TASKS:
        raise InputError(f"a step has at most {MAX_TASKS:,} tasks; for more, use `mpirun`")
    env = {
        "PATH": os.environ.get("PATH", os.defpath),
        **exported(given.get("export", "ALL")),
        **inherited,
    }
    if (
        f"OMP_NUM_THREADS={env.get('OMP_NUM_THREADS')}"
        in env.get(task_variables.DEFAULTS, "").split()
        or "OMP_NUM_THREADS" not in env
    ):
        env["OMP_NUM_THREADS"] = str(plan.threads)
    container, env = contained(given, env)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    connect = partial(KeptConversation, client._transport, job.view.id, may_go_direct=True)

    def start(task: Rank) -> Step:
        request = StepRequest(
            key=new_key(),
            task=plan.task_on(task.node),
            command=tuple(map(to_portable, command)),
            env=portable_variables(env | plan.variables() | plan.variables_of(task)),
            cwd=to_portable(str(Path(given.get("chdir", "")).absolute())),
            terminal=terminal_size() if "pty" in given and not task.rank else None,
            clean_env=True,
            gpus=None if task.gpus is None else tuple(task.gpus),
            mem_bytes=plan.mem_bytes_on(task.node),
            booking=booking,
            container=container,
            world=world and replace(world, rank=task.rank),
        )
        return Step(connect(request))

    with ExitStack() as held:
        # A step within a step would wait for ever for the one that it is in.
        overlaps = "overlap" in given or "SLURM_STEP_ID" in inherited
        booking = held.enter_context(booked(connect, plan, overlaps))
        world = mpi.world_of(plan, command[0], given.read("mpi", values.mpi_kind, None))
        streams = StepStreams(plan, given)
        group = held.enter_context(StepGroup([partial(start, task) for task in plan.ranks]))
        _pass_signals_on(group)
        if "pty" in given:
            held.enter_context(passing_keys(group.steps[0]))
            for each in group.steps[1:]:
                each.end_input()
        else:
            streams.feed(group)
        return _follow(group, plan, streams, given)


def _pass_signals_on(group: StepGroup) -> None:
    """When the whole job is stopped, its tasks get their own SIGTERM, and must not get a second."""
    interrupts = []

    def pass_on(number: int, _: object) -> None:
        if number == signal.SIGINT:
            interrupts.append(number)
        if not (
            number == signal.SIGTERM
            and os.path.lexists(os.environ.get(task_variables.STOP_FILE, ""))
        ):
            group.signal(signal.SIGKILL if len(interrupts) > 1 else number)

    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, pass_on)


def _follow(group: StepGroup, plan: StepPlan, streams: StepStreams, given: Given) -> int:
    """Returns the highest exit code, or that of the failure for which the others were killed."""

    def kill_in(seconds: float | None, number: int = signal.SIGKILL) -> None:
        if seconds:
            _later(seconds, partial(group.signal, number))

    if minutes := given.read("time", values.minutes, None):
        kill_in(minutes * 60, signal.SIGTERM)
        kill_in(minutes * 60 + KILL_WAIT_S)
    codes, own_codes, fatal = list[int](), [0], None
    in_lines = "label" in given or (
        len(plan.ranks) > 1 and not given.keys() & {"unbuffered", "pty"}
    )
    for rank, news in group.news(in_lines):
        if not isinstance(news, StepResult):
            streams.write(rank, *news)
            continue
        codes.append(news.exit_code if news.has_started else _ERRORS.get(news.exit_code, 1))
        own_codes.append(0 if group.is_knock_on(rank) else codes[-1])
        if codes[-1]:
            say(f"error: {plan.job.nodes[plan.ranks[rank].node]}: task {rank}: {news.message}")
            if not fatal and given.get("kill-on-bad-exit", "0") != "0":
                fatal = codes[-1]
                group.signal(signal.SIGKILL)
        if len(codes) == 1 < len(plan.ranks):
            _later(RANK_ENDED_DELAY_S, partial(group.tell_of_end, f"task {rank}"))
            kill_in(given.read("wait", lambda text: values.count(text, 0), None))
    return fatal or max(own_codes) or max(codes)


def _later(seconds: float, work: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, work)
    timer.daemon = True
    timer.start()
