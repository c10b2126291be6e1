"""The disk cache of machine code."""

import errno
import os
import re
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import malt
from malt.runtime import cache
from malt.tools import cli

X = np.arange(3.0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    malt.compile(lambda: 0)()  # loads the runtime, so that its entry is not among those below
    monkeypatch.setenv("MALT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def run(factor=2.0, **options):
    compiled = malt.compile(lambda x: x * factor, **options)
    np.testing.assert_array_equal(compiled(X), X * factor)
    return compiled.stats.compilations, compiled.stats.cache_hits


def test_second_compilation_is_a_hit(folder):
    assert [run(), run(), run(cache=False)] == [(1, 0), (0, 1), (1, 0)]
    assert folder.stat().st_mode & 0o077 == 0


def test_a_moved_function_is_a_hit_and_names_its_new_line(tmp_path):
    path = tmp_path / "moved.py"
    for comments in 0, 5:
        path.write_text("# a note\n" * comments + "def item(x, i):\n    return x[i]\n")
        compiled = malt.compile(runpy.run_path(str(path))["item"])
        with pytest.raises(IndexError, match=f"moved.py:{comments + 2}"):
            compiled(X, 9)
        assert compiled.stats.cache_hits == bool(comments)


def test_whatever_shapes_the_code_is_in_the_key():
    assert [run(), run(3.0), run(fastmath=True), run(dynamic=True)] == [(1, 0)] * 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: d[:-9],
        lambda d: d[:-1] + b"x",
        lambda d: b"",
        lambda d: d.replace(b"cache 2", b"cache 9"),
    ],
)
def test_damaged_entry_is_made_again(folder, damage):
    run()
    code, versions = sorted(folder.iterdir(), key=lambda path: "function" in path.name)
    for entry, first in (code, (1, 0)), (versions, (0, 1)):
        entry.write_bytes(damaged := damage(entry.read_bytes()))
        assert [run(), run()] == [first, (0, 1)]
        assert entry.read_bytes() != damaged


def test_entry_that_others_can_write_is_not_run(folder):
    run()
    for entry in folder.iterdir():
        entry.chmod(0o666)
    assert run() == (1, 0)


def test_unusable_folder_is_passed_over(folder):
    folder.write_text("a file in the way")
    assert [run(), run()] == [(1, 0)] * 2


def test_trimming_keeps_other_files(folder):
    for factor in (1.5, 2.5, 3.5):
        run(factor)
    (folder / "notes.txt").write_text("mine")
    cache.trim(cache.usage()[1] - 1)
    assert cache.usage()[0] == 3
    cache.trim(0)
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_a_full_disk_leaves_nothing_behind(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert [run(), run()] == [(1, 0)] * 2
    assert not list(folder.iterdir())


def test_old_formats_and_half_written_files_are_removed_in_time(folder):
    run()
    strays = [folder / f"{'0' * 64}.malt", folder / "ab.partial.malt"]
    for path in strays:
        path.write_bytes(b"malt cache 1\n")
    cache.trim(cache.LIMIT)
    assert run() == (0, 1)
    assert all(path.exists() for path in strays)
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    cache.trim(cache.LIMIT)
    assert run() == (0, 1)
    assert not any(path.exists() for path in strays)


def test_eight_writers_leave_one_whole_entry(folder):
    versions = [bytes([n]) * 100_000 for n in range(8)]

    def write_and_read(contents):
        for _ in range(20):
            cache.write("shared", contents)
            assert cache.read("shared") in versions

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_and_read, versions))
    assert len(list(folder.iterdir())) == 1


def test_info_lists_functions(capsys):
    run(), run(3.0)
    cli.main(["cache", "info"])
    assert re.search(
        rf"\d\d:\d\d +\d+ +2  <lambda> \({re.escape(__file__)}\)", capsys.readouterr().out
    )
