"""Times an evaluation on a Dask cluster of worker processes on loopback, beside one process on the same files."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import sidelight as sl

FILES, ROWS, SAMPLES, WORKERS = 8, 50_000, 5000, 2


def best_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(3))


def write(folder: Path) -> None:
    random = np.random.default_rng(0)
    for index in range(FILES):
        noise = random.bit_generator.random_raw(ROWS * SAMPLES // 4).view(np.int16)
        np.save(folder / f"traces{index}.npy", (noise >> 4).reshape(ROWS, SAMPLES))
        np.save(folder / f"labels{index}.npy", random.integers(0, 2, ROWS, np.uint8))


def main(folder: Path) -> None:
    write(folder)
    settings = {"n_workers": WORKERS, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        for order in (1, 2):
            alone = best_seconds(partial(sl.detect, folder, order=(1, order)))
            spread = best_seconds(partial(sl.detect, folder, order=(1, order), client=client))
            campaign = sl.Campaign(order=(1, order))
            campaign.update(folder / "traces0.npy")
            print(
                f"to order {order}: one process {alone:.2f} s, cluster {spread:.2f} s, "
                f"{FILES * ROWS * SAMPLES / spread / WORKERS / 1e9:.2f}e9 samples a second a worker, "
                f"state {len(campaign.to_bytes()) / 1e3:.0f} kB"
            )
        # With next to no samples, the time is what the parts themselves cost.
        parts = 100
        tiny = da.random.default_rng(0).integers(-99, 99, (parts * 20, SAMPLES), np.int16, chunks=(20, -1))
        seconds = best_seconds(partial(sl.detect, tiny, np.arange(parts * 20) % 2))
        print(f"each part, with its share of the merges: {1000 * seconds / parts:.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
