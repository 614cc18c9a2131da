"""The evaluation's page, in a browser."""

import numpy as np
from captures import KEY, groups


def test_the_demo_writes_a_report_that_leads_with_its_verdict(run, open_report):
    first_line = run("demo").stdout.splitlines()[0]
    text = open_report("sidelight-demo.html").inner_text("body")
    assert first_line.startswith("Leak at order 1") and first_line in text
    for part in [
        "Mean trace",
        "aes.sbox[15]",
        "Public data in the traces",
        "What was and was not tested",
        "sidelight demo",
    ]:
        assert part in text


def test_every_kind_of_test_has_its_picture_and_names_stay_text(run, open_report, random, tmp_path):
    labels, name = groups(random, 1000, 1000), "<img src=x onerror=alert(1)>.npy"
    np.save(tmp_path / name, random.normal(size=(2000, 50)) + np.outer(labels, np.arange(50) == 9))
    np.save(tmp_path / "l.npy", labels)
    run(
        "detect",
        name,
        "--labels",
        "l.npy",
        "--key",
        KEY.hex(),
        "--report",
        "r.html",
        *["--test", "t,pairs,ks,hotelling", "--clusters", "5", "--growth"],
    )
    page = open_report("r.html")
    text = page.inner_text("body")
    for part in [
        name,
        "t of the centred product",
        "labels at sample 9",
        "groups along the trace",
        "With no correction",
    ]:
        assert part in text
    assert page.locator("img").count() == 0 and page.locator("canvas").count() >= 8
    assert KEY.hex() not in (tmp_path / "r.html").read_text()


def test_a_million_samples_keep_the_page_small_and_the_peak_in_it(run, open_report, random, tmp_path):
    labels, traces = np.arange(60) % 2, random.integers(-20, 20, size=(60, 1_000_000), dtype=np.int8)
    traces[:, 777_777] += (80 * labels).astype(np.int8)
    np.save(tmp_path / "c.npy", traces)
    np.save(tmp_path / "l.npy", labels)
    run("evaluate", "c.npy", "--labels", "l.npy", "--report", "r.html")
    assert "at sample 777777" in open_report("r.html").inner_text("body")
    assert (tmp_path / "r.html").stat().st_size < 8e6
