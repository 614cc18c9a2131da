"""Accumulators and campaigns, which take their traces batch by batch."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from aes_model import SBOX
from scipy import stats
from test_python_process import ENVIRONMENT, PYTHON

import sidelight as sl


@pytest.fixture
def data(random):
    labels = random.integers(0, 2, 3000)
    traces = random.integers(-90, 90, (3000, 30)).astype(np.int16)
    traces[:, 4] += 25 * labels
    return traces, labels


def batches(size, *arrays):
    return ((*(array[start : start + size] for array in arrays),) for start in range(0, len(arrays[0]), size))


def welch(traces, labels):
    return stats.ttest_ind(traces[labels == 0].astype(float), traces[labels == 1].astype(float), equal_var=False)[0]


def test_t_in_batches_merges_and_pickles(data):
    traces, labels = data
    whole, parts = sl.TTest(order=2), [sl.TTest(order=2) for _ in range(3)]
    whole.update(traces, labels)
    for index, batch in enumerate(batches(100, traces, labels)):
        parts[index % 2].update(*batch)
    total = copy.deepcopy(parts[2])
    for part in parts:
        total.merge(pickle.loads(pickle.dumps(part)))
    assert total.traces == 3000 and total.statistic().shape == (2, 30)
    np.testing.assert_allclose(total.statistic(), whole.statistic(), rtol=1e-9)
    np.testing.assert_allclose(total.statistic()[0], welch(traces, labels))
    squares = np.where(labels[:, None], traces - traces[labels == 1].mean(0), traces - traces[labels == 0].mean(0)) ** 2
    np.testing.assert_allclose(total.classic()[1], welch(squares, labels), rtol=1e-3)


def test_an_accumulator_takes_what_the_jobs_take(data, tmp_path):
    traces, labels = data
    np.savez(tmp_path / "set.npz", traces=traces, labels=labels)
    with h5py.File(tmp_path / "set.h5", "w") as file:
        stored = file.create_dataset("traces", data=traces, chunks=(100, 10))
        for arguments in [
            (np.asfortranarray(traces), labels.astype(bool)),
            (traces.astype(">f4"), labels.tolist()),
            (stored, labels),
            (tmp_path / "set.npz",),
            (batches(700, traces, labels),),
            (iter(np.array_split(traces, 4)), labels),
            (zip(traces, labels, strict=True),),
        ]:
            test = sl.TTest()
            test.update(*arguments)
            np.testing.assert_allclose(test.statistic(), [welch(traces, labels)], rtol=1e-6)


def test_a_refused_batch_leaves_the_sums_as_they_were(data):
    traces, labels = data
    test = sl.TTest()
    test.update(traces, labels)
    before = test.statistic()
    masked = np.ma.masked_greater(traces, 80)
    for wrong in [(traces, labels + 1), (traces, labels[1:]), (traces[:, 1:], labels), (masked, labels), (traces,)]:
        with pytest.raises(sl.Error):
            test.update(*wrong)
    for other in (test, sl.TTest(2), sl.SNR(2)):
        with pytest.raises((sl.Error, TypeError)):
            test.merge(other)
    np.testing.assert_array_equal(test.statistic(), before)
    with pytest.raises(sl.Error):
        sl.SNR.from_bytes(test.to_bytes())


def test_threads_may_share_an_accumulator(data):
    test = sl.TTest()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda batch: test.update(*batch), batches(10, *data)))
    np.testing.assert_allclose(test.statistic(), [welch(*data)])


def test_snr_and_cpa(random):
    plaintext, key = random.integers(0, 256, (4000, 16), np.uint8), random.integers(0, 256, 16, np.uint8)
    weights = np.bitwise_count(SBOX[plaintext ^ key])
    traces = (weights + random.normal(size=weights.shape)).astype(np.float32)
    snr, cpa = sl.SNR(classes=9), sl.CPA()
    for rows, texts, classes in batches(100, traces, plaintext, weights[:, :2]):
        snr.update(rows, classes)
        cpa.update(rows, plaintext=texts)
    means = np.array([traces[weights[:, 1] == weight].mean(0, dtype=float) for weight in range(9)])[weights[:, 1]]
    np.testing.assert_allclose(snr.statistic()[1], means.var(0) / (traces - means).var(0), rtol=1e-4)
    assert cpa.key() == bytes(key) and cpa.statistic().shape == (16, 256, 16)
    predicted = SBOX[plaintext[:, 3] ^ 77]
    for model, leakage in [
        ("hw", np.bitwise_count(predicted)),
        (lambda value: value & 15, predicted & 15),
        (np.sqrt(SBOX[np.arange(256) ^ np.arange(256)[:, None]], dtype=float), np.sqrt(predicted, dtype=float)),
    ]:
        np.testing.assert_allclose(cpa.statistic(model)[3, 77], np.corrcoef(leakage, traces.T)[0, 1:], atol=1e-5)


def test_an_iterator_gives_the_verdict_of_the_whole(data):
    traces, labels = data
    options = {"order": (1, 2), "curves": True, "samples": slice(2, 20)}
    expected = sl.detect(traces, labels, **options)
    for stream, given in [
        (batches(100, traces, labels), None),
        (zip(traces, labels, strict=True), None),
        (iter(np.array_split(traces, 7)), labels),
        (sl.open(traces, labels=labels).batches(999), None),
    ]:
        found = sl.detect(stream, given, **options)
        assert (found.verdict, found.traces, found.tests[0].leaks) == ("leak", 3000, [4])
        np.testing.assert_allclose(found.tests[1].statistic, expected.tests[1].statistic, rtol=1e-9)
    with pytest.raises(sl.Error, match="3001 entries"):
        sl.detect(iter(np.array_split(traces, 7)), np.append(labels, 0))


def test_an_iterator_is_read_only_as_far_as_needed(data):
    stream = batches(50, *data)
    result = sl.evaluate(stream, stop_early=True, effect=0.2)
    assert result.verdict == "leak" and result.stopping.early and result.traces == 3000 - 50 * len(list(stream)) < 3000


def test_what_an_iterator_cannot_give_is_refused_before_it_is_read(data):
    stream = batches(100, *data)
    for options in ({"test": "ks"}, {"goal": "security"}, {"rows": "0:100"}):
        with pytest.raises(sl.Error):
            sl.evaluate(stream, **options)
    assert sl.evaluate(list(stream), test="ks").traces == 3000


def test_an_iterator_of_paths_is_a_list_of_files(data, tmp_path):
    for index, (traces, labels) in enumerate(batches(300, *data)):
        np.savez(tmp_path / f"part{index}.npz", traces=traces, labels=labels)
    assert sl.evaluate(tmp_path.glob("*.npz")).to_dict()["tests"] == sl.evaluate(tmp_path).to_dict()["tests"]


def test_a_campaign_saves_resumes_and_merges(data, tmp_path, run_json):
    (first, second), expected = batches(1500, *data), welch(*data)
    campaigns = [sl.Campaign(curves=True), sl.Campaign(curves=True)]
    for index, (campaign, batch) in enumerate(zip(campaigns, (first, second), strict=True)):
        campaign.update(*batch)
        campaign.save(tmp_path / f"{index}.state")
    merged = pickle.loads(pickle.dumps(campaigns[0]))
    merged.merge(campaigns[1])
    np.testing.assert_allclose(merged.result().tests[0].statistic, expected)
    np.testing.assert_allclose(run_json("merge", "0.state", "1.state", "--curves")["tests"][0]["statistic"], expected)
    resumed = sl.evaluate(iter([second]), resume=tmp_path / "0.state", curves=True)
    assert resumed.traces == 3000 and resumed.run.stop_early
    with pytest.raises(sl.Error, match="counted already"):
        merged.merge(campaigns[1])
    with pytest.raises(sl.Error, match="one of the inputs"):
        sl.Campaign(resume=tmp_path / "0.state", save_state=tmp_path / "0.state")


def test_a_campaign_takes_captures_and_reads_no_other_file(data, tmp_path, monkeypatch):
    traces, labels = data
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels").write_text("0\n1\n" * 500)
    campaign = sl.Campaign(curves=True, samples=(2, 9))
    campaign.update([traces[:1000], labels[:1000]])
    campaign.update({"traces": traces[1000:2000], "labels": labels[1000:2000]})
    with pytest.raises(sl.Error, match="cannot be added"):
        campaign.update(sl.open(traces[2000:], labels=labels[2000:], decimate=2))
    with pytest.raises(TypeError, match="goes to Campaign"):
        campaign.update(traces[2000:], labels[2000:], samples=(0, 3))
    campaign.update(sl.open(traces, labels=labels, rows=(2000, None)))
    np.testing.assert_allclose(campaign.result().tests[0].statistic, welch(traces, labels)[2:9])


def example(name, folder):
    path = PYTHON.parent / "examples" / f"{name}.py"
    done = subprocess.run(
        [sys.executable, path], env=ENVIRONMENT, cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return dict(line.split(": ") for line in done.stdout.splitlines())


def test_the_capture_loop_example(tmp_path):
    printed = example("capture_loop", tmp_path)
    assert [line.split()[0] for line in printed.values()] == ["leak", "no-leak-found"]
    assert all(int(line.split()[2]) < 50_000 for line in printed.values())


def test_the_masked_example(tmp_path):
    printed = example("masked_evaluation", tmp_path)
    assert printed["First order"].startswith("inconclusive") and printed["To second order"].startswith("leak")
    assert printed["Key"].endswith("rank 0") and (tmp_path / "masked.html").exists()


def test_the_scalib_example(tmp_path):
    pytest.importorskip("scalib")
    printed = example("from_scalib", tmp_path)
    assert printed.pop("Verdict") == "leak" and list(printed) == ["t", "SNR", "CPA"]
    assert float(printed["t"]) < 1e-9 and float(printed["SNR"]) < 1e-5 and float(printed["CPA"]) < 0.05


def test_exact_sums_give_the_same_bits_in_any_batches(data):
    traces, groups = data
    for kind in (sl.TTest, sl.SNR):
        whole, odd, even = kind(), kind(), kind()
        whole.update(traces, groups)
        for index, batch in enumerate(batches(70, traces, groups)):
            (odd if index % 2 else even).update(*batch)
        odd.merge(even)
        np.testing.assert_array_equal(odd.statistic(), whole.statistic())


def test_cpa_of_a_target_that_depends_on_two_bytes(random):
    ciphertext, key = random.integers(0, 256, (3000, 16), np.uint8), bytes(range(16))
    weights = sl.intermediates(ciphertext=ciphertext, key=key, target="aes.last-round-hd", model="hw")[:, [1, 6]]
    traces = (8 * weights + random.integers(-9, 9, weights.shape)).astype(np.int16)
    first, second = (sl.CPA("aes.last-round-hd", [1, 6]) for _ in range(2))
    first.update(traces[:1000], ciphertext[:1000])
    second.update(traces[1000:], ciphertext[1000:])
    first.merge(pickle.loads(pickle.dumps(second)))
    np.testing.assert_allclose(first.peaks().max(1), np.corrcoef(weights.T, traces.T)[[0, 1], [2, 3]], rtol=1e-5)
