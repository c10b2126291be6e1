"""Calls that do nothing when they run, and that converted code hands to a framework."""

from __future__ import annotations


def set_loop_options(**options: object) -> None:
    """As the first statement of a loop, this gives the `opts` of its operator."""
