"""The programs and ports of the machine that the tests run on."""

import itertools
import os
import random
import shutil
import socket
from contextlib import suppress

import pytest

# These lie below the ports that the system gives out, and each of pytest-xdist's workers has its own share.
# They are shuffled so that two runs on one machine seldom meet.
_PORTS = range(20000, 32000)
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
_SHARE = _PORTS[_WORKER % _WORKERS :: _WORKERS]
_OWN_PORTS = itertools.cycle(random.sample(_SHARE, len(_SHARE)))


def need(program, *folders):
    """Return a program's path. Without it the test is skipped or, in CI, fails."""
    path = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, folders)]))
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is not installed")
    return path


def free_port():
    """Return a loopback port that nothing listens on, and that nothing else in this run will take."""
    for port in itertools.islice(_OWN_PORTS, len(_PORTS)):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    pytest.fail(f"No port from {_PORTS.start} to {_PORTS.stop} is free")


def listening(port, host="127.0.0.1"):
    """Tell whether the port accepts connections."""
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
