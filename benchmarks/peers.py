"""The work that `speed.py` times, and how SCALib, SciPy or NumPy does it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scalib.attacks import Cpa
from scalib.metrics import SNR, MTtest, Ttest
from scipy import stats

import sidelight as sl

Array = NDArray[Any]
Batches = list[tuple[Array, Array]]
# SCALib's models and correlations take 64 kB a sample, so CPA gets this many samples and is scaled up.
CPA_SAMPLES = 5_000


def scalib_t(order: int, batches: Batches) -> Any:
    test = Ttest(d=order)
    for traces, labels in batches:
        test.fit_u(traces, labels[:, 0])
    return test.get_ttest()


def scalib_snr(batches: Batches) -> Any:
    snr = SNR(nc=256, use_64bit=sum(len(traces) for traces, _ in batches) > 100_000)
    for traces, labels in batches:
        snr.fit_u(traces, labels)
    return snr.get_snr()


def scalib_cpa(models: dict[int, Array], batches: Batches) -> Any:
    """The models are made at the first call, which is not the best and so is not counted."""
    samples = batches[0][0].shape[1]
    if samples not in models:
        models.clear()
        models[samples] = np.tile(np.bitwise_count(np.arange(256))[None, :, None].astype(float), (16, 1, samples))
    cpa = Cpa(nc=256, kind=Cpa.Xor)
    for traces, labels in batches:
        cpa.fit_u(traces, labels)
    return cpa.get_correlation(models[samples])


def scalib_pairs(batches: Batches) -> Any:
    test = MTtest(d=2, pois=np.array(np.triu_indices(batches[0][0].shape[1], 1), dtype=np.uint32))
    for traces, labels in batches:
        test.fit_u(traces, labels[:, 0])
    return test.get_ttest()


def groups(batches: Batches) -> list[Array]:
    ((traces, labels),) = batches
    return [traces[labels[:, 0] == group] for group in (0, 1)]


def scipy_ks(batches: Batches) -> Any:
    return stats.ks_2samp(*groups(batches), method="asymp")


def tables(batches: Batches) -> Iterator[Array]:
    """Each column's groups × bins, from one vectorised count."""
    ((traces, labels),) = batches
    bins = (traces - traces.min()).astype(np.int64) * 63 // int(np.ptp(traces))
    cells = (np.arange(traces.shape[1]) * 2 + labels[:, :1]) * 64 + bins
    for table in np.bincount(cells.ravel(), minlength=traces.shape[1] * 128).reshape(-1, 2, 64):
        yield table[:, table.sum(0) > 0]


def scipy_contingency(kind: str, batches: Batches) -> Any:
    return [stats.chi2_contingency(table, lambda_=kind) for table in tables(batches)]


def scipy_energy(batches: Batches) -> Any:
    return [stats.energy_distance(*pair) for pair in zip(*(group.T for group in groups(batches)), strict=True)]


def numpy_hotelling(batches: Batches) -> Any:
    first, second = (group.astype(float) for group in groups(batches))
    distances = []
    for start in range(0, first.shape[1], 10):
        a, b = first[:, start : start + 10], second[:, start : start + 10]
        difference, pooled = a.mean(0) - b.mean(0), np.atleast_2d(np.cov(a.T) + np.cov(b.T)) / 2
        distances.append(difference @ np.linalg.solve(pooled, difference))
    return distances


@dataclass
class Work:
    title: str
    #: The job's keywords.
    options: dict[str, Any]
    peer: Callable[[Batches], Any]
    target: float
    accumulator: Callable[[], Any] | None = None
    classes: int = 2
    variables: int = 1
    job: str = "detect"
    shapes: list[tuple[int, int]] = field(default_factory=list)
    is_scalib: bool = True

    def peer_columns(self, traces: int, samples: int) -> int:
        """A peer that is slow, and takes as long for each column, gets some of them and is scaled up."""
        if self.job == "attack":
            return min(samples, CPA_SAMPLES)
        return samples if self.is_scalib else min(samples, max(10, 2_000_000 // traces // 10 * 10))


def t_test(title: str, order: int, target: float) -> Work:
    options = {"test": "t", "order": f"1..{order}"}
    return Work(title, options, partial(scalib_t, order), target, partial(sl.TTest, order))


def beside_scipy(peer_name: str, peer: Callable[[Batches], Any], **options: Any) -> Work:
    return Work(f"`{options['test']}` beside {peer_name}", options, peer, 10, is_scalib=False)


WORK = {
    "t1": t_test("t, order 1", 1, 5),
    "t2": t_test("t, to order 2", 2, 4),
    "t4": t_test("t, to order 4", 4, 4),
    "snr1": Work("SNR, 1 variable", {"test": "anova"}, scalib_snr, 2.5, sl.SNR, classes=256),
    "snr16": Work("SNR, 16 variables", {"test": "anova"}, scalib_snr, 3, sl.SNR, classes=256, variables=16),
    "cpa": Work("CPA, 16 bytes", {}, partial(scalib_cpa, {}), 3, sl.CPA, classes=256, variables=16, job="attack"),
    "pairs": Work("all pairs, 100,000 × 200", {"test": "pairs"}, scalib_pairs, 4, shapes=[(100_000, 200)]),
    "ks": beside_scipy("`ks_2samp`", scipy_ks, test="ks"),
    "chi2": beside_scipy("`chi2_contingency`", partial(scipy_contingency, "pearson"), test="chi2"),
    "dmi": beside_scipy("the same", partial(scipy_contingency, "log-likelihood"), test="dmi"),
    "dcor": beside_scipy("`energy_distance`", scipy_energy, test="dcor"),
    "hotelling": beside_scipy("`cov` and `solve`, in blocks of 10", numpy_hotelling, test="hotelling", block=10),
}
