"""Runs the manual's `sidelight` commands, page by page and in order, on simulated files under the names that they use."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from captures import KEY, WEIGHT, sbox_output

ROOT = Path(__file__).resolve().parent.parent
# The Python pages have tests of their own.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/python.md", ROOT / "docs/dask.md"})]
SIMULATED = {
    "traces.npy pilot.npy real-traces.npy capture.h5 capture.trs": "--traces 300 --samples 60",
    "other.npy attack.npy profiling.npy": "--traces 300 --samples 60 --inputs random",
    "jittered.h5": "--traces 100 --samples 400 --inputs random --jitter 10",
    "masked.h5 ASCAD.h5": "--traces 700 --attack-traces 200 --samples 400 --inputs random --masks 1",
}
# For commands with these words: flags that cut the work or fit the simulated files, with the values that they get here.
SMALLER = {
    "--hypotheses": "--key none",
    "calibrate": "--runs 1 --points 60 --test pairs",
    "paper": "--only t2",
    "search": "--epochs 1 --trials 1 --retrainings 1 --device cpu --net mlp --model hw --loss flr",
    "train": "--epochs 1",
}


def commands(page):
    """Each command, and the first line that the page says it prints."""
    for language, block in re.findall(r"^```(sh|console)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        lines = block.replace("\\\n", " ").replace("cargo run --release --", "sidelight").splitlines()
        for line, after in zip(lines, [*lines[1:], ""], strict=True):
            if line.removeprefix("$ ").startswith("sidelight "):
                printed = after if language == "console" and not after.startswith("$") else ""
                yield shlex.split(line.removeprefix("$ "), comments=True)[1:], printed


@pytest.fixture(scope="module")
def files(binary, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    named = [(name, flags) for names, flags in SIMULATED.items() for name in names.split()]
    for seed, (name, flags) in enumerate(named):
        command = [binary, "simulate", "-o", name, "--seed", str(seed), *flags.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    # A format is known from the content, so any set can stand in for a project.
    for name in ("project.cwp", "jitter.cwp"):
        shutil.copy(folder / "jittered.h5", folder / name)
    traces, plaintext = np.load(folder / "traces.npy"), np.load(folder / "traces_plaintext.npy")
    np.savetxt(folder / "groups.txt", np.load(folder / "traces_labels.npy"), "%d")
    np.save(folder / "plaintexts.npy", plaintext)
    np.save(folder / "present.npy", WEIGHT[plaintext[:, :1] & 15 ^ np.arange(16)])
    np.save(folder / "predictions.npy", 0.99 * np.eye(256)[sbox_output(plaintext)[:, 2]] + 0.01 / 256)
    (folder / "pText.txt").write_text("".join(bytes(row).hex() + "\n" for row in plaintext))
    (folder / "Traces").mkdir()
    for index, part in enumerate(np.split(traces, 3)):
        np.save(folder / "Traces" / f"trace{index}.npy", part)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(run, files, tmp_path, page):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    for words, printed in commands(page):
        arguments = [KEY.hex() if word == "KEY" else word for word in words]
        saved = arguments[-1] if arguments[-2:-1] == [">"] else None
        arguments = arguments[:-2] if saved else arguments
        smaller = " ".join(SMALLER.get(word, "") for word in arguments).split()
        for flag, value in zip(smaller[::2], smaller[1::2], strict=True):
            at = arguments.index(flag) if flag in arguments else len(arguments)
            arguments[at : at + 2] = [flag, value]
        output = run(*arguments).stdout
        assert output.startswith(printed), words
        if saved:
            (tmp_path / saved).write_text(output)
