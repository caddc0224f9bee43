"""run.py, in a checkout whose environment holds programs that only say how they were called."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.packaging.containers import ROOT

SERIES = "3.99"  # This is never the series that runs the tests, so run.py has to look for it.


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "a checkout"
    (folder / ".venv/bin").mkdir(parents=True)
    shutil.copy(ROOT / "run.py", folder)
    (folder / ".python-version").write_text(f"{SERIES}\n")
    (folder / ".venv/pyvenv.cfg").write_text(f"version = {SERIES}.1\n")
    (folder / "path").mkdir()
    for name in ("pyproject.toml", "constraints.txt"):
        (folder / name).write_text("# One")
    for name in ("python", "pip", "cxr-triage", "pytest", "ruff", "lint-imports", "mypy"):
        program(folder, name)
    return folder


def program(checkout, name, *, status=0):
    file = checkout / ".venv/bin" / name
    file.write_text(f'#!/bin/sh\necho {name} "$@"\nexit {status}\n')
    file.chmod(0o755)


def interpreter(folder, *, says=SERIES):
    """Put a `python3.99` in a folder. Asked to clear an environment, it removes only the stamp."""
    folder.mkdir(exist_ok=True)
    file = folder / f"python{SERIES}"
    file.write_text(f"""#!/bin/sh
if [ "$1" = -c ]; then echo {says} "$0"; exit; fi
echo "$0" "$@"
if [ "$3" = --clear ]; then /bin/rm -f "$4/installed-serve"; fi
""")
    file.chmod(0o755)
    return file


def run(checkout, *arguments):
    command = [sys.executable, checkout / "run.py", *arguments]
    path = os.pathsep.join(str(checkout / name) for name in ("shims", "path"))
    return subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)


def launch(checkout, *arguments):
    done = run(checkout, *arguments)
    return done.returncode, done.stdout.splitlines()


def test_it_installs_what_each_command_needs_once(checkout):
    install = "python -m pip install --constraint constraints.txt --editable"
    assert launch(checkout, "serve", "--port", "1") == (0, [f"{install} .", "cxr-triage serve --port 1"])
    assert launch(checkout, "test") == (0, [f"{install} .[test] --no-compile", "pytest"])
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


def test_a_new_environment_is_made_by_the_first_interpreter_of_the_right_series(checkout):
    (checkout / ".venv/pyvenv.cfg").unlink()
    interpreter(checkout / "shims", says="3.15")
    python = interpreter(checkout / "path")
    status, [made, *_] = launch(checkout, "serve")
    assert (status, made) == (0, f"{python} -m venv {checkout / '.venv'}")


@pytest.mark.parametrize("version", ["3.11.7", "3.990.0"])
def test_an_environment_of_another_series_is_rebuilt_and_filled_again(checkout, version):
    python = interpreter(checkout / "path")
    launch(checkout, "serve")
    (checkout / ".venv/pyvenv.cfg").write_text(f"version = {version}\n")
    status, [made, installed, served] = launch(checkout, "serve")
    assert (status, made, served) == (0, f"{python} -m venv --clear {checkout / '.venv'}", "cxr-triage serve")
    assert "pip install" in installed


def test_an_environment_without_pip_gets_it(checkout):
    (checkout / ".venv/bin/pip").unlink()
    assert launch(checkout, "serve")[1][0] == "python -m ensurepip --default-pip"


@pytest.mark.parametrize("name", ["pyvenv.cfg", "bin/python"])
def test_without_the_right_python_it_says_what_to_install_and_why(checkout, name):
    (checkout / ".venv" / name).unlink()
    done = run(checkout, "serve")
    assert (done.returncode, done.stdout) == (1, "")
    assert f"needs Python {SERIES}" in done.stderr
    assert "ONNX Runtime" in done.stderr
