"""Which of a task's processes get a signal from `rota signal`, or the warning of `--warn`."""

from rota.agent.supervisor.further_steps import FurtherSteps
from rota.agent.supervisor.step import StepProcess
from rota.agent.system import processes
from rota.model.on_the_node import Signalling


def send(signal: Signalling, first: StepProcess, further: FurtherSteps) -> None:
    if signal.to == "steps":
        chosen = further.processes()
    else:
        chosen = processes.descendants()
        if signal.to == "command":
            chosen = [each for each in chosen if each.pid == first.pid and first.status is None]
    spared = further.ssh_servers  # which are rota's own, and would drop their connections
    processes.signal_all((each for each in chosen if each.pid not in spared), signal.number)
