"""`malt check` and `malt run --compile`, on scripts that know nothing of malt."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from tiers import sweep

SCRIPTS = Path(__file__).parent / "scripts"
# For each script: what is compared with Python, the best of that, and why the rest is not.
EXPECTED = {
    "alignment.py": (
        "score",
        "score",
        {"compare_all": "`MemoryError`", "read_fasta": "generator", "checksum": "64 bits"},
    ),
    "fit_decay.py": ("fit integrate rates residuals", "fit", {}),
    "ising.py": (
        "energy_change sweep",
        "simulate",
        {"simulate": "another result on each run", "unused": "not call"},
    ),
    "orbits.py": (
        "System.__init__ System.forces System.step",
        "System.step",
        {"System.save": "effects"},
    ),
    "sensor_log.py": (
        "despike kalman",
        "kalman",
        dict.fromkeys(["main", "write_sample", "plot", "load"], "effects"),
    ),
}


def malt(folder, *args):
    command = [sys.executable, "-m", "malt", *map(str, args)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@sweep("name", EXPECTED, quick=["ising.py"])
def test_check(name, tmp_path):
    compiling, best, problems = EXPECTED[name]
    done = malt(tmp_path, "check", "--json", SCRIPTS / name)
    assert done.returncode == 0 and "[1/" in done.stderr
    rows = {row["function"]: row for row in json.loads(done.stdout)["functions"]}
    assert sorted(key for key, row in rows.items() if row["same"]) == compiling.split()
    assert rows[best]["decorate"] and rows.keys() == {*compiling.split(), *problems}
    for function, cause in problems.items():
        row = rows[function]
        assert cause in row["problem"] and (function == best or not row["decorate"])
        if row["calls"] and function != best:
            assert row["hint"] and row["source"] and name in row["place"]
        assert bool(row["python_lines"]) == (cause == "effects")


@pytest.mark.slow
def test_the_table_for_a_script_as_windows_saves_it(tmp_path):
    source = (SCRIPTS / "ising.py").read_text().replace("    ", "\t").replace("\n", "\r\n")
    (tmp_path / "my ising.py").write_bytes(source.encode("utf-8-sig"))
    table = malt(tmp_path, "check", "my ising.py").stdout
    assert re.search(r"^sweep +40 +[\d.]+ s +yes +yes +[\d.]+x$", table, re.MULTILINE)
    assert "simulate: plain Python gives another result on each run" in table
    assert table.endswith("malt run --compile simulate 'my ising.py'\n")


@pytest.mark.slow
def test_a_different_result_sets_the_status(tmp_path):
    (tmp_path / "chaos.py").write_text(
        "import numpy as np\n"
        "def amplified(x):\n"
        "    return np.sin(x) * np.exp(x) * 1e15 % 1\n"
        "amplified(np.linspace(0, 1, 999))\n"
    )
    done = malt(tmp_path, "check", "chaos.py")
    assert done.returncode == 3 and "differ by more than rounding" in done.stdout


@pytest.mark.slow
def test_a_script_that_fails(tmp_path):
    (tmp_path / "broken.py").write_text("def read():\n    return open('missing')\nread()\n")
    done = malt(tmp_path, "check", "broken.py")
    assert done.returncode == 1 and "FileNotFoundError" in done.stderr
    assert "No function gains" in done.stdout


@pytest.mark.slow
def test_run_compiles_the_functions_that_it_is_told_to(tmp_path):
    def magnetisations(*args):
        done = malt(tmp_path, "run", *args, SCRIPTS / "ising.py")
        results = json.loads((tmp_path / "ising.json").read_text())
        return [each["magnetisation"] for each in results.values()], done.stdout

    found, shown = magnetisations("--compile", "sweep", "--show-transformed")
    assert found == magnetisations()[0] and "def sweep" in shown and "def simulate" not in shown
    missing = malt(tmp_path, "run", "--compile", "sweeps", SCRIPTS / "ising.py")
    assert (
        missing.returncode == 2 and "no function `sweeps`; it has energy_change" in missing.stderr
    )
