"""Every stage of one compilation, as text."""

from __future__ import annotations

import html
import json
import os
import re
from pathlib import Path

from malt.driver.lazy import lazy
from malt.driver.pipeline import Pipeline
from malt.ir.printing import show
from malt.limits import deep_stack
from malt.options import Options
from malt.rewriter import display
from malt.tracing.control.attempts import Traced

_STAGES = {
    "source": ("py", "python"),
    "jaxpr": ("txt", "text"),
    "mlir": ("mlir", "llvm"),
    "mlir_opt": ("mlir", "llvm"),
    "llvm_ir": ("ll", "llvm"),
    "asm": ("s", "gas"),
    "report": ("txt", "text"),
}
"""The suffix of each one's file, and its language in Pygments."""


class Stages:
    """Each is computed when first read."""

    def __init__(self, traced: Traced, seconds: float, options: Options, name: str) -> None:
        self._traced, self._trace_seconds, self._options = traced, seconds, options
        if options.keep_intermediate:
            self._write(options.keep_intermediate, name)

    @lazy
    @deep_stack()
    def _pipeline(self) -> Pipeline:
        return Pipeline(self._traced.jaxpr, self._options, self._traced.has_hidden_arrays)

    @property
    @deep_stack()
    def source(self) -> str:
        """The rewritten Python of the function and its helpers, and what their loops carry."""
        parts = *map(display.annotated, self._traced.rewritten), self._traced.loop_types
        return "\n".join(filter(None, parts))

    @property
    @deep_stack()
    def jaxpr(self) -> str:
        """The traced program, before fusion."""
        return show(self._pipeline.traced)

    @property
    @deep_stack()
    def passes(self) -> str:
        """The jaxpr after each of malt's own passes, with the time that the pass took."""
        parts, before = [], None
        for step in self._pipeline.steps:
            text = show(step.jaxpr)
            heading = f"# after {step.name} ({1000 * step.seconds:.2f} ms)"
            parts.append(f"{heading}: no change" if text == before else f"{heading}\n{text}")
            before = text
        return "\n".join(parts)

    @property
    @deep_stack()
    def mlir(self) -> str:
        """The module in the `scf` and `linalg` dialects that `passes` work on, after any."""
        traced, pipeline = self._traced, self._pipeline
        if not self._options.passes:
            pipeline = Pipeline(
                traced.jaxpr, self._options, traced.has_hidden_arrays, is_structured=True
            )
        return pipeline.mlir().text(with_lines=True)

    @property
    @deep_stack()
    def mlir_opt(self) -> str:
        """The module after MLIR's passes, in the LLVM dialect."""
        return self._pipeline.lowered_mlir.text()

    @property
    @deep_stack()
    def llvm_ir(self) -> str:
        """LLVM IR, after optimisation."""
        return self._pipeline.optimised.text()

    @property
    @deep_stack()
    def asm(self) -> str:
        return self._pipeline.optimised.assembly()

    @property
    @deep_stack()
    def report(self) -> str:
        """By line: what was fused, vectorised, threaded, sent to BLAS, copied or allocated."""
        return self._pipeline.report()

    @property
    @deep_stack()
    def timings(self) -> dict[str, float]:
        """The seconds that each stage takes."""
        self._pipeline.object_code  # noqa: B018  (runs the stages that nobody has read)
        return {"trace": self._trace_seconds, **self._pipeline.timings}

    def _write(self, where: bool | str | os.PathLike[str], name: str) -> None:
        """Into a new folder. Each file is written before the next stage runs, which may fail."""
        root = Path("malt_stages" if isinstance(where, bool) else where)
        name = re.sub(r"\W", "", name)
        root.mkdir(parents=True, exist_ok=True)
        taken = [
            int(found[1])
            for each in os.listdir(root)
            if (found := re.fullmatch(rf"{name}\.(\d+)", each))
        ]
        (folder := root / f"{name}.{max(taken, default=0) + 1}").mkdir(exist_ok=True)
        for number, (stage, (suffix, _)) in enumerate(_STAGES.items()):
            if stage == "mlir" and self._options.passes:
                for count, text in enumerate(self._pipeline.before_each_pass()):
                    (folder / f"{number}_before_pass_{count}.mlir").write_text(text, "utf-8")
            (folder / f"{number}_{stage}.{suffix}").write_text(getattr(self, stage), "utf-8")
        (folder / "timings.json").write_text(json.dumps(self.timings, indent=1))

    def _repr_html_(self) -> str:
        """For Jupyter."""
        from pygments import formatters, highlight, lexers

        parts, formatter = [], formatters.HtmlFormatter(noclasses=True, nobackground=True)
        for stage, (_, language) in _STAGES.items():
            code = highlight(getattr(self, stage), lexers.get_lexer_by_name(language), formatter)
            code = code.replace("border: 1px solid #F00", "")  # LLVM's lexer marks MLIR's words
            opening = "<details open>" if stage == "report" else "<details>"
            parts.append(f"{opening}<summary>{html.escape(stage)}</summary>{code}</details>")
        return "\n".join(parts)
