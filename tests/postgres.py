"""Fixtures for a PostgreSQL server of the tests' own."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.machine import free_port, need
from tests.server import wait_for


def postgres_program(name):
    """Find a program in the server's own folder, so that their versions agree."""
    initdb = need("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    return Path(initdb).resolve().with_name(name)


@contextmanager
def running_postgres():
    """Run a server in a temporary folder, and give its URL without a database."""
    initdb = postgres_program("initdb")
    postgres = postgres_program("postgres")
    port = free_port()
    url = f"postgresql://triage@127.0.0.1:{port}"
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(
            [initdb, "-N", "-Atrust", "-Utriage", "-EUTF8", "--no-locale", "db"], check=True, **options
        )
        command = [postgres, "-Ddb", f"-p{port}", "-h127.0.0.1", "-k", folder, "-F", "-ctimezone=Asia/Tokyo"]
        with subprocess.Popen(command, **options) as server:
            try:
                wait_for(lambda: _accepts(f"{url}/postgres"))
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)


@pytest.fixture(scope="session")
def postgres_server():
    """Give the URL of a server that the tests share."""
    with running_postgres() as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    """Give the URL of a new, empty database. Its hundreds of files go at once, while that is still quick."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield f"{postgres_server}/{name}"
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def frozen(url):
    """Stop every process of the tests' server, as a hung disk or a paused machine would."""
    with psycopg.connect(url) as connection:
        server = psutil.Process(connection.info.backend_pid).parent()
    server.suspend()
    backends = server.children()
    try:
        for backend in backends:
            backend.suspend()
        yield
    finally:
        for process in [*backends, server]:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def _accepts(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True
