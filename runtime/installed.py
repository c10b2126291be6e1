"""The distributions that are installed."""

from __future__ import annotations

import contextlib
import functools
import os
import sys


@functools.cache
def releases() -> dict[str, str]:
    """The version of each, by its name with underscores.

    The names of their folders tell that. `importlib.metadata` would take a tenth of a warm start.
    """
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for each in os.listdir(folder or "."):
                if each.endswith(".dist-info"):
                    name, _, version = each.removesuffix(".dist-info").partition("-")
                    found.setdefault(name.lower(), version)
    return found


def mixed_installation() -> str | None:
    """What to tell a user who has both distributions of the package `malt`."""
    if "diastatic_malt" not in releases():
        return None
    return (
        "malt-compiler and diastatic-malt both install the package `malt`, and overwrite each "
        "other's files: uninstall both, and then install malt-compiler, which serves for both"
    )
