import gc
import os
import shutil
import tempfile

import pytest

pytest.register_assert_rewrite("binaries", "derivative_oracle", "jax_oracle", "oracle")


def pytest_configure(config):
    """All the processes of a run share one disk cache, which is never the user's own.

    It starts empty, unless `MALT_TEST_CACHE_DIR` names a folder to keep between runs. All of
    them verify the IR after every pass.
    """
    if "MALT_TEST_CACHE_DIR" not in os.environ:
        folder = os.environ["MALT_TEST_CACHE_DIR"] = tempfile.mkdtemp(prefix="malt-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder))
    os.environ["MALT_CACHE_DIR"] = os.environ["MALT_TEST_CACHE_DIR"]
    os.environ["MALT_VERIFY"] = "1"
    # Or each of the many subprocesses would compile malt's own source again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    """Run the cycle collector less often, and never over what has been imported."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def c_compiler():
    if not shutil.which("cc"):
        pytest.importorskip("ziglang", reason="there is neither a C compiler nor Zig")
