"""Measures what the procedures promise, over many seeded captures: their power, and their error rates.

python benchmarks/power.py [--binary target/release/sidelight] [--runs 100] [STUDY ...]
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scalib.metrics import Ttest
from scipy.ndimage import gaussian_filter1d

Array = NDArray[Any]
RANDOM = np.random.default_rng(0)


@dataclass
class Bench:
    binary: Path
    folder: Path
    runs: int

    def run(self, flags: str) -> Any:
        command = [str(self.binary), *flags.split(), "--json"]
        return json.loads(subprocess.run(command, cwd=self.folder, check=True, capture_output=True).stdout)

    def test(self, traces: Array, labels: Array, *flag_sets: str) -> list[Any]:
        np.save(self.folder / "x.npy", traces)
        np.save(self.folder / "y.npy", labels)
        return [self.run(f"detect x.npy --labels y.npy {flags}") for flags in flag_sets]


def halves(traces: int) -> Array:
    return RANDOM.permutation(np.arange(traces, dtype=np.uint16) % 2)


def higher_orders(bench: Bench) -> None:
    """The traces at which half of 300 masked bits reach TVLA's level, for sidelight and for SCALib."""
    for order, sizes in [(3, 60 * 1.15 ** np.arange(16)), (4, 80 * 1.15 ** np.arange(22))]:
        rates = []
        for size in sizes.astype(int):
            labels, masks = halves(size), RANDOM.integers(2, size=(order - 1, size, 300), dtype=np.int8)
            weight = masks.sum(0) + (masks.sum(0) + labels[:, None]) % 2
            traces = (100 * weight + 50 * RANDOM.standard_normal((size, 300), np.float32)).astype(np.int16)
            (ours,) = bench.test(traces, labels, f"--order {order} --correction none --alpha 6.795e-6")
            peer = Ttest(d=order)
            peer.fit_u(traces, labels)
            rates.append([len(ours["tests"][0]["leaks"]) / 300, np.mean(abs(peer.get_ttest()[-1]) > 4.5)])
        needed = [np.exp(np.interp(0.5, rate, np.log(sizes), np.nan, np.nan)) for rate in np.transpose(rates)]
        print(f"order {order}: {needed[0]:.0f} traces, SCALib {needed[1]:.0f}: {needed[1] / needed[0]:.1f}x")


def max_t(bench: Bench) -> None:
    """On smoothed noise: the share of leaking samples found, and the share of runs with a false alarm."""
    found = []
    for _ in range(bench.runs):
        labels, traces = halves(400), gaussian_filter1d(RANDOM.standard_normal((400, 1000)), 20, mode="wrap")
        traces[:, :100] += 0.35 * traces.std() * labels[:, None]
        results = bench.test(traces, labels, "", "--correction max-t --resamples 999")
        leaks = [np.array(result["tests"][0]["leaks"]) for result in results]
        found.append([[float(np.sum(each < 100)) / 100, float(np.any(each >= 100))] for each in leaks])
    for name, (share, alarms) in zip(["holm", "max-t"], np.mean(found, axis=0), strict=True):
        print(f"{name}: finds {share:.2f}, false alarms {alarms:.2f}")


def two_stages(bench: Bench) -> None:
    """The share of runs that find anything, in one stage, in two, and by TVLA's repeat."""
    for leaks, effect in [(0, 0.0), (1, 0.3), (30, 0.15), (500, 0.1), (2000, 0.07)]:
        noise, found = RANDOM.standard_normal((1000, 2000), np.float32), []
        for _ in range(bench.runs):
            labels, traces = halves(1000), noise.copy()
            traces[:, :leaks] += effect * labels[:, None]
            results = bench.test(traces, labels, "", "--two-stage", "--correction tvla")
            found.append([result["verdict"] == "leak" for result in results])
        print(f"{leaks} leaks of d = {effect}: one stage, two, TVLA = {np.mean(found, axis=0)}")


def long_traces(bench: Bench) -> None:
    """The share of runs on 100,000 samples of noise that say `leak`, and in which some |t| exceeds 4.5."""
    np.save(bench.folder / "noise.npy", (20 * RANDOM.standard_normal((1000, 100_000), np.float32)).astype(np.int8))
    found = []
    for _ in range(2 * bench.runs):
        np.save(bench.folder / "y.npy", halves(1000))
        result = bench.run("evaluate noise.npy --labels y.npy")
        found.append([result["verdict"] == "leak", abs(result["tests"][0]["peak"]["statistic"]) > 4.5])
    print(f"leak, |t| > 4.5 = {np.mean(found, axis=0)}")


def goals(bench: Bench) -> None:
    """False alarms on a soundly masked device that loads its plaintext, and the map's false discovery rate."""
    procedures = ["--goal vulnerability", "--goal security", "--goal attack", "--goal map", "--stop-early --effect 0.2"]
    alarms, false_shares, device = [], [], "simulate --traces 2000 --samples 40 --byte 0 --width 2"
    for seed in range(bench.runs):
        bench.run(f"{device} -o d.npy --seed {seed} --masks 2 --plaintext-snr 1")
        alarms.append([bench.run(f"evaluate d.npy --byte 0,1 {each}")["verdict"] == "leak" for each in procedures])
        (truth,) = bench.run(f"{device} -o r.npy --seed {seed} --inputs random")["leaks"]
        leaking = range(truth["samples"]["start"], truth["samples"]["end"])
        tests = bench.run("evaluate r.npy --byte 0,1 --goal map")["tests"]
        found = ["[0]" in test["variable"] and at in leaking for test in tests for at in test["leaks"]]
        false_shares.append(1 - np.mean(found or [True]))
    print(dict(zip(procedures, np.mean(alarms, axis=0).tolist(), strict=True)))
    print(f"map: false discovery rate {np.mean(false_shares):.3f}")


def faint_loads(bench: Bench) -> None:
    """How often fixed-vs-random says `leak` of a faint load alone, and of a lone secret with and without the plaintexts."""

    def leaks(device: str, *flag_sets: str) -> list[float]:
        found = []
        for seed in range(bench.runs):
            bench.run(f"simulate -o f.npy --traces 2000 --samples 100 --width 1 --masks 1 --seed {seed} {device}")
            found.append([bench.run(f"detect f.npy --key none {flags}")["verdict"] == "leak" for flags in flag_sets])
        return list(np.mean(found, axis=0).round(2).tolist())

    for snr in (0.002, 0.004, 0.008, 0.016, 0.032):
        print(f"a load of SNR {snr}:", leaks(f"--plaintext-snr {snr}", ""))
    for effect in (0.16, 0.23):
        print(f"a secret of d = {effect}:", leaks(f"--plant 99:{effect}", "", "--plaintext none --ciphertext none"))


STUDIES: dict[str, Callable[[Bench], None]] = {
    study.__name__: study for study in (higher_orders, max_t, two_stages, long_traces, goals, faint_loads)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), metavar="STUDY", help=", ".join(STUDIES))
    parser.add_argument("--binary", type=Path, default=Path("target/release/sidelight"))
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.studies:
            print(f"\n{name}: {STUDIES[name].__doc__}", flush=True)
            STUDIES[name](Bench(options.binary.resolve(), Path(folder), options.runs))


if __name__ == "__main__":
    main()
