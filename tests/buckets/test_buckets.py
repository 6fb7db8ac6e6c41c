import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import with_own

HERE = Path(__file__).parent


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="the stand-in's certificate needs openssl")
def test_the_cases_pass_against_the_stand_in():
    cases = [sys.executable, "-m", "pytest", "-x", "--tb=short", HERE / "cases.py"]
    command = [*with_own("net"), sys.executable, "-m", "tests.buckets.cloud", *cases]
    assert subprocess.run(command, cwd=HERE.parents[1]).returncode == 0
