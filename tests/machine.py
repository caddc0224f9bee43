"""The programs and ports of the machine that the tests run on."""

import os
import shutil
import socket

import pytest


def need(program, *folders):
    """Return a program's path. Without it the test is skipped or, in CI, fails."""
    path = shutil.which(program, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, folders)]))
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is not installed")
    return path


def free_port():
    """Return a loopback port that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port, host="127.0.0.1"):
    """Tell whether the port accepts connections."""
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
