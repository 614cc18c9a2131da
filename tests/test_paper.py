"""The page that regenerates Whitnall and Oswald's paper."""

import numpy as np
import pytest


def values(exhibit):
    return {name: [value["ours"] for value in row] for grid in exhibit["grids"] for name, row in grid["rows"]}


def test_every_exhibit_is_there_and_the_exact_values_match(run_json, open_report):
    result = run_json("paper", "--report", "paper.html")
    exhibits = {exhibit["name"]: exhibit for exhibit in result["exhibits"]}
    assert set(exhibits) == {f"Figure {n}" for n in range(1, 21)} | {f"Table {n}" for n in range(1, 7)}
    grids = [grid for exhibit in exhibits.values() for grid in exhibit["grids"]]
    differing = [
        value["printed"] for grid in grids for _, row in grid["rows"] for value in row if value["agrees"] is False
    ]
    assert differing == ["0.0661", "0.4957", "0.9987"]
    stand_ins = {name for name, exhibit in exhibits.items() if exhibit["basis"] == "stand-in"}
    assert stand_ins == {f"Figure {n}" for n in (1, 2, 3, 7, 8, 10, 11)} | {"Table 1", "Table 3", "Table 4"}

    lesson = values(exhibits["Figure 8"])
    assert lesson["orders that are silent"] == [2] and lesson["best order for bit 2"][0] > 3
    orders = np.array([lesson[str(order)] for order in range(1, 9)])
    # As in the paper, a million traces show the second bit and not the first.
    t_at_a_million = orders[:, [0, 4]].max(0) * np.sqrt(1e6 / 4)
    assert t_at_a_million[0] < 4.5 < t_at_a_million[1] - 2
    assert orders[:, 7].max() > 0.5 and np.abs(orders[:, [2, 6]] - orders[:, [3, 7]]).max() < 0.4

    page = open_report("paper.html")
    assert page.locator(".plot").count() == sum(len(exhibit["charts"]) for exhibit in exhibits.values())
    assert page.get_by_text("Made from a simulated stand-in").count() == len(stand_ins)


def test_own_traces_and_table_take_the_stand_ins_place(run, run_json, tmp_path):
    run("simulate", "--inputs", "random", "--traces", 1000, "--samples", 70, "-o", "own.npy")
    np.save(tmp_path / "weights.npy", [value.bit_count() for value in range(256)])
    exhibits = run_json("paper", "own.npy", "--table", "weights.npy", "--only", "t1,f3,f8,t4")["exhibits"]
    assert [exhibit["basis"] for exhibit in exhibits] == ["own"] * 4
    by_weight = values(exhibits[2])["3"]
    assert by_weight[:3] == pytest.approx(by_weight[4:7])
    assert by_weight[1] == pytest.approx(
        run_json("plan", "--snr", 10, "--bits", 8, "--order", 3, "--power", 0.9)["effect"]
    )
    assert "f1 to f20" in run("paper", "--only", "f21", status=2).stderr
