"""Reads how many cores' time Linux allows this process, as in a container."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path


def quotas(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """That of its control group and of each one above that has any, rounded up."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            own = Path(group.lstrip("/"))
            for folder in (root / controllers / each for each in (own, *own.parents)):
                with contextlib.suppress(OSError):
                    quota, period = " ".join((folder / n).read_text() for n in names).split()
                    if quota.isdecimal():
                        yield math.ceil(int(quota) / int(period))
