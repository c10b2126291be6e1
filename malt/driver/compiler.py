"""All that a version needs from the compiler. A warm start never imports this."""

from __future__ import annotations

import time

from malt.driver import frontend
from malt.driver.function import Function
from malt.driver.pipeline import Pipeline
from malt.driver.product import Facts, Product
from malt.driver.stages import Stages
from malt.limits import deep_stack
from malt.options import debug_folder
from malt.tracing.control.attempts import Traced
from malt.tracing.core.policy import Policy


def trace(
    function: Function, positional: tuple[object, ...], named: dict[str, object], policy: Policy
) -> Traced:
    start = time.perf_counter()
    traced = frontend.trace(function, function.arguments(positional, named), tuple(named), policy)
    if function.options.keep_intermediate:
        Stages(traced, time.perf_counter() - start, function.options, function.name)
    return traced


def facts_of(traced: Traced) -> Facts:
    generators = frozenset(traced.generators)
    return Facts(traced.raised_flags, generators, traced.python_lines, traced.effects)


@deep_stack()
def build(function: Function, traced: Traced, arguments_overlap: bool) -> tuple[Product, bytes]:
    overlap = arguments_overlap or traced.has_hidden_arrays
    pipeline = Pipeline(traced.jaxpr, function.options, overlap)
    built = pipeline.product(traced.holds_gil, function.place if debug_folder() else None)
    if pipeline.was_cached:
        function.stats.cache_hits += 1
    else:
        function.stats.compilations += 1
    return built
