"""The number of threads obeys what the process has been allowed."""

import pytest

from malt.runtime.native import threads
from malt.runtime.native.cgroups import quotas


@pytest.mark.parametrize(
    ("own", "openmp", "quota", "count"),
    [
        ("", "", [], 8),
        ("", "3,2", [], 3),
        ("", "junk", [5], 5),
        ("", "64", [], 8),
        ("9", "1", [2], 9),
    ],
)
def test_limits(monkeypatch, own, openmp, quota, count):
    monkeypatch.setenv("MALT_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(threads, "quotas", lambda: quota)
    assert threads.thread_count() == count


def test_quotas_of_both_kinds_of_cgroup(tmp_path):
    files = {
        "self": "0::/pod/job\n3:cpu,cpuacct:/elsewhere\n2:memory:/pod\n",
        "pod/job/cpu.max": "max 100000\n",
        "pod/cpu.max": "250000 100000\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(quotas(tmp_path / "self", tmp_path)) == [3, 1]
    assert list(quotas(tmp_path / "absent", tmp_path)) == []
