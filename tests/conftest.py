import os
import shutil

import pytest
from binaries import require

pytest.register_assert_rewrite("oracle")


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Keep the tests away from the user's own disk cache."""
    os.environ["MALT_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def c_compiler():
    if not shutil.which("cc"):
        require("ziglang")
