"""run.py, in a checkout whose environment holds programs that only say how they were called."""

import shutil
import subprocess
import sys

import pytest

from tests.packaging.containers import ROOT


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "a checkout"
    (folder / ".venv/bin").mkdir(parents=True)
    shutil.copy(ROOT / "run.py", folder)
    for name in ("pyproject.toml", "constraints.txt"):
        (folder / name).write_text("# One")
    for name in ("python", "pip", "cxr-triage", "pytest", "ruff", "lint-imports", "mypy"):
        program(folder, name)
    return folder


def program(checkout, name, *, status=0):
    file = checkout / ".venv/bin" / name
    file.write_text(f'#!/bin/sh\necho {name} "$@"\nexit {status}\n')
    file.chmod(0o755)


def launch(checkout, *arguments):
    done = subprocess.run([sys.executable, checkout / "run.py", *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()


def test_it_installs_what_each_command_needs_once(checkout):
    install = "python -m pip install --constraint constraints.txt --editable"
    assert launch(checkout, "serve", "--port", "1") == (0, [f"{install} .", "cxr-triage serve --port 1"])
    assert launch(checkout, "test") == (0, [f"{install} .[test]", "pytest"])
    assert launch(checkout, "serve") == (0, ["cxr-triage serve"])

    for name in ("pyproject.toml", "constraints.txt"):
        (checkout / name).write_text("# Two")
        assert launch(checkout, "serve") == (0, [f"{install} .", "cxr-triage serve"])


def test_a_failed_install_runs_nothing_and_is_tried_again(checkout):
    program(checkout, "python", status=1)
    for _ in range(2):
        status, [line] = launch(checkout, "serve")
        assert status == 1
        assert "pip install" in line


@pytest.mark.parametrize(("command", "name"), [("test", "pytest"), ("check", "ruff"), ("check", "mypy")])
def test_a_failure_reaches_the_caller(checkout, command, name):
    program(checkout, name, status=1)
    assert launch(checkout, command)[0] == 1


def test_an_unknown_command_installs_nothing(checkout):
    assert launch(checkout, "sevre") == (2, [])
