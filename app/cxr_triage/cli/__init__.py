"""The `cxr-triage` command. Each subcommand imports what it needs when it runs, so that all start quickly."""

import sys
import threading
from typing import NoReturn

from tqdm import tqdm

from cxr_triage.errors import TriageError

_TRAINING_EXTRA = {
    "lightly",
    "lightning",
    "matplotlib",
    "onnx",
    "onnxscript",
    "sklearn",
    "timm",
    "torch",
    "torchvision",
}


def main() -> None:
    """Run the command. A fault that the user can mend ends it with one line and status 2."""
    # The commands of other packages import helpers from this one, so importing it must not load them.
    from cxr_triage.cli.commands import cli

    # tqdm's own lock spans processes. It starts a helper process, which warns if the command is killed.
    tqdm.set_lock(threading.RLock())
    try:
        cli(prog_name="cxr-triage")
    except TriageError as error:
        _fail(error.message)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _TRAINING_EXTRA:
            raise
        _fail(f"This command needs the training extra ({error.name} is missing): pip install '.[training]'")


def _fail(message: str) -> NoReturn:
    print(f"cxr-triage: {message}", file=sys.stderr)
    sys.exit(2)
