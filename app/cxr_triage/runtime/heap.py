"""Getting glibc to give back the memory that large films took. Other C libraries are left as they are."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Before any thread starts. A thread's own heap would keep its free end even when it is trimmed."""
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def return_free_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
