"""Logs as one JSON object a line, free of patient data.

Libraries quote tag values, URLs and SQL parameters in their messages, warnings and exceptions. So only this
package's and the HTTP server's words are written out; of the rest, only where they came from.
"""

import json
import logging
import threading
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path

from cxr_triage.errors import TriageError

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
"""The id of the request that the running code serves. Each log line repeats it."""

_TRUSTED = ("cxr_triage.", "uvicorn.")
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class JsonFormatter(logging.Formatter):
    """Writes a record as one JSON object, in which whatever was passed as `extra` becomes fields."""

    def format(self, record: logging.LogRecord) -> str:
        """Return the record's line."""
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if record.name.startswith(_TRUSTED):
            entry["message"] = record.getMessage()
            entry |= {name: value for name, value in vars(record).items() if name not in _NOT_EXTRA}
        else:
            entry["message"] = f"Text withheld, from {_place(record.pathname, record.lineno)}"
        if current := request_id.get():
            entry["request_id"] = current
        if record.exc_info and (error := record.exc_info[1]):
            entry["error"] = error.message if isinstance(error, TriageError) else type(error).__name__
            frames = traceback.walk_tb(error.__traceback__)
            entry["traceback"] = [_place(frame.f_code.co_filename, line) for frame, line in frames]
        return json.dumps(entry, default=str)


def start_logging(level: str) -> None:
    """Send logs to standard error. `level` is this package's; libraries are heard from warnings up."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("cxr_triage").setLevel(level.upper())
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    logging.getLogger(__name__).error("A thread failed", exc_info=failure.exc_value)


def _place(file: str, line: int) -> str:
    return f"{'/'.join(Path(file).parts[-2:])}:{line}"
