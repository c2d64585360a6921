"""Records a release for these tests: `python -m tests.compatibility.record COMMIT`.

The tokens and the TLS key that it records are those of a throw-away cluster.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from base64 import b64decode
from contextlib import closing
from pathlib import Path
from shutil import copytree

import yaml

from tests.compatibility import state
from tests.compatibility.release import RELEASES, OldSite
from tests.support.live import until
from tests.support.needs import PROJECT
from tests.support.postgres import running_postgres

# Nothing expires, so the recording opens the same in any year.
QUEUES = """
server: {keep_jobs: unlimited, keep_logs: unlimited}
queues:
  vision: {guarantee: 75%, max_time: 3000d}
  default:
"""
ROLES = """
name: waiting
env: {SHARED: of the job}
roles:
  first: {command: [sh, -c, 'echo "$SUBMITTED, $SHARED, $OWN"'], env: {OWN: of the first}}
  second: {command: [sh, -c, 'echo "$SUBMITTED, $SHARED, $OWN"'], env: {OWN: of the second}}
"""
# Under the release. Its jobs are those of `nobody`, an account that a root agent finds anywhere.
SUBMIT = r"""
import os, sys, rota
client = rota.Client(*sys.argv[2:4])
os.environ.clear()
os.environ.update(PATH="/usr/bin:/bin", SUBMITTED="naïve 'value'")

def submit(name, script, **options):
    return client.submit(["sh", "-c", script], name=name, cwd="/", **options).id

client.wait(submit("succeeded", r"echo out; printf 'err \377\n' >&2", queue="vision", priority=3))
client.wait(submit("failed", "echo broken >&2; exit 7", retries=1))
client.wait(submit("array", "echo task $ROTA_TASK_INDEX", array="0-2", gpus=0.5))
running = submit(
    "running",
    'echo "$ROTA_TASK_INDEX $SUBMITTED"; [ $ROTA_TASK_INDEX.$ROTA_ATTEMPT != 1.1 ] || sleep 600',
    array="0-2%1",
)
client.wait(client.cancel(submit("cancelled", "true", after=running)).id)
client.submit(file="roles.yaml", cwd="/", after=running, queue="vision")
"""
SURFACE = """
import json, runpy, sys
print(json.dumps(runpy.run_path(sys.argv[2])["surface"](sys.argv[3])))
"""


def record_state(site, url, folder):
    # The server names its host in an event.
    (site.source / "sitecustomize.py").write_text(
        "import socket\nsocket.gethostname = 'head'.strip"
    )
    queues = site.write("queues.yaml", QUEUES)
    address, _ = site.listen("--config", queues, *state.database_options(url))
    tokens = {
        "user": site.token("--user", "nobody"),
        "admin": site.token("--admin", "steward"),
        "node": site.token("--node", "rig"),
    }
    revoked = site.json("token", "create", "--user", "gone")
    site.rota("token", "revoke", revoked["id"])
    tokens["revoked"] = revoked["token"]
    node = ["--cpus", "4", "--mem", "8G", "--gpus", "1", "--rack", "r1"]
    site.agent("rig", "--server", address, "--token", tokens["node"], *node)
    site.write("roles.yaml", ROLES)
    site.python(SUBMIT, address, tokens["user"])
    until(lambda: len(state.report(site, time.time())["output"]["running"]) == 2)

    now = time.time()
    recorded = {"at": now, "tokens": tokens, "report": state.report(site, now)}
    folder.mkdir()
    write_yaml(folder / "recorded.yaml", recorded)
    state.save(site.home, url, folder)
    check_is_anonymous(folder, site)


def check_is_anonymous(folder, site):
    text = "".join(file.read_text() for file in folder.iterdir())
    blobs = [bytes.fromhex(each) for each in re.findall(r"(?:X'|'\\x)(\w+)'", text)]
    logs = map(b64decode, json.loads((folder / "logs.json").read_text()).values())
    text += b"\n".join([*blobs, *logs]).decode(errors="replace")
    variables = [f'"{name}"' for name in site.env if name != "PATH"]
    for private in (site.folder, PROJECT, socket.gethostname(), os.environ["PATH"], *variables):
        found = re.search(rf"(?<![\w+]){re.escape(str(private))}(?![\w+])", text)
        assert not found, f"the recording holds {private}, which is of this machine"


def record_surface(site, file):
    script = Path(__file__).with_name("surface.py")
    write_yaml(file, json.loads(site.python(SURFACE, script, site.home / "rota.sock")))


def write_yaml(file, value):
    file.write_text(yaml.safe_dump(value, default_flow_style=None, width=1000))


def record(revision):
    command = ["git", "rev-parse", "--verify", f"{revision}^{{commit}}"]
    commit = subprocess.check_output(command, cwd=PROJECT, text=True).strip()
    with tempfile.TemporaryDirectory() as scratch, running_postgres() as postgres:
        (draft := Path(scratch, "draft")).mkdir()
        (draft / "commit").write_text(f"{commit}\n")
        for database in state.DATABASES:
            url = postgres.new_database() if database == "postgresql" else None
            with closing(OldSite(Path(scratch, database), commit)) as site:
                record_state(site, url, draft / database)
                if not url:
                    record_surface(site, draft / "surface.yaml")
        print(copytree(draft, RELEASES / commit[:7]))


if __name__ == "__main__":
    record(*sys.argv[1:])
