import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import mi_prob as mi

CLEAN = """molecule,active,logp,size,atom
007,yes,1.5,0.25,C
7,no,-2,1e3,N
007,yes,1.5,,C
b,no,0,-3.5,
"""
OPTIONS = {"bag": "molecule", "label": "active", "covariates": ["logp"]}


def read(tmp_path, content, name="lab.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return mi.read_bags(tmp_path / name, **(OPTIONS | options))


def assert_is_the_clean_file(bags, y):
    assert bags.ids.tolist() == ["007", "7", "b"]
    assert y.tolist() == ["yes", "no", "no"]
    assert bags.sizes.tolist() == [2, 1, 1]
    assert bags.covariates["logp"].tolist() == [1.5, -2, 0]
    assert (bags.feature_names, bags.levels) == (["size", "atom"], {"atom": ("C", "N")})
    assert_array_equal(bags.instances, [[0.25, 0], [np.nan, 0], [1000, 1], [-3.5, np.nan]])


SAVED = {
    "clean": CLEAN,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "other case": CLEAN.replace("molecule,active", "Molecule,ACTIVE"),
    "tabs": CLEAN.replace(",", "\t"),
    "empty rows": "\n" + CLEAN.replace("\n7", "\n\n,,,,\n  \n7") + "\n\n",
    "padded": CLEAN.replace(",", " , "),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "missing as NA": CLEAN.replace(",,", ",NA,").replace(",\n", ",?\n"),
    "a title": 'Results of the "lab, by molecule\nDate,2024\n\n' + CLEAN,
    "a padded title": "Results,,,,\n" + CLEAN,
    "a title with another separator": "Results; final; checked\n" + CLEAN,
    "comments": '# "made, by hand\n# molecule,active\n' + CLEAN,
    "cBioPortal": "#Name\tActive\tP\tS\tA\n#1\t1\t1\t1\t1\n" + CLEAN.replace(",", "\t"),
    "NumPy's header": "# " + CLEAN,
    "Excel's note": "sep=!\r\n" + CLEAN.replace(",", "!"),
    "thousands": CLEAN.replace("1e3", '"1,000.0"'),
    "thousands shown by other numbers": CLEAN.replace("1e3", '"1,000"'),
    "thousands by points": CLEAN.replace(",", ";").replace(".", ",").replace("1e3", "1.000,00"),
    "thousands by spaces": CLEAN.replace(",", ";").replace(".", ",").replace("1e3", "1\N{NO-BREAK SPACE}000"),
    "TCGA's placeholders": CLEAN.replace(",,", ",[Not Available],").replace(",\n", ",'--\n"),
    "pandas' index": "".join(f"{k - 1 if k else ''},{line}\n" for k, line in enumerate(CLEAN.splitlines())),
    "R's write.table": '"molecule" "active" "logp" "size" "atom"\n"1" "007" "yes" 1.5 0.25 "C"\n'
    '"2" "7" "no" -2 1000 "N"\n"3" "007" "yes" 1.5 NA "C"\n"4" "b" "no" 0 -3.5 NA\n',
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_users_save_them(tmp_path, way):
    assert_is_the_clean_file(*read(tmp_path, SAVED[way]))


def test_options_that_errors_suggest_work(tmp_path):
    assert_is_the_clean_file(*read(tmp_path, gzip.compress(CLEAN.encode()), "lab.csv.gz"))
    assert_is_the_clean_file(*read(tmp_path, 'The "lab\n\n' + CLEAN, skip_rows=1))
    assert_is_the_clean_file(*read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16"))
    assert read(tmp_path, CLEAN.replace("1e3", "big"), nominal=["size"])[0].levels["size"] == ("-3.5", "0.25", "big")
    assert read(tmp_path, "molecule;active;logp;x\na;1;2;1,250\n", decimal=",")[0].instances.item() == 1.25


def test_parquet_and_xlsx(tmp_path):
    frame = read(tmp_path, CLEAN) and pd.read_csv(tmp_path / "lab.csv", dtype={"molecule": str})
    frame.to_parquet(tmp_path / "lab.parquet")
    assert_is_the_clean_file(*mi.read_bags(tmp_path / "lab.parquet", **OPTIONS))
    frame.to_excel(tmp_path / "lab.xlsx", index=False, startrow=2, startcol=1)
    assert_is_the_clean_file(*mi.read_bags(tmp_path / "lab.xlsx", **OPTIONS))
    with pd.ExcelWriter(tmp_path / "two.xlsx") as writer:
        frame.head(1).to_excel(writer, sheet_name="draft", index=False)
        frame.to_excel(writer, sheet_name="final", index=False)
    with pytest.raises(ValueError, match="'draft', 'final' with sheet="):
        mi.read_bags(tmp_path / "two.xlsx", **OPTIONS)
    assert_is_the_clean_file(*mi.read_bags(tmp_path / "two.xlsx", sheet="final", **OPTIONS))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace("molecule", "compound"), "no column 'molecule'.*line 1.*skip_rows="),
        (CLEAN.replace("1e3", "high"), "'size' holds 'high' in line 3"),
        (CLEAN.replace("1e3", "inf"), "Bag 7 holds infinity"),
        (CLEAN.replace("atom", "größe").encode("cp1252"), "encoding="),
        (CLEAN.replace("007,yes,1.5,,", "007,no,1.5,,"), "Bag 007 .* 'active': 'yes', 'no'"),
        (CLEAN.replace("007,yes,1.5,,", "007,yes,9,,"), "Bag 007 .* 'logp': 1.5, 9"),
        (CLEAN.replace("7,no", "7,"), "no label for bag '7'"),
        (CLEAN.replace("b,no", ",no"), "no bag id in line 5"),
        (CLEAN.replace(",N", ',"').replace(",\n", ',"\n'), "quotation mark in line 3"),
        ("molecule;active;logp;x\na;1;1.250;0,5\n", "'1.250' in line 2.*thousands="),
        ("molecule,active,logp,x\na,1,2,0,5\nb,0,1,7,25\n", "Line 2 has 5 cells.*row names"),
        (CLEAN[:-4], "Line 5 has 4 cells"),
        (CLEAN.replace("1e3", "1,000"), "Line 3 has 6 cells"),
        (CLEAN.replace("size", "atom"), "repeated: 'atom'"),
        (CLEAN.replace("size", ""), r"position 3 has no name.*drop=\[3\]"),
        ("molecule;active;logp;x\na;1;2;1,250\n", "'1,250' in line 2.*decimal="),
        ("molecule,active,logp,x\na,1,2,5%\nb,0,1,5%\n", "'5%' in line 2"),
        ("molecule,active,logp,x\n" + "".join(f"a,1,2,conf_{i}\n" for i in range(9)), r"drop=\['x'\]"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_columns_by_position(tmp_path):
    content, options = "m1,c1,3,4,1.\nm1,c2,5,6,1\nm2,c3,7,8,0.\n", {"bag": 0, "label": -1, "covariates": None}
    bags, y = read(tmp_path, content, header=False, drop=[1], **options)
    assert (bags.instances[:, 0].tolist(), y.tolist(), y.dtype.kind) == ([3, 5, 7], [1, 0], "i")
    with pytest.raises(ValueError, match="header=False"):
        read(tmp_path, content, drop=[1], **options)


@pytest.mark.parametrize("above", ["Title\n", "# a, b\n# c\n", "sep=,\n"])
def test_titles_above_columns_that_go_by_position(tmp_path, above):
    options = {"bag": 0, "label": 1, "covariates": None}
    for header in ("m,y,x\n", ""):
        bags, _ = read(tmp_path, f"{above}{header}#1,0,2\nb,1,3\n", header=bool(header), **options)
        assert (bags.ids.tolist(), bags.instances.tolist()) == (["#1", "b"], [[2], [3]])


def test_a_value_that_is_spelled_like_a_name_is_no_header(tmp_path):
    with pytest.raises(ValueError, match=r"Name the column of bag ids.*'item', 'x', 'y'"):
        read(tmp_path, "item,x,y\nshoe,1,2\nbag,3,4\nhat,5,6\n", bag=None, label=None, covariates=None)


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    frame = read(tmp_path, CLEAN) and pd.read_csv(tmp_path / "lab.csv", dtype={"molecule": str})
    with pd.ExcelWriter(tmp_path / "lab.xlsx") as writer:
        pd.DataFrame([["One row per molecule"]]).to_excel(writer, sheet_name="Read me")
        pd.DataFrame([["Results", None], ["Year", 2024]]).to_excel(writer, index=False, header=False)
        frame.to_excel(writer, startrow=3)
    assert_is_the_clean_file(*mi.read_bags(tmp_path / "lab.xlsx", **OPTIONS))


@pytest.mark.parametrize(
    ("cells", "options", "numbers"),
    [
        (["1,250", "2.000"], {"thousands": ","}, [1250, 2]),
        (["1,250", "2.000"], {"thousands": "."}, [1.25, 2000]),
        (["1.933,06", "2.000"], {}, [1933.06, 2000]),
        (["1,933,060", "2.000"], {}, [1933060, 2]),
        (["1.933.060", "2.000"], {}, [1933060, 2000]),
        (["-1'933.5", "2"], {}, [-1933.5, 2]),
    ],
)
def test_marks_of_thousands(tmp_path, cells, options, numbers):
    (path := tmp_path / "t.csv").write_text(f"bag;x;z\na;{';'.join(cells)}\n")
    assert mi.read_bags(path, **options)[0].instances.tolist() == [numbers]


@pytest.mark.parametrize("options", [{}, {"thousands": ","}])
def test_a_comma_before_other_than_three_digits_marks_no_thousands(tmp_path, options):
    (path := tmp_path / "t.csv").write_text("bag;x\na;1,933.06\na;1,5\n")
    with pytest.raises(ValueError, match="'1,5' in line 3"):
        mi.read_bags(path, **options)


def test_a_line_longer_than_the_csv_modules_limit_for_a_cell(tmp_path):
    (path := tmp_path / "t.csv").write_text(f"bag,{'x' * 70_000};,{'z' * 70_000}\na,1,2\n")
    assert mi.read_bags(path)[0].instances.tolist() == [[1, 2]]


@pytest.mark.parametrize("name", ["tube.fcs", "cells.h5mu", "cells.RDS", "cells.unheard"])
def test_another_format_is_not_called_bad_text(tmp_path, name):
    with pytest.raises(ValueError, match=r"What is read: CSV.*folder") as refusal:
        read(tmp_path, b"\x89\xff\x00", name)
    assert "UTF-8" not in str(refusal.value)


def test_from_frame_keeps_ids_and_labels_with_their_bags():
    frame = pd.DataFrame({"id": [9, 2, 9, 5], "y": pd.Categorical(list("baba")), "x": [True, False, True, True]})
    for table in (frame, frame.set_index("id")):
        bags, y = mi.from_frame(table, bag="id", label="y")
        assert (bags.ids.tolist(), y.tolist(), bags.instances[:, 0].tolist()) == ([9, 2, 5], list("baa"), [1, 1, 0, 1])
    assert mi.from_frame(frame, bag="id", drop="y")[1] is None
    with pytest.raises(ValueError, match="'low' in row 2"):
        mi.from_frame(frame.assign(x=["1", "2", "low", "4"]), bag="id", label="y")


def test_workbook_numbers_positions_and_formulas(tmp_path):
    frame = pd.DataFrame({"id": ["a", "b"], "y": [0, 1], "x": [1.5, 2], "z": ["0,5", "1"]})
    frame.to_excel(tmp_path / "a.xlsx", index=False, startcol=1)
    assert mi.read_bags(tmp_path / "a.xlsx", bag=1, label=2, sheet=0)[0].instances.tolist() == [[1.5, 0.5], [2, 1]]
    frame.assign(z="=1+1").to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(ValueError, match="'z' holds formulas"):
        mi.read_bags(tmp_path / "a.xlsx", bag="id", label="y")


@pytest.mark.parametrize("options", [{"header": 0}, {"encoding": "utf8x"}, {"label": np.ones(4, int)}, {"bag": [0, 1]}])
def test_options_that_would_be_misunderstood(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        read(tmp_path, CLEAN, **options)


@pytest.mark.parametrize(("sep", "decimal"), [(",", None), (";", None), (";", ",")])
def test_long_numbers_are_exact(tmp_path, sep, decimal):
    numbers = ["0.000000000000000012345", "0.1234567890123456789", "123456789012345678.9"]
    text = "".join(f"a{sep}{number.replace('.', ',' if sep == ';' else '.')}\n" for number in numbers)
    (tmp_path / "t.csv").write_text(f"bag{sep}x\n{text}")
    assert mi.read_bags(tmp_path / "t.csv", decimal=decimal)[0].instances[:, 0].tolist() == list(map(float, numbers))


def test_a_far_cell_costs_nothing(tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [["bag", "label", "x"], ["a", 0, 1], ["b", 1, 2]]:
        book.active.append(row)
    book.active["XFD900"].font = openpyxl.styles.Font(bold=True)
    book.create_sheet("notes")["XFD1048576"] = "note"
    book.save(tmp_path / "t.xlsx")
    assert mi.read_bags(tmp_path / "t.xlsx", sheet=0)[0].instances.tolist() == [[1], [2]]
    book.active["XFD1048576"] = "note"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="Cell XFD1048576 lies far to the right"):
        mi.read_bags(tmp_path / "t.xlsx", sheet=0)


def test_the_advice_on_index_value_pairs_works(tmp_path):
    (path := tmp_path / "t.svm").write_text("# a note\n1 qid:4 1:0.5 3:2\n1 qid:4 2:1\n-1 qid:9 3:7\n")
    with pytest.raises(ValueError, match="index:value pairs") as refusal:
        mi.read_bags(path)
    names = {"path": str(path), "mi": mi, "pd": pd}
    exec("import sklearn.datasets; " + str(refusal.value).split("`")[1], names)
    assert (names["bags"].instances.tolist(), names["y"].tolist()) == ([[0.5, 0, 2], [0, 1, 0], [0, 0, 7]], [1, -1])
    path.write_text("0:0:1 1:0.5 3:2\n1:0:1 2:1\n")
    with pytest.raises(ValueError, match="INSTANCE:BAG:CLASS"):
        mi.read_bags(path)


def test_columns_that_look_like_further_labels_are_named():
    frame = pd.DataFrame({"bag": [1, 1, 2, 2], "x": [0, 1, 0, 1], "wren": [0, 0, 1, 1], "jay": [1, 1, 0, 0]})
    with pytest.warns(UserWarning, match="columns 'jay' look like further labels beside 'wren'"):
        mi.from_frame(frame, label="wren")
    assert mi.from_frame(frame, label="wren", covariates="jay")[0].feature_names == ["x"]


def test_an_accent_is_the_same_whether_it_is_one_character_or_two(tmp_path):
    (tmp_path / "t.csv").write_text("bag,label,x\nm\u00fc,\u00e9,1\nmu\u0308,e\u0301,2\n", encoding="utf-8")
    bags, y = mi.read_bags(tmp_path / "t.csv")
    assert (bags.ids.tolist(), bags.sizes.tolist(), y.tolist()) == (["m\u00fc"], [2], ["\u00e9"])


def test_a_dictionary_column_of_arrow_is_nominal():
    table = pa.table({"bag": [1, 1, 2], "colour": pa.array(["red", "blue", "red"]).dictionary_encode()})
    bags, _ = mi.from_frame(table.to_pandas(types_mapper=pd.ArrowDtype))
    assert np.array(bags.levels["colour"])[bags.instances[:, 0].astype(int)].tolist() == ["red", "blue", "red"]


def test_a_wide_frame_that_was_built_column_by_column_gives_no_warning():
    features = [pd.Series([0.5, 1.5, 0.25, k], name=f"x{k}") for k in range(150)]
    names = pd.DataFrame({"bag": list("aabb"), "label": [0, 0, 1, 1]})
    bags, y = mi.from_frame(pd.concat([names, *features], axis=1), bag="bag", label="label")
    assert (bags.instances.shape, bags.ids.tolist(), y.tolist()) == ((4, 150), ["a", "b"], [0, 1])
