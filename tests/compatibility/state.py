"""A server's state as text files, and what the server reports of that state."""

import json
import re
import shutil
import sqlite3
import subprocess
from base64 import b64decode, b64encode
from contextlib import closing
from pathlib import Path

import psycopg

from tests.compatibility.surface import fetch

DATABASES = ("sqlite", "postgresql")
# Comments, psql's own commands and session settings, which differ between PostgreSQL's versions.
NOT_DATA = re.compile(r"^(--( .*)?|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n", re.M)


def database_options(url):
    return ["--database", url] if url else []


def save(home, url, folder):
    """Writes the database, which is SQLite's if there is no URL, and the jobs' logs."""
    if url:
        newest = max(Path("/usr/lib/postgresql").glob("*/bin/pg_dump"), default=None)
        command = [newest or shutil.which("pg_dump"), "--inserts", "--no-owner", url]
        dump = NOT_DATA.sub("", subprocess.check_output(command, text=True))
    else:
        with closing(sqlite3.connect(home / "rota.db")) as database:
            dump = "".join(f"{statement}\n" for statement in database.iterdump())
    (folder / "dump.sql").write_text(dump)
    logs = {log.name: b64encode(log.read_bytes()).decode() for log in (home / "logs").iterdir()}
    (folder / "logs.json").write_text(json.dumps(logs, indent=1, sort_keys=True) + "\n")


def restore(folder, home, url):
    (home / "logs").mkdir(parents=True)
    for name, data in json.loads((folder / "logs.json").read_text()).items():
        (home / "logs" / name).write_bytes(b64decode(data))
    dump = (folder / "dump.sql").read_text()
    if url:
        with psycopg.connect(url) as database:
            database.execute(dump)
    else:
        with closing(sqlite3.connect(home / "rota.db")) as database:
            database.executescript(dump)


def report(site, until):
    """The server's answers about its state, less what a restart changes. Usage ends at `until`."""

    def get(path):
        return json.loads(fetch(site.home / "rota.sock", f"/v1/{path}"))

    def lasting(job):
        passing = () if job["ended_at"] else ("reason", "headroom")
        return {key: value for key, value in job.items() if key not in passing}

    jobs = get("jobs")
    return {
        "list": [lasting(job) for job in jobs],
        "status": {job["name"]: lasting(get(f"jobs/{job['id']}")) for job in jobs},
        "output": {job["name"]: get(f"jobs/{job['id']}/logs")["chunks"] for job in jobs},
        "events": get("events?after=0&limit=1000"),
        "usage": get(f"usage?since=0&until={until}"),
        "tokens": [each for each in get("tokens") if not each["expires_at"]],
        "nodes": [{key: node[key] for key in ("name", "rack", "total")} for node in get("nodes")],
    }
