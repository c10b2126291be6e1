"""Annotations in the source say something."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = ("malt", "lowering", "runtime")


def names_in(node):
    return {getattr(each, "id", None) or getattr(each, "attr", None) for each in ast.walk(node)}


def aliases_of_any(trees):
    """`Any`, and each name that a module gives to a type which mentions it."""
    definitions = [
        (node.targets[0].id, names_in(node.value))
        for tree in trees
        for node in tree.body
        if isinstance(node, ast.Assign)
        and isinstance(node.targets[0], ast.Name)
        and isinstance(node.value, ast.Name | ast.Subscript | ast.BinOp)
    ]
    found = {"Any"}
    while more := {name for name, used in definitions if used & found} - found:
        found |= more
    return found


def annotations_in(tree):
    for node in ast.walk(tree):
        if annotation := getattr(node, "annotation", None) or getattr(node, "returns", None):
            yield annotation


def test_few_annotations_mention_any():
    paths = {path.resolve() for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}
    trees = [ast.parse(path.read_text()) for path in paths]
    vague = aliases_of_any(trees)
    annotations = [each for tree in trees for each in annotations_in(tree)]
    assert sum(bool(names_in(each) & vague) for each in annotations) < 0.15 * len(annotations)
