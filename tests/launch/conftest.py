import shutil

import pytest

from tests.launch.sites import TOOLS, Site


@pytest.fixture
def site(tmp_path):
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        pytest.skip(f"the stand-in workers need {', '.join(missing)}")
    site = Site(tmp_path)
    yield site
    site.close()
