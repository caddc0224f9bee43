"""What runs inside the containers, as processes of this machine."""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from socketserver import BaseRequestHandler, UDPServer

from tests.server import environment

ROOT = Path(__file__).parents[2]


@contextmanager
def running(command, log, variables):
    """Run a program for the length of the block, and then kill it with its children."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, env=variables, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def container(log, *, host="127.0.0.1", port, **variables):
    """Run the image's entry point. It takes `CXR_TRIAGE_*` variables, without the prefix."""
    command = [sys.executable, ROOT / "docker/entrypoint.py", "serve", "--host", host, "--port", str(port)]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return running(command, log, environment(**variables) | {"PATH": path})


def is_healthy(port, **variables):
    """Run the image's health check."""
    command = [sys.executable, ROOT / "docker/healthcheck.py", str(port)]
    return subprocess.run(command, env=environment(**variables), capture_output=True).returncode == 0


@contextmanager
def name_server(hosts):
    """Answer every question with these addresses, as Docker does for a service's name. Yield the port."""

    class Answer(BaseRequestHandler):
        def handle(self):
            query, listener = self.request
            question = query[12 : query.index(b"\0", 12) + 5]
            head = query[:2] + struct.pack(">5H", 0x8180, 1, len(hosts), 0, 0)  # RFC 1035, 4.1
            records = [struct.pack(">3HIH", 0xC00C, 1, 1, 600, 4) + socket.inet_aton(host) for host in hosts]
            listener.sendto(b"".join([head, question, *records]), self.client_address)

    with UDPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
