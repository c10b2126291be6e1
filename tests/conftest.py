import os
import shutil

import pytest

pytest.register_assert_rewrite("binaries", "derivative_oracle", "jax_oracle", "oracle")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep the tests away from the user's own disk cache."""
    os.environ["MALT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def c_compiler():
    if not shutil.which("cc"):
        pytest.importorskip("ziglang", reason="there is neither a C compiler nor Zig")
