"""Runs `tutti status`, and reads what it prints."""

import json
import os
import shutil
import subprocess
import sys

from jobs import TUTTI, eventually, skip


def enter_pid_namespace():
    """Runs the script again where `tutti status` can find only the script's own jobs."""
    if os.getpid() == 1:
        return
    unshare = ["unshare", "--pid", "--kill-child", "--mount-proc"]
    unshare += ["--map-root-user"] if os.geteuid() else []
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode != 0:
        skip("cannot make a PID namespace")
    sys.exit(subprocess.run([*unshare, sys.executable, "-B", *sys.argv]).returncode)


def table(tutti=TUTTI, **options):
    return subprocess.check_output([tutti, "status"], text=True, **options)


def status(*words):
    text = subprocess.check_output([TUTTI, "status", *map(str, words), "--json"])
    return json.loads(text)["communicators"]


def column(comm, key):
    return [rank[key] for rank in comm["ranks"]]


def await_one(**columns):
    def holds(comms):
        return len(comms) == 1 and all(column(comms[0], k) == v for k, v in columns.items())

    return eventually(status, holds)[0]
