"""Turns f-strings and `"..." % values` into operators, so that they can wait for their values."""

from __future__ import annotations

import gast

from malt.rewriter.nodes import Pass, constant


class Strings(Pass):
    def visit_JoinedStr(self, node: gast.JoinedStr) -> gast.expr:
        values: list[gast.expr] = []
        return self.operator("f_string", constant(self._template(node, values)), *values)

    def visit_BinOp(self, node: gast.BinOp) -> gast.expr:
        self.generic_visit(node)
        if isinstance(node.op, gast.Mod) and isinstance(getattr(node.left, "value", None), str):
            return self.operator("percent", node.left, node.right)
        return node

    def _template(self, node: gast.expr, values: list[gast.expr]) -> str:
        """The `str.format` template of an f-string. Its expressions are added to `values`."""
        text = ""
        for part in getattr(node, "values", [node]):
            if isinstance(part, gast.Constant):
                text += str(part.value).replace("{", "{{").replace("}", "}}")
                continue
            values.append(self.visit(part.value))
            conversion = f"!{chr(part.conversion)}" if part.conversion >= 0 else ""
            spec = f":{self._template(part.format_spec, values)}" if part.format_spec else ""
            text += f"{{{conversion}{spec}}}"
        return text
