"""The examples, and the code in the manual, do what they say."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import pytest
import stock_mlir
from tiers import sweep

ROOT = Path(__file__).parents[2]
OUTPUTS = {
    "iterative_layer.py": r"(x=\[.*\]\n){5}result: \[0\.145578\d+ 0\.145578\d+\]\n",
    "heat_equation.py": r"NumPy: (centre 2\d\.\d+ after \d+ sweeps).*\nmalt: \1.*\n",
    "fit_ode.py": r"true rates (\[.*\]), fitted \1, after \d+ gradients\nwrote fit_ode.png\n",
    "finite_elements.py": r"centre 91\.65, steepest slope 95\.1, flux -96\.2\n\d\d calls into .*\n",
    "fit_epidemic.py": r"R0 2\.5; one case starts an outbreak with p = 0\.6\n",
    "flax_policy.py": r"cost 0\.[1-4] after \d+ steps\n.*libcart(?s:.*)",
    "gpu_kernels.py": r"wrote 6 kernels of PTX for sm_90\nSPIR-V agrees with NumPy: True\n",
    "offload_matmul.py": r"3 products on the device; agrees with NumPy: True\n",
    "quantum.py": r"probabilities: \[0\.8 0\.2\]\nmean number of tries: 1\.6\n",
    "shortest_paths.py": r"\(array\(\[0, 4, 5\]\), np\.float64\(3\.5\)\)\nNone\n",
}
EXAMPLES = sorted({*ROOT.glob("examples/*.py")} - {ROOT / "examples/dask_sweep.py"})  # has its own
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@sweep(
    "path",
    EXAMPLES,
    quick=[path for path in EXAMPLES if not path.stem.startswith(("f", "gpu"))],
    ids=lambda path: path.name,
)
def test_example(path, capsys, tmp_path, monkeypatch):
    if "flax" in path.name:
        pytest.importorskip("flax")
    if "gpu" in path.name:
        stock_mlir.require_vulkan()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path.name])
    runpy.run_path(str(path), run_name="__main__")
    assert re.fullmatch(OUTPUTS[path.name], capsys.readouterr().out)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda path: path.name
)
def test_code_in_the_manual(page, tmp_path, capsys, monkeypatch):
    """A page's Python blocks are one program. A `text` block after one is what that prints."""
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", page.read_text(), re.DOTALL
    )
    script = tmp_path / "fit.py"
    script.write_text("".join(code for code, _ in blocks))
    runpy.run_path(str(script))
    printed = capsys.readouterr().out.replace(str(script), "fit.py")
    shown = "".join(output for _, output in blocks)
    if jax.__version_info__ >= (0, 11):  # its printer puts all of a region's inputs after the `;`
        shown = re.sub(r"lambda ([^;\n]+); ", r"lambda ; \1 ", shown).replace(" . let", ". let")
    assert printed == shown


@pytest.mark.slow
def test_list_of_supported_functions_is_current():
    listing = subprocess.check_output([sys.executable, ROOT / "docs/list_supported.py"], text=True)
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/supported.md").read_text()))
    # Each version of NumPy and JAX has a few names that another lacks.
    assert len(documented ^ set(re.findall(r"`([\w.]+)`", listing))) <= 5 * (
        sys.version_info >= (3, 12)
    )
