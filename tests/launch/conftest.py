import shutil

import pytest

from tests.launch.sites import Site


@pytest.fixture
def site(tmp_path):
    if not shutil.which("flock"):
        pytest.skip("the stand-in workers need Linux's flock and setsid")
    site = Site(tmp_path)
    yield site
    site.close()
