"""Writes `docs/performance.md` and its chart from `results.json` and `page.md`.

python benchmarks/write_page.py
"""

from __future__ import annotations

import json
import string
from pathlib import Path

import measure
from results import ROOT, Row

Table = dict[str, Row]
_HERE = Path(__file__).parent
_USUAL = ("NumPy", "Numba", "Numba port", "JAX port")
_LOSS = 0.9


def ratios(table: Table, *peers: str, own: str = "malt") -> dict[str, float]:
    """For each row that has one of these peers, the best one's time over malt's."""
    times = {name: [row[peer] for peer in peers if peer in row] for name, row in table.items()}
    return {name: min(found) / table[name][own] for name, found in times.items() if found}


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 20 else f"{value:.1f}" if value >= 3 else f"{value:.2f}"


def mean(table: Table, *peers: str, own: str = "malt") -> str:
    return _number(measure.geometric_mean(ratios(table, *peers, own=own).values()))


def losses(table: Table, *peers: str, own: str = "malt") -> str:
    found = sorted(ratios(table, *peers, own=own).items(), key=lambda pair: pair[1])
    return ", ".join(f"{name} {ratio:.2f}" for name, ratio in found if ratio < _LOSS) or "none"


def _lines(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _npbench(tables: list[Table]) -> str:
    groups = {
        **{peer: (peer,) for peer in (*_USUAL, "Pythran port")},
        "the best of the first four, for each kernel": _USUAL,
        "the best of all": (*_USUAL, "Pythran port"),
    }
    return _lines(
        [
            [title, str(len(ratios(tables[0], *peers))), *(mean(table, *peers) for table in tables)]
            for title, peers in groups.items()
        ]
    )


def _others(suites: dict[str, Table]) -> str:
    peers = {
        "kernels": ("NumPy", "Numba", "jax.jit", "Pythran"),
        "untuned": ("NumPy", "Numba", "Pythran"),
        "recursion": ("Python", "Numba"),
        "data": ("CPython", "PyPy"),
        "library": ("NumPy",),
        "gradients": ("JAX",),
    }
    return _lines(
        [
            [f"`run_{name}.py`", peer, mean(suites[name], peer), losses(suites[name], peer)]
            for name, each in peers.items()
            for peer in each
        ]
    )


def _starts(table: Table) -> str:
    def cell(row: Row, name: str) -> str:
        return f"{row[name]:.2f} s, {row[f'megabytes of {name}']:.0f} MB"

    return _lines([[state, cell(row, "malt"), cell(row, "Numba")] for state, row in table.items()])


def page(found: dict) -> str:
    suites = found["suites"]
    small, medium = suites["NPBench S"], suites["NPBench M"]
    calls = suites["interpreter"]
    costs = ratios(suites["gradients"], "malt", own="function").values()
    long = [row["1000"] for row in suites["scaling"].values()]
    growth = ratios(suites["scaling"], "1000", own="100").values()
    return string.Template((_HERE / "page.md").read_text()).substitute(
        found["origin"],
        npbench=_npbench([small, medium]),
        small_losses=losses(small, *_USUAL, "Pythran port"),
        medium_losses=losses(medium, *_USUAL, "Pythran port"),
        dynamic=mean(suites["untuned"], "dynamic"),
        standalone=mean(suites["untuned"], "standalone", own="one thread"),
        others=_others(suites),
        overhead=", ".join(f"{name} {1e6 * x:.2f}" for name, x in suites["call"]["x + y"].items()),
        gradient_costs=f"{min(costs):.1f} to {max(costs):.1f}",
        polls=mean(suites["interrupts"], "with", own="without"),
        interpreter=_lines(
            [
                [name, f"{1e6 * calls[name]['malt']:.3g}", _number(ratio)]
                for name, ratio in ratios(calls, "Python").items()
            ]
        ),
        pointer=_lines(
            [
                [name, *(f"{1e6 * row[each]:.3g}" for each in ("malt", "Numba", "Python"))]
                for name, row in suites["pointer"].items()
            ]
        ),
        jax=mean(suites["jax"], "jax.jit"),
        jax_losses=losses(suites["jax"], "jax.jit"),
        jax_first=mean(suites["jax"], "first call of malt", own="first call of jax.jit"),
        cortex=_lines(
            [
                [name, f"{row['malt']:,.0f}", f"{row['C']:,.0f}", _number(row["C"] / row["malt"])]
                for name, row in suites["cortex"].items()
            ]
        ),
        first_calls=mean(small, "first call of Numba", own="first call of malt"),
        start=_starts(suites["start"]),
        long=f"{min(long):.0f} to {max(long):.0f}",
        growth=f"{min(growth):.0f} to {max(growth):.0f}",
    )


def draw(table: Table, title: str, path: Path) -> None:
    """Each compiler's speed over NumPy's, kernel by kernel."""
    import matplotlib.pyplot as plt

    speeds = ratios(table, "NumPy")
    names = sorted(speeds, key=speeds.__getitem__)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "malt"})
    figure, axes = plt.subplots(figsize=(10, 4.6), layout="constrained")
    axes.bar(names, [speeds[name] - 1 for name in names], bottom=1, label="malt")
    for peer, marker, colour in zip(
        (*_USUAL[1:], "Pythran port"), "os^D", ("C1", "C3", "C2", "C4")
    ):
        theirs = [table[name]["NumPy"] / table[name].get(peer, float("nan")) for name in names]
        axes.plot(names, theirs, marker, color=colour, markersize=4, label=peer)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(yscale="log", ylabel="times as fast as NumPy", xlim=(-1, len(names)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_title(title, fontsize=10)
    axes.tick_params(axis="x", labelrotation=90, labelsize=7)
    axes.legend(loc="upper left")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    results = json.loads((_HERE / "results.json").read_text())
    (ROOT / "docs/performance.md").write_text(page(results))
    heading = f"NPBench at preset S, on {results['origin']['machine']}"
    draw(results["suites"]["NPBench S"], heading, ROOT / "docs/npbench.svg")
