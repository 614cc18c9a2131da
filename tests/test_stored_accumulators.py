"""Accumulators that earlier versions saved. They are never written anew."""

from pathlib import Path

import numpy as np
import pytest
from captures import SBOX, WEIGHT
from scipy import stats

import sidelight as sl

STORED = Path(__file__).parent / "stored" / "accumulators-1"


@pytest.fixture(params=["int16", "float32"])
def stored(request):
    """Opens a saved accumulator of the first 200 traces, gives it the rest, and returns all that it then has seen."""

    def reopened(kind, labels):
        with np.load(STORED / "inputs.npz") as inputs:
            traces, labels = inputs["traces"].astype(request.param), inputs[labels]
        sums = kind.from_bytes((STORED / f"{kind.__name__}-{request.param}.bin").read_bytes())
        sums.update(traces[200:], labels[200:])
        return sums, traces.astype(float), labels

    return reopened


def test_a_t_test_goes_on(stored):
    sums, traces, groups = stored(sl.TTest, "groups")
    centred = traces - traces.mean(0)
    # The score of order 2 is the square, less the line that fits it best.
    squares = centred**2 - centred * (centred**3).mean(0) / centred.var(0)
    expected = [stats.ttest_ind(x[groups == 0], x[groups == 1], equal_var=False)[0] for x in (traces, squares)]
    np.testing.assert_allclose(sums.statistic(), expected, rtol=1e-9)


def test_an_snr_goes_on(stored):
    sums, traces, classes = stored(sl.SNR, "classes")
    ratios = [stats.f_oneway(*(traces[column == value] for value in range(4)))[0] for column in classes.T]
    np.testing.assert_allclose(sums.statistic(), np.array(ratios) * 3 / (len(traces) - 4), rtol=1e-9)


def test_a_cpa_goes_on(stored):
    sums, traces, plaintext = stored(sl.CPA, "plaintext")
    predictions = WEIGHT[SBOX[plaintext[:, 5] ^ np.arange(256)[:, None]]]
    np.testing.assert_allclose(sums.statistic()[0], np.corrcoef(predictions, traces.T)[:256, 256:], atol=1e-6)


@pytest.mark.parametrize("kind", [sl.TTest, sl.SNR, sl.CPA])
def test_cut_bytes_and_those_of_another_kind_are_refused(kind):
    whole = (STORED / f"{kind.__name__}-int16.bin").read_bytes()
    for length in range(0, len(whole), 7):
        with pytest.raises(sl.Error):
            kind.from_bytes(whole[:length])
    with pytest.raises(sl.Error, match="not a saved"):
        (sl.SNR if kind is sl.TTest else sl.TTest).from_bytes(whole)
