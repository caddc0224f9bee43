"""The refusals that every decoder shares. None quotes the file."""

from cxr_triage.errors import UnreadableFilmError


def truncated() -> UnreadableFilmError:
    return UnreadableFilmError("truncated_file", "The file is truncated: it ends before its picture does.")


def corrupt(cause: str) -> UnreadableFilmError:
    return UnreadableFilmError("corrupt_file", f"The file is corrupt: {cause}.")


def unsupported(what: str) -> UnreadableFilmError:
    return UnreadableFilmError("unsupported_encoding", f"The file uses an unsupported {what}.")


def multi_frame() -> UnreadableFilmError:
    return UnreadableFilmError("multi_frame", "The file is multi-frame. Send one film in each file.")
