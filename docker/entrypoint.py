"""Run `cxr-triage` in a container. A service that was given no key makes one, and keeps it with its data."""

import json
import os
import secrets
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

KEYS = "CXR_TRIAGE_API_KEYS"
SITE = "/site/"


def read_or_make_key(file: Path) -> str:
    """Return the key in `file`, which is made first if it is missing.

    Replicas start together, so the file must appear whole. The first replica to link it wins.
    """
    if not file.exists():
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
            print(secrets.token_hex(24), file=draft, flush=True)
            os.fsync(draft.fileno())
            file.hardlink_to(draft.name)
    return file.read_text().strip()


def check_site_files() -> None:
    """Stop with the remedy if a setting names a file in the mounted folder that this user cannot read."""
    for name, value in os.environ.items():
        if name.startswith("CXR_TRIAGE_") and value.startswith(SITE) and not os.access(value, os.R_OK):
            on_host = f"docker{value}"
            sys.exit(
                f"{name}: {value} is missing, or the container's user may not read it. If {on_host} exists, "
                f"run: chmod a+rx docker/site && sudo chown -R {os.getuid()} {on_host}"
            )


def main(*arguments: str) -> None:
    """Prepare the environment, and hand this process over to `cxr-triage`."""
    check_site_files()
    if arguments[:1] == ("serve",) and not os.environ.get(KEYS):
        file = Path(os.environ["CXR_TRIAGE_DATA_DIR"], "api-key")
        os.environ[KEYS] = read_or_make_key(file)
        command = f"docker compose exec {os.environ.get('TRIAGE_SERVICE', 'triage')} cat {file}"
        message = f"{KEYS} is not set, so a key was made. Read it with: {command}"
        print(json.dumps({"level": "info", "message": message}), file=sys.stderr, flush=True)
    os.execvp("cxr-triage", ["cxr-triage", *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
