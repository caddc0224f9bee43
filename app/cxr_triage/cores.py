"""How many cores this process may use."""

import math
import os
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Count the cores that the process may run on, or return its CPU quota, rounded up, if that is less."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min([allowed, *filter(None, map(_quota, _control_groups(root)))]))


def _control_groups(root: Path) -> list[Path]:
    """List the folders of this process's groups and of their ancestors, any of which may set a quota."""
    folders = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(path.lstrip("/"))
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            folders += [mount / folder for folder in (group, *group.parents)]
    return folders


def _quota(group: Path) -> float | None:
    """Return a group's quota in cores, from version 2 of control groups or version 1."""
    text = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
    match text.split():
        case [quota, period] if quota.isdigit():
            return int(quota) / int(period)
    return None


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except OSError:
        return ""
