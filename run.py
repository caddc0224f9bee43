"""Set up .venv with what a command needs, then run the command. Only Python itself has to be installed.

python3 run.py serve [OPTIONS]   start the service; installs no PyTorch
python3 run.py test [OPTIONS]    run the tests; OPTIONS go to pytest
python3 run.py check             check style, types and import directions
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
CHECKS = (["ruff", "check"], ["ruff", "format", "--check"], ["lint-imports"], ["mypy"])


def install(*, for_tests: bool) -> None:
    """Adds to the environment and never clears it. Does nothing until the requirements change."""
    requirements = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = VENV / ("installed-test" if for_tests else "installed-serve")
    if stamp.exists() and stamp.read_bytes() == requirements:
        return
    print(f"Installing into {VENV}", file=sys.stderr, flush=True)
    if not shutil.which("pip", path=str(PROGRAMS)):
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    target = ".[test]" if for_tests else "."
    pip = [str(PROGRAMS / "python"), "-m", "pip"]
    subprocess.run(
        [*pip, "install", "--constraint", "constraints.txt", "--editable", target], cwd=ROOT, check=True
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
    if sys.version_info < (3, 11):
        sys.exit("cxr-triage needs Python 3.11 or newer.")
    try:
        sys.exit(main(*sys.argv[1:]))
    except subprocess.CalledProcessError:
        sys.exit("Set-up failed, for the reason above. Run the same command to try again.")
