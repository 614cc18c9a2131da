"""Times `plan`, Figure 7's simulation and the simulator, and checks plans against simulated campaigns.

    cargo build --release
    python benchmarks/planning.py [answers figure simulator truth]

Times are of the whole command, the best of several runs. The simulator is set beside NumPy making the same traces.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

ANSWERS = [
    "--effect 0.01 --power 0.95 --points 1400",
    "--effect 0.5 --power 0.95 --share 0.1 --deviation 1,2 --exact",
    "--traces 1e6 --power 0.95 --points 1e9 --leaks 1000 --notion 10 --correction sidak",
    "--effect 0.001 --power 0.95 --order 8 --bits 8",
    "--effect 0.04 --power 0.95 --test hotelling --dimension 1400 --leaking-samples 30 --correlation-length 50",
    "--snr 0.001 --power 0.95 --test anova --points 5000",
    "--effect 0.04 --power 0.95 --points 1400 --leaks 30 --correction bh",
]
CAMPAIGNS = [
    *(f"--effect 0.05 --points 16 --leaks 16 --order {order}" for order in (1, 2, 3, 4)),
    "--effect 0.1 --points 16 --leaks 16 --share 0.1",
    "--effect 0.1 --points 100 --leaks 20 --correction bh",
    "--effect 0.2 --points 8 --leaks 8 --test hotelling --dimension 5",
]


def command(binary: Path, flags: str) -> Any:
    return json.loads(subprocess.run([binary, *flags.split(), "--json"], capture_output=True, check=True).stdout)


def best(job: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def answers(binary: Path) -> None:
    for flags in ANSWERS:
        print(f"{1e3 * best(partial(command, binary, f'plan {flags}'), 3):7.1f} ms  plan {flags}")


def figure(binary: Path) -> None:
    print(f"{best(partial(command, binary, 'paper --only f7'), 2):7.2f} s   Figure 7")


def with_numpy(path: Path, traces: int, samples: int) -> None:
    """Noise and quantisation only, which flatters NumPy."""
    random, rows = np.random.default_rng(0), max(1, 1_000_000 // samples)
    with path.open("wb") as file:
        for _ in range(traces // rows):
            file.write(np.rint(10 * random.standard_normal((rows, samples), dtype=np.float32)).astype(np.int8).data)


def simulator(binary: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traces.npy")
        for traces, samples in [(40_000, 5_000), (400_000, 500), (2_000, 100_000)]:
            ours = best(partial(command, binary, f"simulate --traces {traces} --samples {samples} -o {path}"), 3)
            peer = best(partial(with_numpy, path, traces, samples), 1)
            millions = traces * samples / 1e6
            print(
                f"{traces:,} × {samples:,}: {millions / ours:.0f} million samples a second; NumPy {millions / peer:.0f}"
            )


def truth(binary: Path) -> None:
    for flags in CAMPAIGNS:
        traces = command(binary, f"plan {flags} --power 0.8")["traces"]
        found = command(binary, f"plan {flags} --traces {traces} --simulate --runs 100")
        print(f"{traces:7,} traces: power {found['power']:.3f} ± {found['standard_error']:.3f}  {flags}")


def main() -> None:
    parts = {part.__name__: part for part in (answers, figure, simulator, truth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--binary", type=Path, default=Path(__file__).parent.parent / "target/release/sidelight")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.binary)


if __name__ == "__main__":
    main()
