"""Compiles one of the project's kernels, unchanged, with Pythran."""

from __future__ import annotations

import hashlib
import importlib
import inspect
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

_FLAGS = ["-O3", "-march=native", "-ffast-math", "-fopenmp", "-DUSE_XSIMD"]
_FOLDER = Path(__file__).with_name(".pythran")


def _type_of(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}[{','.join(':' * value.ndim)}]"
    return type(value).__name__


def version(function: Callable[..., Any], args: Sequence[Any]) -> dict[str, Callable[..., Any]]:
    """Nothing if there is no `pythran` command, or if that cannot compile the function."""
    export = f"# pythran export {function.__name__}({', '.join(map(_type_of, args))})"
    source = f"import numpy as np\n{export}\n{inspect.getsource(function)}"
    name = f"{function.__name__}_{hashlib.sha256(source.encode()).hexdigest()[:8]}"
    path, library = _FOLDER / f"{name}.py", _FOLDER / f"{name}.so"
    if shutil.which("pythran") and not path.exists():
        _FOLDER.mkdir(exist_ok=True)
        path.write_text(source)
        subprocess.run(["pythran", *_FLAGS, path, "-o", library], capture_output=True)
    if not library.exists():
        return {}
    sys.path.append(str(_FOLDER))
    return {"Pythran": getattr(importlib.import_module(name), function.__name__)}
