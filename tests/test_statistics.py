"""Each statistic and correction against an independent oracle."""

import numpy as np
import pytest
from captures import KEY, WEIGHT, curve, entry, groups, sbox_output
from numpy.testing import assert_allclose
from scipy import stats
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.multivariate import test_mvmean_2indep as hotelling_oracle


def welch(values, labels):
    return stats.ttest_ind(values[labels == 0], values[labels == 1], equal_var=False)


def score(traces, order):
    """Each column's power, with its lower powers regressed out."""
    columns = []
    for column in stats.zscore(traces).T:
        basis, triangle = np.linalg.qr(np.vander(column, order + 1, increasing=True))
        columns.append(basis[:, -1] * np.sign(triangle[-1, -1]))
    return np.transpose(columns)


TYPES = {
    "int8": lambda noise: (noise * 25).astype(np.int8),
    "uint8": lambda noise: (noise * 25 + 128).astype(np.uint8),
    "int16": lambda noise: (noise * 20_000).clip(-32768, 32767).astype(np.int16),
    "uint16": lambda noise: (noise * 3000 + 50_000).astype(np.uint16),
    "int32": lambda noise: (noise * 4e8).clip(-2e9, 2e9).astype(np.int32),
    "int64": lambda noise: (noise * 50 + 2**40).astype(np.int64),
    "offset": lambda noise: (10_000 + noise / 100).astype(np.float32),
    "microvolts": lambda noise: (noise * 1e-6).astype(np.float32),
    "outlier first": lambda noise: np.vstack([noise[:1] + 1e6, noise[1:]]),
    "fortran": np.asfortranarray,
    "big-endian": lambda noise: noise.astype(">f4"),
}


@pytest.mark.parametrize("kind", TYPES)
def test_welch_matches_scipy(analyse, random, kind):
    labels = groups(random, 300, 500)
    traces = TYPES[kind](random.normal(size=(800, 70)) + 0.1 * labels[:, None])
    found = entry(analyse("detect", traces, "--curves", labels=labels))
    expected = welch(traces.astype(float) - np.median(traces), labels)
    assert_allclose(curve(found), expected.statistic, rtol=1e-6, atol=1e-8)
    p, plain = 10 ** -curve(found, "neg_log10_p"), expected.pvalue > 0.01
    assert_allclose(p[plain], expected.pvalue[plain], rtol=1e-6)
    assert np.all(p >= expected.pvalue * (1 - 1e-6))


def test_results_do_not_depend_on_threads_memory_or_instructions(analyse, random):
    plaintext, labels = random.integers(256, size=(3000, 16), dtype=np.uint8), groups(random, 1000, 2000)
    noise = random.normal(size=(3000, 150))
    noise[:, 40] += 0.2 * WEIGHT[sbox_output(plaintext)[:, 0]]
    for traces in [(noise * 20).astype(np.int8), noise.astype(np.float32)]:
        flags = f"--curves --order 1..2 --key {KEY.hex()} --target aes.sbox --byte 0"
        results = [
            analyse(
                "evaluate", traces, f"{flags} {more}", env={"SIDELIGHT_SIMD": simd}, labels=labels, plaintext=plaintext
            )
            for more, simd in [("", ""), ("--threads 1", "portable"), ("--threads 5 --memory 3MB", "avx2")]
        ]
        for other in results[1:]:
            for ours, theirs in zip(results[0]["tests"], other["tests"], strict=True):
                assert ours["leaks"] == theirs["leaks"]
                assert_allclose(curve(ours), curve(theirs), rtol=1e-9, atol=1e-10)


def test_a_huge_t_has_a_finite_and_accurate_p(analyse, random):
    labels = groups(random, 200_000, 200_000)
    traces = (random.normal(size=(400_000, 2)) + 0.5 * labels[:, None]).astype(np.float32)
    t, found = welch(traces.astype(float), labels), entry(analyse("detect", traces, "--curves", labels=labels))
    density = stats.t.logpdf(t.statistic, t.df)
    tail = density + np.log(2 * (t.df + t.statistic**2) / (t.df + 1) / abs(t.statistic))
    assert_allclose(curve(found, "neg_log10_p"), -tail / np.log(10), rtol=2e-3)
    assert min(found["neg_log10_p"]) > 5000


def test_higher_orders_match_a_regression_and_the_classic_formula(analyse, random):
    labels, traces = groups(random, 2000, 3000), random.gamma(8, size=(5000, 5))
    result = analyse("detect", traces, "--order 1..8 --curves --classic", labels=labels)
    for order in range(1, 9):
        found = entry(result, order=order)
        assert_allclose(curve(found), welch(score(traces, order), labels).statistic, rtol=1e-5, atol=1e-6)
        parts = [traces[labels == group] for group in (0, 1)]
        parts = [
            part if order == 1 else ((part - part.mean(0)) / (part.std(0) if order > 2 else 1)) ** order
            for part in parts
        ]
        classic = (parts[0].mean(0) - parts[1].mean(0)) / np.sqrt(sum(part.var(0) / len(part) for part in parts))
        assert_allclose(curve(found, "classic_statistic"), classic, rtol=1e-6)


def test_specific_tests_match_scipy(analyse, random):
    plaintext, traces = random.integers(256, size=(1500, 16), dtype=np.uint8), random.normal(size=(1500, 6))
    value = sbox_output(plaintext)[:, 3]
    traces[:, 2] += 0.3 * WEIGHT[value]
    flags = f"--key {KEY.hex()} --target aes.sbox --byte 3 --curves"
    result = analyse("evaluate", traces, flags + " --order 1..2", plaintext=plaintext)
    for order in (1, 2):
        scores = score(traces, order)
        for bit in range(8):
            assert_allclose(
                curve(entry(result, f"aes.sbox[3].bit{bit}", order=order)),
                welch(scores, value >> bit & 1).statistic,
                rtol=1e-6,
            )
        rho, expected = (
            entry(result, "aes.sbox[3].hw", order=order),
            stats.pearsonr(scores, WEIGHT[value][:, None] * 1.0),
        )
        assert_allclose(curve(rho), expected.statistic, rtol=1e-6)
        assert_allclose(
            10 ** -curve(rho, "neg_log10_p")[expected.pvalue > 0.01], expected.pvalue[expected.pvalue > 0.01], rtol=1e-6
        )
        anova, classes = entry(result, "aes.sbox[3]", order=order), [scores[value == each] for each in np.unique(value)]
        assert_allclose(curve(anova), stats.f_oneway(*classes).statistic, rtol=1e-6)
        within = sum(len(each) * each.var(0) for each in classes) / len(value)
        assert_allclose(curve(anova, "nicv"), 1 - within / scores.var(0), rtol=1e-6)
        assert_allclose(curve(anova, "snr"), scores.var(0) / within - 1, rtol=1e-6)
    a, b = np.argsort(np.bincount(value))[-2:]
    (against,) = analyse("detect", traces, f"{flags} --value {a},{b}", plaintext=plaintext)["tests"]
    assert_allclose(curve(against), welch(traces, np.select([value == a, value == b], [0, 1], 2)).statistic, rtol=1e-6)
    (rest,) = analyse("detect", traces, f"{flags} --value {a}", plaintext=plaintext)["tests"]
    assert_allclose(curve(rest), welch(traces, value != a).statistic, rtol=1e-6)


def test_profiled_correlation_matches_numpy(analyse, random):
    labels = random.integers(20, size=900)
    traces = random.normal(size=(900, 4)) + np.outer(random.normal(size=20)[labels], [0, 0, 0.5, 0])
    held_out = np.array([np.count_nonzero(labels[:row] == label) % 2 == 1 for row, label in enumerate(labels)])
    means = np.array([traces[(labels == label) & ~held_out].mean(0) for label in range(20)])
    found = entry(analyse("detect", traces, "--test rho --curves", labels=labels))
    assert_allclose(curve(found), stats.pearsonr(means[labels[held_out]], traces[held_out]).statistic, rtol=1e-6)
    assert found["leaks"] == [2]


def test_snr_with_65536_classes_most_of_them_empty_or_single(analyse, random):
    labels = random.integers(65536, size=40_000).astype(np.uint16)
    traces = random.normal(size=(40_000, 3)) + np.outer(labels / 20_000, [0, 1, 0])
    found, counts = entry(analyse("evaluate", traces, "--curves", labels=labels)), np.bincount(labels)[labels]
    means = np.transpose([np.bincount(labels, column)[labels] / counts for column in traces.T])
    assert_allclose(curve(found, "snr"), means.var(0) / (traces - means).var(0), rtol=1e-6)
    assert found["leaks"] == [1]


@pytest.mark.parametrize("kind", [np.int8, np.int16])
def test_distribution_tests_match_their_definitions(analyse, random, kind):
    labels = groups(random, 300, 400)
    traces = (
        random.integers(6, size=(700, 5)) ** 2 + np.outer(labels * random.integers(2, size=700), [0, 0, 0, 0, 50])
    ).astype(kind)
    result = analyse("detect", traces, "--test chi2,ks,dcor,dmi --curves", labels=labels)
    assert_allclose(
        curve(entry(result, test="ks")),
        stats.ks_2samp(traces[labels == 0] * 1.0, traces[labels == 1] * 1.0).statistic,
        rtol=1e-9,
    )

    def centred_distances(values):
        distances = squareform(pdist(values[:, None] * 1.0))
        return distances - distances.mean(0) - distances.mean(1)[:, None] + distances.mean()

    b = centred_distances(labels)
    for sample, column in enumerate(traces.T):
        a, table = centred_distances(column), stats.contingency.crosstab(labels, column).count
        dcor = np.sqrt((a * b).mean() / np.sqrt((a * a).mean() * (b * b).mean()))
        assert entry(result, test="dcor")["statistic"][sample] == pytest.approx(dcor)
        if table.sum(0).min() > 20:
            information = (
                stats.entropy(table.sum(0), base=2)
                + stats.entropy(table.sum(1), base=2)
                - stats.entropy(table.ravel(), base=2)
            )
            assert entry(result, test="chi2")["statistic"][sample] == pytest.approx(
                stats.chi2_contingency(table).statistic
            )
            assert entry(result, test="dmi")["statistic"][sample] == pytest.approx(information)
    assert all(each["leaks"] == [4] for each in result["tests"])


def test_continuous_information_is_near_the_true_one(analyse, random):
    labels, grid = groups(random, 50_000, 50_000), np.linspace(-9, 9, 2001)
    traces = random.normal(size=(100_000, 1)) + 0.5 * labels[:, None]
    densities = [stats.norm.pdf(grid, mean) for mean in (0, 0.5)]
    truth = np.mean([stats.entropy(density, sum(densities), base=2) for density in densities])
    assert entry(analyse("detect", traces, "--test cmi --curves", labels=labels))["statistic"][0] == pytest.approx(
        truth, rel=0.08
    )


def test_pairs_and_tuples_match_welch_on_centred_products(analyse, random):
    labels, traces = groups(random, 1500, 2000), random.gamma(3, size=(3500, 90))
    centred = traces - traces.mean(0)
    for flags, (first, second) in [
        ("", np.triu_indices(90, 1)),
        ("--memory 220kB --window 10:80", np.add(np.triu_indices(70, 1), 10)),
        ("--window 50:57 --window 3:9", np.mgrid[3:9, 50:57].reshape(2, -1)),
    ]:
        found = entry(analyse("detect", traces, f"--test pairs --curves {flags}", labels=labels))
        assert_allclose(curve(found), welch(centred[:, first] * centred[:, second], labels).statistic, atol=2e-5)
    found = entry(analyse("detect", traces, "--tuple 1,5,9 --tuple 2,3,80 --curves", labels=labels))
    assert_allclose(curve(found), welch(centred[:, [[1, 5, 9], [2, 3, 80]]].prod(2), labels).statistic, rtol=1e-6)


def test_hotelling_matches_statsmodels_on_blocks_and_clusters(analyse, random):
    labels = groups(random, 400, 500)
    traces = random.normal(size=(900, 5))[:, random.permutation(23) % 5] + random.normal(size=(900, 23))
    clusters = hierarchy.fcluster(hierarchy.linkage(pdist(traces.T, "correlation"), "average"), 5, "maxclust")
    for flags, members in [
        ("", [list(range(23))]),
        ("--block 10", [list(range(start, min(start + 10, 23))) for start in (0, 10, 20)]),
        ("--clusters 5", sorted(np.flatnonzero(clusters == cluster).tolist() for cluster in range(1, 6))),
    ]:
        found = entry(analyse("detect", traces, f"--test hotelling --curves {flags}", labels=labels))
        assert [group["samples"] for group in found["groups"]] == members
        expected = [hotelling_oracle(*(traces[labels == group][:, samples] for group in (0, 1))) for samples in members]
        assert_allclose(curve(found), [each.t2 for each in expected], rtol=1e-6)
        assert_allclose(10 ** -curve(found, "neg_log10_p"), [each.pvalue for each in expected], rtol=1e-6)
        assert_allclose([group["mahalanobis"] ** 2 for group in found["groups"]], curve(found) * 900 / 200_000)
    singular = np.column_stack([traces, traces[:, 0] - traces[:, 1], np.ones(900)])
    found = entry(analyse("detect", singular, "--test hotelling --curves", labels=labels))
    assert found["statistic"][0] == pytest.approx(hotelling_oracle(traces[labels == 0], traces[labels == 1]).t2)


def test_whole_trace_statistics_match_their_definitions(analyse, random):
    labels, traces = groups(random, 150, 250), random.normal(size=(400, 300))
    result = analyse("detect", traces, "--test d,hc --curves", labels=labels)
    z = abs(stats.pearsonr(traces, labels[:, None] * 1.0).statistic) * np.sqrt(399)
    assert entry(result, test="d")["statistic"][0] == pytest.approx(np.mean(z**2), rel=1e-5)
    levels = [(2 * stats.norm.sf(threshold), np.mean(z >= threshold)) for threshold in np.arange(48) / 8]
    criticism = max(np.sqrt(300) * (share - p) / np.sqrt(p * (1 - p)) for p, share in levels if 1 / 300 <= p <= 0.5)
    assert entry(result, test="hc")["statistic"][0] == pytest.approx(criticism)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("holm", "holm"), ("bonferroni", "bonferroni"), ("sidak", "sidak"), ("bh", "fdr_bh"), ("by", "fdr_by")],
)
def test_corrections_match_statsmodels_over_the_whole_run(analyse, random, ours, theirs):
    labels = np.column_stack([groups(random, 300, 700), groups(random, 500, 500)])
    traces = random.normal(size=(1000, 120)) + np.outer(labels[:, 0], np.linspace(0, 0.6, 120))
    flags = f"--order 1..2 --correction {ours}"
    result, plain = (analyse("detect", traces, flags + more, labels=labels) for more in (" --curves", ""))
    rejected = multipletests(
        10 ** -np.concatenate([curve(each, "neg_log10_p") for each in result["tests"]]), method=theirs
    )[0]
    assert result["family"]["hypotheses"] == 480
    for found in (result, plain):
        assert [each["leaks"] for each in found["tests"]] == [
            np.flatnonzero(row).tolist() for row in rejected.reshape(4, -1)
        ]


def test_tvla_needs_both_halves_beyond_its_threshold(analyse, random):
    labels = np.arange(4000) % 2
    traces = random.normal(size=(4000, 80)) + np.outer(labels, np.linspace(0.1, 0.3, 80))
    traces[:, 0] += np.where(np.arange(4000) < 2000, 1, -1) * labels
    early, late = (welch(traces[half], labels[half]).statistic for half in (slice(2000), slice(2000, None)))
    expected = np.flatnonzero((np.minimum(abs(early), abs(late)) > 4.5) & (early * late > 0)).tolist()
    assert entry(analyse("detect", traces, "--correction tvla", labels=labels))["leaks"] == expected
    assert 10 < len(expected) < 70
