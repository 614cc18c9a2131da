"""Fixtures for the tests that drive the built command."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session")
def binary():
    return Path(os.environ.get("SIDELIGHT", ROOT / "target" / "debug" / "sidelight"))


@pytest.fixture
def run(binary, tmp_path):
    """Runs the command in the test's own folder, and checks its exit status."""

    def call(*arguments, status=0, env=None):
        command = [str(binary), *map(str, arguments)]
        environment = {**os.environ, **(env or {})}
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout[-2000:] + done.stderr[-2000:]
        return done

    return call


@pytest.fixture
def run_json(run):
    return lambda *arguments, **options: json.loads(run(*arguments, "--json", **options).stdout)


@pytest.fixture(scope="session")
def shared():
    """The folder of public traces, which is not part of the repository."""
    folder = ROOT.parent / "shared" / "traces"
    if not folder.is_dir():
        pytest.skip("the public traces in ../shared/traces are absent")
    return folder
