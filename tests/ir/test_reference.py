import runpy
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_is_current(capsys):
    runpy.run_path(str(DOCS / "list_operations.py"))
    assert capsys.readouterr().out == (DOCS / "ir.md").read_text()
