"""OpenSSH's programs, as a user has them after `rota ssh --config --write`."""

import os
import shlex
import shutil
import subprocess

from tests.support.needs import require


def with_openssh(site, home):
    """Gives the site that home. OpenSSH ignores $HOME, so each program is told of its config file."""
    require(shutil.which("ssh") and shutil.which("rsync"), "OpenSSH's client, and rsync")
    (home / "bin").mkdir(parents=True)
    (home / ".ssh").mkdir()
    (home / ".ssh/config").touch()
    for name in ("ssh", "scp", "sftp"):
        line = shlex.join([shutil.which(name), "-F", f"{home}/.ssh/config"])
        (home / "bin" / name).write_text(f'#!/bin/sh\nexec {line} "$@"\n')
        (home / "bin" / name).chmod(0o755)
    site.env |= {"HOME": str(home), "SHELL": "/bin/sh"}
    site.env["PATH"] = f"{home}/bin{os.pathsep}{site.env['PATH']}"
    site.env.pop("SSH_AUTH_SOCK", None)
    site.user_home = home


def start(site, *words, env=(), **options):
    """Starts a program as an editor would, without ROTA_HOME."""
    env = {**{k: v for k, v in site.env.items() if k != "ROTA_HOME"}, **dict(env)}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen(
        words, cwd=site.folder, env=env, **{"text": True, **pipes, **options}
    )
    site.processes[process.pid] = process
    return process


def run(site, *words, code=0, input="", **options):
    process = start(site, *words, **options)
    stdout, stderr = process.communicate(input, timeout=120)
    process.stdin = None  # or closing the site would flush it
    assert process.returncode == code, stderr
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(words, code, stdout, stderr)


def dev_job(site, *options, name="dev", **how):
    job = site.submit("--name", name, "--grace", "1s", *options, "--", "sleep", "600", **how)
    assert site.client.wait(job, until="started").state == "running"
    return job
