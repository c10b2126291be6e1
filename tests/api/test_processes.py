"""Compiled functions in other processes: pickled, forked, and on a cluster."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import malt


def total(x):
    return (x * x).sum()


@malt.compile
def doubled(x):
    return 2 * x


def python(*args, **options):
    done = subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_what_has_a_name_goes_by_it(pickler):
    assert pickle.loads(pickler.dumps(doubled)) is doubled is copy.deepcopy(doubled)
    again = pickle.loads(pickler.dumps(malt.compile(total, dynamic=True)))
    assert again.py_func is total and again(np.ones(2)) == 2 and again(np.ones(3)) == 3
    assert again.stats.compilations + again.stats.cache_hits == 1
    assert pickle.loads(pickler.dumps(malt.grad(total)))(np.ones(1)) == 2


def test_copies_share_one_compilation_while_they_are_equal():
    def sent():
        return pickle.loads(cloudpickle.dumps(scaled))

    factor = 2.0
    scaled = malt.compile(lambda x: factor * x)
    first, second, factor = sent(), sent(), 3.0
    third = sent()
    assert (first(1.0), second(1.0), third(1.0)) == (2, 2, 3)
    assert first.stats is second.stats is not third.stats


CELLS = [
    "import numpy as np, malt\nLIMIT = 2\ndef clip(v):\n    return v if v < LIMIT else LIMIT\n",
    "class Scale:\n    def of(self, v):\n        return 10 * v if v else 0\n",
    "@malt.compile\ndef run(x, depth=1):\n    s = run(x, depth - 1) if depth > 0 and 0 else 0\n"
    "    for i in range(4):\n        s += Scale().of(clip(x[i]))\n    return s\n",
]
SEND = """
import cloudpickle
open("sent", "wb").write(cloudpickle.dumps((run, malt.grad(run))))
"""
RECEIVE = """
import pickle, traceback, numpy as np
run, slope = pickle.load(open("sent", "rb"))
print(run(np.arange(4.0)), slope(np.arange(4.0)))
try:
    run(np.zeros(2))
except IndexError:
    print(traceback.format_exc().splitlines()[-2].strip())
"""
AS_CELLS = f"""
from IPython.core.interactiveshell import InteractiveShell
for cell in {[*CELLS, SEND]!r}:
    InteractiveShell.instance().run_cell(cell).raise_error()
"""


@pytest.mark.slow
def test_the_source_goes_with_a_function_of_main(tmp_path):
    """The second receiver finds the first one's code in the cache, with another file's lines."""
    for script in "".join(CELLS) + SEND, AS_CELLS:
        (tmp_path / "main.py").write_text(script)
        python("main.py", cwd=tmp_path)
        (tmp_path / "main.py").unlink()
        received = python("-c", RECEIVE, cwd=tmp_path)
        assert received == "50.0 [ 0. 10.  0.  0.]\ns += Scale().of(clip(x[i]))\n"


POOL = """
import multiprocessing, malt
OFFSET = 0

@malt.compile
def shifted(x):
    return x + OFFSET

def start():
    global OFFSET
    OFFSET = 100

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, start) as pool:
        print(pool.map(shifted, [1, 2]))
"""


@pytest.mark.slow
def test_a_spawned_worker_uses_its_own_globals(tmp_path):
    (tmp_path / "main.py").write_text(POOL)
    assert python("main.py", cwd=tmp_path) == "[101, 102]\n"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_compiles_though_it_was_forked_during_a_compilation():
    inside, forked = threading.Event(), threading.Event()

    def pause(module):
        if not inside.is_set():
            inside.set()
            forked.wait()

    compiled = malt.compile(total, passes=[pause], cache=False)
    thread = threading.Thread(target=compiled, args=(np.ones(2),))
    thread.start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int(compiled(np.ones(7)))), daemon=True
    )
    child.start()
    forked.set()
    thread.join()
    child.join(120)
    assert child.exitcode == 7


@pytest.mark.slow
def test_the_dask_example():
    printed = python(Path(__file__).parents[2] / "examples/dask_sweep.py")
    assert printed == (
        "rate 2.8: stable\nrate 3.2: stable\nrate 3.9: chaotic\nchaotic between 3.5 and 4: 78%\n"
    )


@pytest.mark.slow
def test_the_first_compilation_leaves_a_seeded_generator_alone():
    script = "import malt, numpy as np; np.random.seed(1); malt.compile(np.sin)(1.0); "
    assert (
        float(python("-c", script + "print(np.random.rand())")) == np.random.RandomState(1).rand()
    )
