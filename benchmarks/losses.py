"""Compares the losses on the masked benchmark: one network, several seeds, each with its own simulated traces.

Usage: losses.py [--binary target/release/sidelight] [--seeds 5] [further flags for `train`]
"""

import argparse
import json
import math
import statistics
import subprocess
import tempfile
from typing import Any

LOSSES = ["mae", "mse", "cce", "focal", "cer", "rkl", "flr", "flr-balanced", "ge"]
DEVICE = "--traces 60000 --attack-traces 10000 --samples 700 --inputs random --byte 2 --pattern 0"
MASKING = "--masks 1 --shares sequential --width 10"
NETWORK = "--byte 2 --model hw --net mlp:2x200 --activation relu --epochs 5"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/sidelight")
    parser.add_argument("--seeds", type=int, default=5)
    options, flags = parser.parse_known_args()

    def run(*words: str) -> Any:
        return json.loads(subprocess.check_output([options.binary, *words, "--json"]))

    needed: dict[str, list[float]] = {loss: [] for loss in LOSSES}
    with tempfile.TemporaryDirectory() as folder:
        for seed in map(str, range(options.seeds)):
            traces, model = f"{folder}/{seed}.h5", f"{folder}/model"
            run("simulate", *DEVICE.split(), *MASKING.split(), "--seed", seed, "-o", traces)
            for loss in LOSSES:
                run("train", traces, *NETWORK.split(), "--loss", loss, "--seed", seed, "-o", model, *flags)
                needed[loss].append(run("attack", traces, "--with", model).get("traces_to_disclosure") or math.inf)
    for loss, counts in needed.items():
        print(f"{loss:13} median {statistics.median(counts)}; by seed", *counts)


if __name__ == "__main__":
    main()
