"""Text traces, labels, plaintexts and keys as users save them, and how they are matched to the traces."""

import numpy as np
import pytest

pytest_plugins = ["reading"]

RNG = np.random.default_rng(1)
TRACES = RNG.normal(size=(20, 12)).round(4)
BLOCKS = RNG.integers(0, 256, (20, 16), dtype="u1")
GROUPS = RNG.permutation(20) % 2
KEY = "2b7e151628aed2a6abf7158809cf4f3c"


@pytest.fixture(autouse=True)
def traces(tmp_path):
    np.save(tmp_path / "a.npy", TRACES)


def table(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(map(str, row)) + end for row in rows)


NAMES = [f"s{index}" for index in range(12)]
ROW_TEXTS = {
    "plain": table(TRACES),
    "trailing comma, CRLF": table(TRACES, end=",\r\n"),
    "decimal comma": table(TRACES, ";").replace(".", ","),
    "decimal comma and spaces": table(TRACES, " ").replace(".", ","),
    "quoted": table([f'"{value}"' for value in row] for row in TRACES),
    "title and header": "Run 7\n\n" + table([NAMES, *TRACES]),
    "pandas": table([["", *range(12)], *([index, *row] for index, row in enumerate(TRACES))]),
    "pandas with no index": table([range(12), *TRACES]),
    "units": table([NAMES, ["-", *["mV"] * 11], *TRACES]),
    "names sorted as text": table([sorted(NAMES), *TRACES[:, np.argsort(NAMES)]]),
    "comment": "# volts\n" + table(TRACES, "\t"),
    "columns beside time": table([index * 1e-9, *column] for index, column in enumerate(TRACES.T)),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ROW_TEXTS)
def test_text_traces(read, tmp_path, form, encoding):
    (tmp_path / "t.csv").write_bytes(ROW_TEXTS[form].encode(encoding))
    assert np.array_equal(read("t.csv")["traces"], TRACES)


def test_text_of_several_blocks_counts_its_lines(read, error, tmp_path):
    text = table(TRACES, end="\r\n") * 3000
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert np.array_equal(read("t.csv")["traces"], np.tile(TRACES, (3000, 1)))
    (tmp_path / "t.csv").write_bytes(text.encode() + b"1,2,3\r\n")
    assert "line 60001 has 3 values" in error("t.csv")


def test_named_columns_are_fields(read, tmp_path):
    rows = (
        [group, block.tobytes().hex(), 21.5, *trace] for group, block, trace in zip(GROUPS, BLOCKS, TRACES, strict=True)
    )
    units = ["", "", "[K]", *"V" * 12]
    (tmp_path / "t.csv").write_text(table([["label", "plaintext", "temperature", *NAMES], units, *rows]))
    found = read("t.csv")
    assert np.array_equal(found["traces"], TRACES)
    assert np.array_equal(found["plaintext"], BLOCKS)
    assert np.array_equal(found["labels"], GROUPS)


def test_a_scopes_export(read, error, run_json, tmp_path):
    rows = [[index / 100, first, second] for index, (first, second) in enumerate(TRACES[:, :2])]
    (tmp_path / "two.csv").write_text("Time,Channel A,Channel B\n(us),(mV),(V)\n\n" + table(rows))
    assert "--dataset" in error("two.csv")
    assert np.array_equal(read("two.csv", "--dataset", "Channel B")["traces"], [TRACES[:, 1]])
    assert run_json("info", "two.csv", "--dataset", "Channel B")["sample_rate"] == pytest.approx(1e8)
    (tmp_path / "segments.csv").write_text("Segments,2,SegmentSize,10\nTime,Ampl\n" + table(row[:2] for row in rows))
    assert np.array_equal(read("segments.csv")["traces"], TRACES[:, 0].reshape(2, 10))
    (tmp_path / "short.csv").write_text("Record Length,25\nTIME,CH1\n" + table(row[:2] for row in rows))
    assert "counts 25 samples, but 20" in error("short.csv")


@pytest.mark.parametrize("above", ["Ampl\n-\n", "Ampl\nV\n", "Run 7\n", "Ampl\nGain: 0.5\n"])
def test_what_stands_above_one_column(read, tmp_path, above):
    (tmp_path / "t.csv").write_text(above + table(TRACES[:, :1]))
    assert np.array_equal(read("t.csv")["traces"], [TRACES[:, 0]])


BAD_TEXTS = [
    ("Ampl\nabout 377\n5\n25\n1\n", "line 2, column 1: `about`"),
    ("0.377 V\n0.5\n0.25\n1\n", "line 1 has 2 values"),
    ("Ampl\n1.5-\n2.5-\n3.5-\n", "line 3 has `2.5-`"),
    ("label,s0,s1\nfixed,1,2\nrandom,3,5\nfixed,4,4\nTotal,8,11\n", "marked `Total`"),
    ('note,s0,s1\na,1,2\nb,3,5\n"c\nd",4,4\ne,1,1\n', "line 4 ends inside quotes"),
    (table([TRACES[0, :5], *TRACES]), "line 1 has 5 values"),
    (table(TRACES).replace(str(TRACES[0, 3]), "0.1.2"), "line 1, column 4"),
    (table(TRACES).replace(str(TRACES[7, 3]), ""), "line 8, column 4: an empty cell"),
    ("Ampl\nn/a\n0.5\n0.25\n1\n", "line 2, column 1"),
    ('Ampl\n0.5\n""\n0.25\n1\n', "line 3"),
    ("1.234;-2.500;17\n" * 3, "thousands mark"),
    ("12,5\n7,25\n9,75\n", "decimal comma"),
    ('"1,234","2,500",17\n' * 3, "thousands"),
    ("Dear all,\nthe 3 files are attached.\n", "no rows of numbers"),
]


@pytest.mark.parametrize(("text", "cause"), BAD_TEXTS, ids=[cause for _, cause in BAD_TEXTS])
def test_bad_or_ambiguous_text_is_named(error, tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    assert cause in error("t.csv")


@pytest.mark.parametrize("header", ["", "group\n"])
@pytest.mark.parametrize("pair", ["0 1", "1 2", "-1 1", "9 10", "0.0 1.0", "0,0 1,0", "false TRUE", "fixed random"])
def test_two_groups_in_any_spelling(read, tmp_path, pair, header):
    (tmp_path / "l.txt").write_text(header + "".join(pair.split()[group] + "\r\n" for group in GROUPS))
    assert np.array_equal(np.unique(read("a.npy", "--labels", "l.txt")["labels"], return_inverse=True)[1], GROUPS)


@pytest.mark.parametrize(
    "labels", [GROUPS == 1, GROUPS[:, None], GROUPS[None] * 1.0, GROUPS.astype(str), np.eye(2)[GROUPS]]
)
def test_labels_from_arrays(read, tmp_path, labels):
    np.save(tmp_path / "l.npy", labels)
    assert np.array_equal(read("a.npy", "--labels", "l.npy")["labels"], GROUPS)


@pytest.mark.parametrize(("dtype", "high"), [("u1", 200), ("u2", 200), ("i2", 200), ("u2", 65535)])
def test_only_the_numbers_that_occur_are_classes(run_json, tmp_path, dtype, high):
    np.save(tmp_path / "l.npy", np.where(GROUPS == GROUPS[0], high, 7).astype(dtype))
    assert run_json("detect", "a.npy", "--labels", "l.npy")["health"]["groups"][0]["labels"] == ["7", str(high)]


def test_spellings_of_one_word_are_one_class(read, error, tmp_path):
    spellings = [["fix\u00e9 a", "fixe\u0301  a", "FIX\u00c9\u00a0A"], ["random", "\uff52andom", "Random."]]
    words = [spellings[group][row % 3] for row, group in enumerate(GROUPS)]
    (tmp_path / "l.txt").write_text("\n".join(["label", *words]), "utf-8")
    found = read("a.npy", "--labels", "l.txt")["labels"]
    assert [word.decode() for word in found] == [spellings[group][0] for group in GROUPS]
    (tmp_path / "l.txt").write_text("\n".join(["d\u00e9but", "d\u00e8but", "x", "x"] * 5), "latin-1")
    assert "save the file as UTF-8" in error("a.npy", "--labels", "l.txt")


def test_a_header_is_found_below_a_title_and_believed(read, error, tmp_path):
    (tmp_path / "c.csv").write_text('Report\n""\nciphertext\n' + "".join(row.tobytes().hex() + "\n" for row in BLOCKS))
    assert np.array_equal(read("a.npy", "--ciphertext", "c.csv")["ciphertext"], BLOCKS)
    assert "no column is named `plaintext`" in error("a.npy", "--plaintext", "c.csv")
    assert np.array_equal(read("a.npy", "--plaintext", "c.csv:ciphertext")["plaintext"], BLOCKS)


def test_tables_of_labels(read, tmp_path):
    (tmp_path / "row.txt").write_text(table([GROUPS], " "))
    (tmp_path / "indexed.csv").write_text(",0\n" + table(enumerate(GROUPS)))
    (tmp_path / "two.csv").write_text("a;b\n" + table(zip(GROUPS, BLOCKS[:, 0], strict=True), ";"))
    for name in ["row.txt", "indexed.csv", "two.csv:a"]:
        assert np.array_equal(read("a.npy", "--labels", name)["labels"], GROUPS)
    assert np.array_equal(read("a.npy", "--labels", "two.csv")["labels"], np.c_[GROUPS, BLOCKS[:, 0]])


@pytest.mark.parametrize("slip", ["O", "NaN", "1 1", "#DIV/0!"])
def test_a_bad_label_is_named(error, tmp_path, slip):
    (tmp_path / "l.txt").write_text("0\n1\n" * 3 + slip + "\n" + "1\n" * 13)
    assert "l.txt: line 7" in error("a.npy", "--labels", "l.txt")


def test_a_spoilt_first_row_is_not_skipped_as_a_header(error, tmp_path):
    (tmp_path / "p.csv").write_text(table([["n/a", *BLOCKS[0, 1:]], *BLOCKS]))
    assert "line 1" in error("a.npy", "--plaintext", "p.csv")
    (tmp_path / "l.txt").write_text("label\nN/A\n" + table(GROUPS[:, None]))
    assert "line 3" in error("a.npy", "--labels", "l.txt")


SPELLINGS = [
    lambda row: row.hex(),
    lambda row: "0x" + row.hex().upper(),
    lambda row: row.hex(" "),
    lambda row: row.hex(":"),
    lambda row: row.hex("-").upper(),
    lambda row: row.hex(" ", 4),
    lambda row: ", ".join(map(hex, row)),
    lambda row: str(list(row)),
    lambda row: " ".join(f"{byte:.18e}" for byte in row),
]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_bytes_in_any_spelling(read, run, tmp_path, spell):
    (tmp_path / "p.txt").write_text("plaintext\r\n" + "".join(spell(row.tobytes()) + "\r\n" for row in BLOCKS))
    key = spell(bytes.fromhex(KEY))
    found = read("a.npy", "--plaintext", "p.txt", "--key", key)
    assert np.array_equal(found["plaintext"], BLOCKS)
    assert found["key"][19].tobytes().hex() == KEY
    shown = (
        run("info", "a.npy", "--key", key, "--json", "--report", "r.html").stdout + (tmp_path / "r.html").read_text()
    )
    assert key not in shown
    assert KEY not in shown


def test_bad_bytes_are_named_and_keys_never_quoted(error, tmp_path):
    lines = [row.tobytes().hex() for row in BLOCKS]
    for line, cause in [(lines[4][1:], "odd number"), (lines[4][2:], "15 bytes"), ("g" + lines[4][1:], "not hex")]:
        (tmp_path / "p.txt").write_text("\n".join([*lines[:4], line, *lines[5:]]))
        assert "p.txt: line 5" in error("a.npy", "--plaintext", "p.txt")
        assert cause in error("a.npy", "--plaintext", "p.txt")
    np.save(tmp_path / "p.npy", BLOCKS + 200.0)
    assert "no byte" in error("a.npy", "--plaintext", "p.npy")
    for slip in [KEY[:-1], KEY[:-1] + "g"]:
        assert KEY[:8] not in error("a.npy", "--key", slip)


def test_counts_must_match_unless_rows_are_picked(read, error, tmp_path):
    for count in [15, 25]:
        np.save(tmp_path / "l.npy", np.arange(count))
        assert f"l.npy has {count} entries, but a.npy has 20 traces" in error("a.npy", "--labels", "l.npy")
        found = read("a.npy", "--labels", "l.npy", "--rows", "3:15", "--samples", "2:")
        assert np.array_equal(found["traces"], TRACES[3:15, 2:])
        assert list(found["labels"]) == list(range(3, 15))
    assert "20 traces" in error("a.npy", "--rows", "0:21")


def test_samples_by_traces_is_turned_round(read, run_json, tmp_path):
    np.save(tmp_path / "t.npy", TRACES.T)
    np.save(tmp_path / "l.npy", GROUPS)
    assert np.array_equal(read("t.npy", "--labels", "l.npy", "--rows", "0:5")["traces"], TRACES[:5])
    assert "transposed" in " ".join(run_json("info", "t.npy", "--labels", "l.npy")["notes"])
    assert np.array_equal(read("t.npy", "--traces-in", "columns")["traces"], TRACES)


def test_the_bytes_of_a_plaintext_are_no_count_of_traces(error, tmp_path):
    np.save(tmp_path / "p.npy", BLOCKS)
    for shape in [(30, 16), (16, 30)]:
        np.save(tmp_path / "t.npy", RNG.normal(size=shape))
        assert f"20 entries, but t.npy has {shape[0]} traces" in error("t.npy", "--plaintext", "p.npy")


def test_neighbours_are_used_only_where_they_clearly_belong(run_json, tmp_path):
    for name, array in [("x_traces", TRACES), ("x_textin", BLOCKS), ("y_key", BLOCKS[0]), ("x_labels", GROUPS[:9])]:
        np.save(tmp_path / f"{name}.npy", array)
    found = run_json("info", "x_traces.npy")
    assert found["fields"] == ["plaintext"]
    assert found["notes"] == [
        "x_labels.npy was not used: it has 9 entries for 20 traces",
        "plaintext: taken from x_textin.npy",
    ]
    assert run_json("info", "x_traces.npy", "--plaintext", "none")["fields"] == []
    np.save(tmp_path / "x_pt.npy", BLOCKS)
    assert run_json("info", "x_traces.npy")["fields"] == []


def test_versus_joins_two_captures_as_groups(read, tmp_path):
    np.save(tmp_path / "b.npy", -TRACES[:8])
    np.save(tmp_path / "p.npy", BLOCKS.repeat(2, 0)[:28])
    found = read("a.npy", "--versus", "b.npy", "--plaintext", "p.npy", "--key", KEY, "--rows", "1:4")
    assert np.array_equal(found["traces"], np.r_[TRACES[1:4], -TRACES[1:4]])
    assert list(found["labels"]) == [0, 0, 0, 1, 1, 1]
    assert np.array_equal(found["plaintext"], BLOCKS.repeat(2, 0)[[1, 2, 3, 21, 22, 23]])


def test_info_names_what_is_suspicious_by_the_files_positions(run_json, tmp_path):
    traces = RNG.normal(size=(400, 50)).clip(-5, 5)
    traces[:, 20], traces[:, 30] = 1.5, (traces[:, 30] * 5).clip(-5, 5)
    traces[11, 40], traces[12, 41], traces[77], traces[398:] = np.nan, np.inf, traces[15], 0
    np.save(tmp_path / "t.npy", traces)
    found = run_json("info", "t.npy", "--rows", "10:", "--samples", "5:")
    assert (found["traces"], found["samples"], found["dtype"], found["range"]) == (390, 45, "float64", [-5, 5])
    assert found["suspicious"] == {
        "empty_rows": [398, 399],
        "repeated_rows": [77],
        "rejected_rows": [],
        "non_finite": 2,
        "non_finite_samples": [40, 41],
        "constant_samples": [20],
        "clipped_samples": [30],
        "misaligned_by": None,
    }
