"""A real `cxr-triage serve` process."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

COMMAND = [sys.executable, "-m", "cxr_triage.cli"]


def environment(**variables):
    """Return this process's environment, with these `CXR_TRIAGE_*` variables added."""
    return os.environ | {f"CXR_TRIAGE_{name}": str(value) for name, value in variables.items()}


def wait_for(condition, *, seconds=30):
    """Return the first true value that `condition` gives, or fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} stayed false for {seconds} s"
        time.sleep(0.05)
    return value


def metric(http, name, **labels):
    """Add up the samples of `cxr_triage_NAME` that have these labels."""
    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(
        s.value for s in samples if s.name == f"cxr_triage_{name}" and labels.items() <= s.labels.items()
    )


class Server:
    """Starts the service with these variables, and waits until it is ready. `http` sends the first key."""

    def __init__(self, log, *, port=0, **variables):
        self.log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", "--port", str(port)],
                env=environment(**variables),
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            wait_for(lambda: self.starts() or self.process.poll() is not None, seconds=90)
            assert self.starts(), log.read_text()
        except BaseException:
            self.kill()
            raise
        self.url = self.starts()[0]["url"]
        self.port = httpx.URL(self.url).port
        key = str(variables.get("API_KEYS", "")).split(",")[0].rpartition(":")[2]
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            verify="TLS_CERT" in variables and ssl.create_default_context(cafile=variables["TLS_CERT"]),
            timeout=60,
            trust_env=False,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.kill()

    def logs(self):
        """Return the log's complete lines, parsed."""
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1] if line.startswith("{")]

    def starts(self):
        """Return the line that each serving process logged when it was ready."""
        return [line for line in self.logs() if "pid" in line and "url" in line]

    @property
    def worker_pid(self):
        """The id of the process that serves now."""
        return self.starts()[-1]["pid"]

    def connect(self):
        """Open a plain socket to the service."""
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def stop(self):
        """Stop the service gracefully, and return its exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        """Kill the supervisor and the serving process."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
