"""One node of Debian's Slurm, with the settings that start jobs soonest. It needs root."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

_SETTINGS = """ClusterName=bench
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/pgid
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,default_queue_depth=1000
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus} RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def is_installed():
    return all(map(shutil.which, ["munged", "slurmctld", "slurmd", "sbatch"]))


@contextmanager
def real_slurm(folder, cpus):
    """Yields the variables with which its commands find it."""
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(_SETTINGS.format(host=host, folder=folder, cpus=cpus))
    (key := folder / "munge.key").touch(0o600)
    key.write_bytes(secrets.token_bytes(128))
    env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    munge = [f"--key-file={key}", f"--socket={folder}/munge.sock"]
    munge += [f"--{each}-file={folder}/munge.{each}" for each in ("pid", "seed")]
    with ExitStack() as daemons, (folder / "log").open("w") as log:

        def start(*command):
            daemon = subprocess.Popen(command, env=env, stdout=log, stderr=log)
            daemons.enter_context(daemon)
            daemons.callback(daemon.terminate)

        start("munged", "--foreground", "--force", *munge)
        _await((folder / "munge.sock").exists, folder)
        start("slurmctld", "-D", "-c")
        start("slurmd", "-D")
        sinfo = ["sinfo", "-h", "-o%t"]
        _await(
            lambda: b"idle" in subprocess.run(sinfo, env=env, capture_output=True).stdout, folder
        )
        yield env


def _await(condition, folder):
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Slurm did not start:\n{(folder / 'log').read_text()}")
        time.sleep(0.1)
