"""Times jobs through the Python package beside the command, and the import.

Usage: python benchmarks/bindings.py [PATH_OF_THE_COMMAND]
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import sidelight as sl

COMMAND = sys.argv[1] if len(sys.argv) > 1 else "target/release/sidelight"
SHAPES = [(2000, 700), (50_000, 2000)]
JOBS: list[tuple[str, dict[str, Any], list[str]]] = [
    ("detect", {}, ["labels"]),
    ("detect", {"order": "1..4"}, ["labels"]),
    ("evaluate", {"byte": 0}, ["labels", "plaintext", "key"]),
    ("attack", {}, ["plaintext"]),
    ("train", {"byte": 0, "epochs": 1, "samples": "0:700"}, ["plaintext", "key"]),
]
IMPORT = "import time, numpy; start = time.perf_counter(); from sidelight import *; print(time.perf_counter() - start)"


def best_ms(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
    def once() -> float:
        start = time.perf_counter()
        work(*arguments, **options)
        return time.perf_counter() - start

    return 1000 * min(once() for _ in range(3))


def in_python(job: str, traces: Any, options: dict[str, Any]) -> int:
    count: int = getattr(sl, job)(traces, **options).traces
    return count


def streamed(traces: Any, labels: Any) -> str:
    batches = ((traces[start : start + 100], labels[start : start + 100]) for start in range(0, len(traces), 100))
    verdict: str = sl.detect(batches).verdict
    return verdict


def compare(folder: Path, rows: int, samples: int) -> None:
    arrays = sl.simulate(traces=rows, samples=samples, bits=12).capture.arrays(slice(None))
    paths = {name: folder / f"{index}.npy" for index, name in enumerate(arrays)}
    for name, array in arrays.items():
        np.save(paths[name], array)
    for job, options, roles in JOBS:
        flags = [f"--{name}={value}" for name, value in (options | {role: paths[role] for role in roles}).items()]
        line = [COMMAND, job, paths["traces"], *flags, "--json"]
        command = best_ms(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)
        on_files, on_arrays = (
            best_ms(in_python, job, source["traces"], options | {role: source[role] for role in roles})
            for source in (paths, arrays)
        )
        print(
            f"{rows} × {samples} {job} {options}: command {command:.1f} ms, files {on_files:.1f}, arrays {on_arrays:.1f}"
        )
    print(
        f"{rows} × {samples} detect, 100 traces at a time: {best_ms(streamed, arrays['traces'], arrays['labels']):.1f} ms"
    )
    with h5py.File(folder / "set.h5", "w") as file:
        stored = file.create_dataset("traces", data=arrays["traces"])
        print(
            f"{rows} × {samples} detect on h5py: {best_ms(in_python, 'detect', stored, {'labels': arrays['labels']}):.1f} ms"
        )


def main() -> None:
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5)]
    print(f"import of every name, beyond NumPy: {1000 * min(imports):.1f} ms")
    for rows, samples in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            compare(Path(folder), rows, samples)


if __name__ == "__main__":
    main()
