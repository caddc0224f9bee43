"""Running the command as a process of its own."""

import subprocess

import pytest

from tests.server import COMMAND, environment


@pytest.fixture
def run(tmp_path):
    """Run the command in the test's folder. It takes `CXR_TRIAGE_*` variables, without the prefix."""

    def run(*arguments, **variables):
        variables = environment(DATA_DIR=tmp_path / "data", **variables)
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120
        )

    return run
