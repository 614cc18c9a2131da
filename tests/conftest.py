"""Fixtures for the tests that drive the built command."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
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


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a report, with its figures drawn. A script error, a dialog or any request fails the test."""
    context = browser.new_context(viewport={"width": 1100, "height": 900}, offline=True)
    faults = []

    def call(path):
        address = (tmp_path / path).as_uri()
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url != address and faults.append(request.url))
        page.goto(address)
        page.evaluate("new Promise(requestAnimationFrame)")
        assert not faults
        assert page.locator(".plot canvas").count() == page.locator(".plot").count()
        return page

    yield call
    context.close()
    assert not faults


@pytest.fixture
def analyse(run_json, tmp_path):
    """Saves arrays as `.npy` files, each under the flag of its keyword, and runs a command on them."""

    def call(command, traces, flags="", env=None, **arrays):
        np.save(tmp_path / "capture.npy", traces)
        named = []
        for index, (flag, values) in enumerate(arrays.items()):
            np.save(tmp_path / f"array{index}.npy", values)
            named += [f"--{flag}", f"array{index}.npy"]
        return run_json(command, "capture.npy", *named, *flags.split(), env=env)

    return call


@pytest.fixture
def random():
    return np.random.default_rng(7)
