"""Ray gets a process of its own, since it sets signal handlers and leaves threads that trouble a fork.

That also makes it one cluster, however xdist deals out the tests.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.ray.processes import in_session


def test_on_a_cluster(tmp_path):
    suite, log = Path(__file__).with_name("on_a_cluster.py"), tmp_path / "log"
    command = [sys.executable, "-m", "pytest", "-q", suite, "--basetemp", tmp_path / "inner"]
    with log.open("w") as file:
        child = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(900)
        deadline = time.monotonic() + 30
        while (left := in_session(child.pid)) and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        for pid in in_session(child.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    assert child.wait() == 0, log.read_text()
    assert not left


def test_a_missing_extra_is_named():
    program = """
import sys, tensorkiln as tk
assert "ray" not in sys.modules
sys.modules["ray"] = None
try:
    import tensorkiln.ray
except ImportError as error:
    print(isinstance(error, tk.Error), error)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "True jobs on Ray need ray: pip install 'tensorkiln[ray]'\n"
