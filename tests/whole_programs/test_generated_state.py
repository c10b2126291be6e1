"""The generators of outside state and of data, at a small size."""

import data_programs
import loop_programs
import pytest
import stale_routes
from tiers import sweep


@sweep("name", stale_routes.ROUTES, quick=["shadowed", "property", "function", "mock"])
def test_no_route_goes_stale(name):
    assert all(stale_routes.try_one(seed, [name]) for seed in (1, 5))


@pytest.mark.slow
def test_chains_of_routes():
    assert sum(map(stale_routes.try_one, range(40))) >= 36


@pytest.mark.slow
def test_chains_of_routes_across_processes(tmp_path):
    assert stale_routes.with_restarts(100, 15, tmp_path) == 0


@sweep("seed", range(10), quick=[0])
def test_programs_of_data(seed, tmp_path):
    assert data_programs.try_one(seed, tmp_path) == "agreed"


@sweep("seed", range(12), quick=[0])
def test_nests_of_loops(seed, tmp_path):
    loop_programs.try_one(seed, tmp_path)  # which compares every bit with Python
