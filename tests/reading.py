"""Fixtures for the tests of reading, which see a file through `convert`."""

import numpy as np
import pytest


@pytest.fixture
def read(run, tmp_path):
    """The traces as `convert` writes them, and their fields by name."""

    def call(*arguments):
        run("convert", *arguments, "-o", "read.npz")
        with np.load(tmp_path / "read.npz") as arrays:
            return dict(arrays)

    return call


@pytest.fixture
def error(run):
    return lambda *arguments: run("info", *arguments, status=2).stderr
