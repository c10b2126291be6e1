"""Stages on disk, reasons for compiling again, and notebooks."""

import json
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

import malt

MODE = "sum"


def reduced(x, axis=0):
    return x.sum(axis) if MODE == "sum" else x.max(axis)


def test_keep_intermediate(tmp_path):
    compiled = malt.compile(reduced, keep_intermediate=tmp_path, passes=["cse"])
    compiled(np.ones(3))
    compiled(np.ones(3, int))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["reduced.1", "reduced.2"]
    files = {path.name: path.read_text() for path in sorted((tmp_path / "reduced.1").iterdir())}
    assert " ".join(files) == (
        "0_source.py 1_jaxpr.txt 2_before_pass_0.mlir 2_mlir.mlir 3_mlir_opt.mlir 4_llvm_ir.ll "
        "5_asm.s 6_report.txt timings.json"
    )
    assert f'loc("{__file__}":{reduced.__code__.co_firstlineno + 1}:' in files["2_mlir.mlir"]
    assert {"trace", "passes", "llvm", "codegen"} <= json.loads(files["timings.json"]).keys()


def test_reasons_for_compiling_again(monkeypatch, capsys):
    compiled = malt.compile(reduced, cache=False)
    compiled(np.ones((2, 3)))
    compiled(np.ones((4, 3)))
    compiled(np.ones((5, 3)))
    compiled(np.ones((5, 3), np.float32))
    compiled(np.ones((5, 3), np.float32), 1)
    monkeypatch.setitem(globals(), "MODE", "max")
    monkeypatch.setenv("MALT_EXPLAIN", "1")
    compiled(np.ones((5, 3), np.float32), 1)
    assert compiled.stats.reasons == [
        "the shape of `x` was (2, 3), and is (4, 3)",
        "`x` was a 2-d f64 array, and is a 2-d f32 array",
        "`axis` was compiled in as 0, and is 1",
        "`MODE` was 'sum', and is 'max'",
    ]
    assert (
        capsys.readouterr().err
        == f"malt: compiling `reduced` again: {compiled.stats.reasons[-1]}\n"
    )


def test_a_warning_when_that_keeps_happening():
    compiled = malt.compile(reduced, dynamic=False)
    with pytest.warns(RuntimeWarning, match="compiled 10 times, now because the shape") as caught:
        for n in range(12):
            compiled(np.ones(n))
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.slow
def test_the_notebook():
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/notebook.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=300).execute()
    same, changed, stages = (
        output for cell in notebook.cells for output in cell.get("outputs", ())
    )
    assert same.data["text/plain"] == "True"
    assert changed.text.startswith("1 [") and "`escape_time`" in changed.text
    assert "<summary>llvm_ir</summary>" in stages.data["text/html"]
    assert '<span style="color' in stages.data["text/html"]
