"""Set up .venv with what a command needs, then run the command. Only Python itself has to be installed.

python3 run.py serve [OPTIONS]   start the service; installs no PyTorch
python3 run.py test [OPTIONS]    run the tests; OPTIONS go to pytest
python3 run.py check             check style, types and import directions

Whichever Python runs this file, .venv is built with the one that .python-version names.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SERIES = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
CHECKS = (["ruff", "check"], ["ruff", "format", "--check"], ["lint-imports"], ["mypy"])


def find_python() -> str:
    """Return the path of an interpreter of the project's Python series, or exit with what to install."""
    # A version manager's shim may be on the path without working, so each candidate is asked what it is.
    found = (shutil.which(f"python{SERIES}", path=folder) for folder in os.get_exec_path())
    candidates = [[sys.executable], *([path] for path in found if path)]
    if os.name == "nt" and shutil.which("py"):
        candidates.append(["py", f"-{SERIES}"])
    question = "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"
    for candidate in candidates:
        answer = subprocess.run([*candidate, "-c", question], cwd=ROOT, capture_output=True, text=True)
        series, _, path = answer.stdout.strip().partition(" ")
        if series == SERIES:
            return path
    sys.exit(
        f"cxr-triage needs Python {SERIES}, the newest that ONNX Runtime has a build for, and found no "
        f"python{SERIES} on the PATH.\nInstall it beside your own Python, with your package manager or "
        f"`uv python install {SERIES}`, and run this command again."
    )


def prepare_environment() -> None:
    """Make .venv. One that is there is cleared only if its Python is of another series or has gone."""
    settings = VENV / "pyvenv.cfg"
    text = settings.read_text(encoding="utf-8") if settings.exists() else ""
    is_current = re.search(rf"^version(_info)? = {re.escape(SERIES)}\b", text, re.MULTILINE)
    if not (is_current and shutil.which("python", path=str(PROGRAMS))):
        python = find_python()
        doing = "Rebuilding" if text else "Making"
        print(f"{doing} {VENV} with Python {SERIES}", file=sys.stderr, flush=True)
        subprocess.run([python, "-m", "venv", *(["--clear"] if text else []), VENV], check=True)
    elif not shutil.which("pip", path=str(PROGRAMS)):
        subprocess.run([PROGRAMS / "python", "-m", "ensurepip", "--default-pip"], check=True)


def install(*, for_tests: bool) -> None:
    """Add to the environment what a command needs. This does nothing until the requirements change."""
    prepare_environment()
    requirements = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = VENV / ("installed-test" if for_tests else "installed-serve")
    if stamp.exists() and stamp.read_bytes() == requirements:
        return
    print(f"Installing into {VENV}", file=sys.stderr, flush=True)
    # The tests import a small part of their libraries, and compile that part as they go.
    target = [".[test]", "--no-compile"] if for_tests else ["."]
    pip = [str(PROGRAMS / "python"), "-m", "pip"]
    subprocess.run(
        [*pip, "install", "--constraint", "constraints.txt", "--editable", *target], cwd=ROOT, check=True
    )
    stamp.write_bytes(requirements)


def become(program: str, *arguments: str) -> int:
    """Where the system allows it the program takes over this process, so that signals reach it."""
    command = [str(PROGRAMS / program), *arguments]
    if os.name == "posix":
        os.execv(command[0], command)
    return subprocess.call(command)


def main(command: str = "", *options: str) -> int:
    """Run one of the commands above, and return its exit status."""
    if command not in ("serve", "test", "check"):
        print(__doc__, file=sys.stderr)
        return 0 if command in ("-h", "--help") else 2
    install(for_tests=command != "serve")
    if command == "serve":
        return become("cxr-triage", "serve", *options)
    os.chdir(ROOT)
    if command == "test":
        return become("pytest", *options)
    statuses = [subprocess.call([PROGRAMS / program, *arguments]) for program, *arguments in CHECKS]
    return int(any(statuses))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except subprocess.CalledProcessError:
        sys.exit("Set-up failed, for the reason above. Run the same command to try again.")
