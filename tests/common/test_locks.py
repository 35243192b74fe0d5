"""Locks between real processes, on a file system that says that it has none."""

import json
import os
import subprocess
import sys
import threading

import pytest

from benchmarks.launch import ROOT
from tercet.common import locks

pytestmark = pytest.mark.skipif(os.name != "posix", reason="takes fcntl away")
HOLDER = """
import errno, fcntl, pathlib, sys
def no_locks(*_):
    raise OSError(errno.ENOLCK, "No locks available")
fcntl.lockf = no_locks
from tercet.common.locks import Lock
lock = Lock(pathlib.Path(sys.argv[1]), 0)
print("held", flush=True)
sys.stdin.read()
"""


def test_a_lease_keeps_a_second_process_out_and_ends_with_a_kill(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path / "lock"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"held\n"
        second = subprocess.run(command, cwd=ROOT, input="", capture_output=True, text=True)
        assert f"process {first.pid}" in second.stderr and not second.stdout
        first.kill()
    assert subprocess.run(command, cwd=ROOT, input=b"", capture_output=True).stdout == b"held\n"


def test_another_machines_lease_holds_while_it_is_renewed_even_where_locks_seem_to_work(tmp_path, monkeypatch):
    lease, done = tmp_path / "lock.lease", threading.Event()
    lease.write_text(json.dumps(["another-node", 1]))

    def renew():
        while not done.wait(0.02):
            lease.touch()

    (renewing := threading.Thread(target=renew)).start()
    try:
        with pytest.raises(TimeoutError, match="another-node"):
            locks.Lock(tmp_path / "lock", 0, lease="always")
    finally:
        done.set()
        renewing.join()
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.2)
    locks.Lock(tmp_path / "lock", 0, lease="always").release()
    assert not lease.exists()
