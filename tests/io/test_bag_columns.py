"""Ids, labels, events, covariates and groups mean the same in every source."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from numpy.testing import assert_array_equal

import mi_prob as mi

pytestmark = pytest.mark.other_versions

SOURCES = ["frame", "categories", "csv", "xlsx", "parquet", "obs", "h5ad", "labels", "folder"]
IDS = [f"s{k}" for k in range(8)]
CLASSES = ["ill", "well"] * 4
TIMES = [str(2.5 + k) for k in range(8)]
EVENTS = [True] * 3 + [False] * 5


@pytest.fixture(params=SOURCES)
def read(request, tmp_path):
    """Eight bags of two instances, whose only feature is the bag's position, with these columns as text."""

    def through(columns, **options):
        table = pd.DataFrame({"bag": IDS} | columns, dtype=object)
        rows = table.loc[table.index.repeat(2)].assign(x=np.arange(16) // 2 + 0.5).reset_index(drop=True)
        path = tmp_path / f"cells.{request.param}"
        match request.param:
            case "frame":
                return mi.from_frame(rows, **options)
            case "categories":
                return mi.from_frame(rows.astype(dict.fromkeys(table, "category")), **options)
            case "obs" | "h5ad":
                obs = rows.drop(columns="x").set_axis(pd.Index([f"c{k}" for k in range(16)], dtype=object))
                adata = AnnData(rows[["x"]].to_numpy(), obs, pd.DataFrame(index=pd.Index(["x"], dtype=object)))
                if request.param == "obs":
                    return mi.from_anndata(adata, **options)
                adata.write_h5ad(path)
            case "labels":
                rows[["bag", "x"]].to_csv(path := tmp_path / "cells.csv", index=False)
                table.to_csv(options.setdefault("labels", tmp_path / "bags.csv"), index=False)
            case "folder":
                for k, name in enumerate(table.bag):
                    if name in IDS:
                        np.save(tmp_path / f"{name}.npy", np.full((2, 1), k + 0.5))
                table.to_csv((path := tmp_path) / "labels.csv", index=False)
            case _:
                getattr(rows, f"to_{request.param.replace('xlsx', 'excel')}")(path, index=False)
        return mi.read_bags(path, **options)

    return through


def positions(bags):
    return [int(bag[0, 0]) for bag in bags]


def test_bags_without_a_label_are_left_out_on_request(read):
    columns = {"label": ["[Not Available]", "ill", "'--", "well", "nan", " ill ", None, "NA"]}
    with pytest.raises(ValueError, match=r"no label for bag 's0', 's2', 's4', 's6', 's7'.*skip_unlabelled=True"):
        read(columns)
    with pytest.warns(UserWarning, match="'s0', 's2', 's4', 's6', 's7'. Such bags are left out"):
        bags, y = read(columns, skip_unlabelled=True)
    assert (bags.ids.tolist(), positions(bags), y.tolist()) == (["s1", "s3", "s5"], [1, 3, 5], ["ill", "well", "ill"])


def test_a_missing_time_or_event_is_a_missing_label(read):
    columns = {"time": [None, *TIMES[1:]], "status": ["Dead", "Unknown", *["Alive", "Dead"] * 3]}
    with pytest.warns(UserWarning, match="'time' has no label for bag 's0'.*'status' has no label for bag 's1'"):
        bags, y = read(columns, event="status", skip_unlabelled=True)
    assert (positions(bags), y.index.tolist()) == ([2, 3, 4, 5, 6, 7], IDS[2:])
    assert (y.time.iloc[0], y.event.tolist()) == (4.5, [False, True] * 3)


def test_a_placeholder_is_no_bag(read):
    columns = {"bag": ["nan", "[Not Available]", "NA", *IDS[3:]], "label": CLASSES}
    with pytest.raises(ValueError, match=r"no bag id in .*, only 'nan'.*skip_unlabelled=True"):
        read(columns)
    with pytest.warns(UserWarning, match="Such rows are left out"):
        bags, y = read(columns, skip_unlabelled=True)
    assert (positions(bags), y.tolist()) == ([3, 4, 5, 6, 7], CLASSES[3:])


def test_numbers_held_as_text(read):
    columns = {
        "label": TIMES,
        "age": ["61", "[Not Available]", "48", "61", "48", "unknown", "61", "48"],
        "crp": ["1,933.06", "0.5", "2", "3.25", "nan", "2", "2", "2"],
        "sex": ["F", "M", "'--", "F", "M", "NA", "F", "M"],
    }
    bags, y = read(columns, covariates=["age", "crp", "sex"])
    assert y.tolist() == [2.5 + k for k in range(8)]
    assert_array_equal(bags.covariates.age, [61, np.nan, 48, 61, 48, np.nan, 61, 48])
    assert_array_equal(bags.covariates.crp, [1933.06, 0.5, 2, 3.25, np.nan, 2, 2, 2])
    assert bags.covariates.sex.cat.categories.tolist() == ["F", "M"]


def test_text_among_measurements_is_named(read):
    spoiled = [*TIMES[:2], "<4.5", *TIMES[3:]]
    for options in ({"label": "pki"}, {"covariates": "pki"}, {"label": "pki", "event": "died"}):
        with pytest.raises(ValueError, match=r"'pki' holds '<4.5' in (line [46]|row [46]|cell c4)\b"):
            read({"pki": spoiled, "died": ["1"] * 8}, **options)
    assert read({"pki": spoiled}, label="pki", nominal="pki")[1].tolist() == spoiled


def test_classes_may_mix_numbers_and_text(read):
    stages = ["1", "2", "3a", ">3"] * 2
    assert read({"label": stages})[1].tolist() == stages


def test_groups_stay_as_written_when_they_are_a_covariate_too(read):
    sites = ["007", "7", "1.1", "1.10"] * 2
    bags, _ = read({"label": CLASSES, "g": sites}, groups="g", covariates="g")
    assert bags.groups.tolist() == bags.covariates.g.tolist() == sites


@pytest.mark.parametrize(
    ("name", "spelled", "options"),
    [
        ("OS_STATUS", ("1:DECEASED", "0:LIVING"), {"event": "OS_STATUS"}),
        ("censorship", ("0", "1"), {"censored": "censorship"}),
        ("status", ("2", "1"), {"event": "status", "event_value": 2}),
    ],
)
def test_events(read, name, spelled, options):
    bags, y = read({"time": TIMES, name: [spelled[not seen] for seen in EVENTS]}, **options)
    assert (y.event.tolist(), bags.n_features) == (EVENTS, 1)


def test_censorship_is_not_an_event(read):
    with pytest.raises(ValueError, match="censored='censorship'"):
        read({"time": TIMES, "censorship": ["0", "1"] * 4}, event="censorship")


def test_a_repeating_patient_is_the_default_for_groups(read):
    columns = {"label": CLASSES, "case_id": ["007", "7", "007", "7", "8", "8", "[Not Available]", "[Not Available]"]}
    with pytest.warns(UserWarning, match="'case_id' puts the 8 bags into 5 groups") as caught:
        bags, _ = read(columns)
    assert (pd.factorize(bags.groups)[0].tolist(), bags.n_features, len(caught)) == ([0, 1, 0, 1, 2, 2, 3, 4], 1, 1)
    for unrelated, _ in (read(columns, groups=[]), read(columns | {"case_id": list("12345678")})):
        assert (unrelated.groups, unrelated.n_features) == (None, 1)


def frame_of(**columns):
    size = len(next(iter(columns.values())))
    return pd.DataFrame({"bag": range(size), "x": 0.5, **columns})


@pytest.mark.parametrize(
    ("name", "spelled", "options"),
    [
        ("vital", ["Dead", "alive"], {}),
        ("pfs", ["1:PROGRESSION", "0:CENSORED"], {}),
        ("dss", ["1:DEAD WITH TUMOR", "0:ALIVE OR DEAD TUMOR FREE"], {}),
        ("died", ["Yes", "No"], {}),
        ("uncensored", [True, False], {}),
        ("dead_or_alive", [1, 0], {}),
        ("censoring", ["event", "censored"], {}),
        ("censor", [1, 0], {"event_value": 1}),
        ("course", ["Relapse", "Dead"], {"event_value": "relapse"}),
    ],
)
def test_ways_to_spell_an_event(name, spelled, options):
    _, y = mi.from_frame(frame_of(time=[1, 2], **{name: spelled}), event=name, **options)
    assert y.event.tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "spelled", "options", "message"),
    [
        ("CNSR", [0, 1], {}, "censored='CNSR'"),
        ("is_alive", ["no", "yes"], {}, "censored='is_alive'"),
        ("os_censored", [False, True], {}, "censored='os_censored'"),
        ("status", [1, 2], {}, "holds 2 in row 1.*event_value="),
        ("course", ["Dead", "Relapse"], {}, "holds 'Relapse' in row 1.*event_value="),
        ("course", ["Dead", "Alive"], {"event_value": "Died"}, "names 'Died', but .* holds 'Dead', 'Alive'"),
        ("course", [0, 1], {"censored": "course"}, "either event= or censored="),
    ],
)
def test_events_that_could_be_misread(name, spelled, options, message):
    with pytest.raises(ValueError, match=message):
        mi.from_frame(frame_of(time=[1, 2], **{name: spelled}), event=name, **options)


def test_events_with_a_decimal_comma(tmp_path):
    (path := tmp_path / "t.csv").write_text("bag;time;event;x\na;1,5;1,0;2\nb;1.200,5;0,0;3\n")
    assert mi.read_bags(path, event="event")[1].to_dict("list") == {"time": [1.5, 1200.5], "event": [True, False]}


def test_words_say_the_same_under_censored():
    _, y = mi.from_frame(frame_of(time=[1, 2], vital=["Dead", "Alive"]), censored="vital")
    assert y.event.tolist() == [True, False]


@pytest.mark.parametrize(
    ("name", "values", "are_numbers"),
    [
        ("pmi", 3 * np.arange(60) % 140, True),
        ("dose", np.arange(60) % 4 / 2, True),
        ("donor_age", 60 + np.arange(60) % 3, True),
        ("age_group", 1 + np.arange(60) % 3, False),
        ("wave", np.arange(60) % 30, False),
        ("wave", 101 + np.arange(60) % 16, False),
        ("site", 101 + 3 * np.arange(60) % 90, False),
    ],
)
def test_categories_that_spell_numbers(name, values, are_numbers):
    frame = frame_of(**{name: pd.Categorical(values.astype(str))})
    found = mi.from_frame(frame, covariates=name)[0].covariates[name]
    assert found.tolist() == (values if are_numbers else values.astype(str)).tolist()
    assert mi.from_frame(frame, covariates=name, nominal=name)[0].covariates[name].dtype == "category"


def test_what_a_frame_declares_is_kept():
    grades = pd.Categorical(["10", "2", "nan"], ["10", "nan", "2"], ordered=True)
    frame = frame_of(label=grades, region=["EU", "NA", "EU"]).assign(bag=["NA", "JS", "BO"])
    with pytest.warns(UserWarning, match="no label for bag 'BO'"):
        bags, y = mi.from_frame(frame, covariates="region", skip_unlabelled=True)
    assert (y.categories.tolist(), bags.ids.tolist()) == (["10", "2"], ["NA", "JS"])
    assert bags.covariates.region.tolist() == ["EU", "NA"]


def test_labels_with_units_are_not_dozens_of_classes():
    with pytest.raises(ValueError, match="'0 nM' in row 0"):
        mi.from_frame(frame_of(label=[f"{k} nM" for k in range(30)]))


def test_bytes_are_text():
    bags, y = mi.from_frame(frame_of(label=[b"ill", b"well"], kind=[b"a", b"b"]).assign(bag=[b"p", b"q"]))
    assert (bags.ids.tolist(), y.tolist(), bags.levels) == (["p", "q"], ["ill", "well"], {"kind": ("a", "b")})


def test_other_columns_called_donor_or_patient_stay_features():
    frame = pd.DataFrame({"bag": [1, 1, 2, 2, 3, 3], "donor": [0, 2, 0, 3, 0, 0], "patient": [0, 0, 1, 1, 1, 1]})
    bags, _ = mi.from_frame(frame)
    assert (bags.groups, bags.feature_names) == (None, ["donor", "patient"])


@pytest.mark.parametrize(
    ("name", "values", "is_feature"),
    [
        ("Unnamed: 0", [5, 0, 0, 900, 2, 1, 7, 7], False),
        ("...1", range(1, 9), False),
        ("X", [1, 2, 5, 90, 91, 200, 201, 300], False),
        ("X", [8, 3, 1, 2, 7, 5, 4, 6], False),
        ("index", [0, 1, 2, 3] * 2, False),
        ("Event #", range(1, 9), False),
        ("ObjectNumber", [1, 2, 3, 4] * 2, False),
        ("cell_number", [210, 35, 870, 35, 402, 99, 640, 12], True),
        ("X", [512, 0, 256, 0, 512, 256, 768, 0], True),
        ("index", np.arange(8) / 3, True),
        ("depth", range(8), True),
    ],
)
def test_row_numbers_are_no_feature(name, values, is_feature):
    assert mi.from_frame(frame_of(**{name: list(values)}))[0].feature_names == ["x", *[name] * is_feature]


@pytest.mark.parametrize("corner", ["", "\t"])
def test_row_names_are_the_instances_ids(tmp_path, corner):
    (path := tmp_path / "cells.tsv").write_text(f"{corner}bag\tlabel\tx\nAAC-1\td1\t0\t0.5\nAAG-1\td2\t1\t1.5\n")
    bags, y = mi.read_bags(path)
    assert (bags.instance_ids.tolist(), bags.ids.tolist(), y.tolist()) == (["AAC-1", "AAG-1"], ["d1", "d2"], [0, 1])
    assert bags.instances.tolist() == [[0.5], [1.5]]


def test_the_table_of_labels_has_options_of_its_own(tmp_path):
    (cells := tmp_path / "cells.csv").write_text("id,x\nmü,1\nb,2\n", encoding="utf-8")
    (table := tmp_path / "clinic.txt").write_text("#Who\tReply\n#1\t1\nid\tlabel\nb\tno\nmü\tyes\n", encoding="cp1252")
    with pytest.raises(ValueError, match=r"clinic.txt is not utf-8.*labels_options="):
        mi.read_bags(cells, labels=table, bag="id")
    bags, y = mi.read_bags(cells, labels=table, bag="id", labels_options={"encoding": "cp1252"})
    assert (bags.ids.tolist(), bags.instances.tolist(), y.tolist()) == (["b", "mü"], [[2], [1]], ["no", "yes"])
    with pytest.raises(ValueError, match="takes values for any of 'header'"):
        mi.read_bags(cells, labels=table, bag="id", labels_options={"label": "x"})


def test_arff_has_placeholders_and_unlabelled_bags_too(tmp_path):
    mi.write_bags(path := tmp_path / "a.arff", [[[0], [0]], [[1]], [[2]]], ["0", "[Not Available]", "1"])
    with pytest.warns(UserWarning, match="Such bags are left out, 1 in all"):
        bags, y = mi.read_bags(path, skip_unlabelled=True)
    assert (bags.instances.tolist(), y.tolist()) == ([[0], [0], [2]], [0, 1])


@pytest.mark.parametrize(("first", "second"), [("X", "Y"), ("row", "col"), ("V1", "V2")])
def test_an_axis_of_a_grid_is_no_row_number(first, second):
    frame = frame_of(**{first: np.arange(24) % 6, second: np.arange(24) // 6})
    assert mi.from_frame(frame)[0].feature_names == ["x", first, second]
    assert mi.from_frame(frame.assign(**{first: range(1, 25)}))[0].feature_names == ["x", second]


@pytest.mark.parametrize("name", ["index", "X"])
def test_row_numbers_of_a_subsample_are_no_feature(name):
    cells = pd.DataFrame({"bag": np.arange(2000) // 200, "x": 0.5}).groupby("bag").sample(5, random_state=0)
    assert mi.from_frame(cells.reset_index(names=name))[0].feature_names == ["x"]


@pytest.mark.parametrize("name", ["osCens", "death_censored", "no_event"])
def test_further_names_for_censoring(name):
    with pytest.raises(ValueError, match=f"censored='{name}'"):
        mi.from_frame(frame_of(time=[1, 2], **{name: [1, 0]}), event=name)


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        ("DFS_STATUS", ["Recurred/Progressed", "DiseaseFree"]),
        ("status", ["uncensored", "censored"]),
        ("death_censored_graft_loss", [1, 0]),
    ],
)
def test_further_ways_to_spell_an_event(name, spelled):
    assert mi.from_frame(frame_of(time=[1, 2], **{name: spelled}), event=name)[1].event.tolist() == [True, False]


@pytest.mark.parametrize("name", ["cases.submitter_id", "cases.case_id", "record_id", "USUBJID", "Patient No."])
def test_patients_as_registries_name_them(name):
    with pytest.warns(UserWarning, match="puts the 4 bags into 2 groups"):
        bags, _ = mi.from_frame(frame_of(**{name: [7, 7, 8, 8]}))
    assert (bags.feature_names, bags.groups.tolist()) == (["x"], [7, 7, 8, 8])


@pytest.mark.parametrize("labels", [("0", "1", "None"), ("0", "1", "-"), ("0", "1", "na"), ("a", "b", "n.a.")])
def test_further_marks_of_a_missing_label(labels):
    with pytest.raises(ValueError, match="no label for bag 2"):
        mi.from_frame(frame_of(label=labels))


def test_two_minus_signs_are_a_level_beside_other_signs(read):
    signs = ["++", "+-", "--", "-+"] * 2
    bags, y = read({"label": signs, "gate": signs, "dose": ["--", *TIMES[1:]]}, covariates=["gate", "dose"])
    assert y.tolist() == bags.covariates.gate.tolist() == signs
    assert bags.covariates.dose.isna().tolist() == [True] + [False] * 7


def test_classes_of_a_frame_are_not_merged_as_numbers():
    for codes in (["1.1", "1.10", "1.2"], ["01", "1", "02"]):
        assert mi.from_frame(frame_of(label=codes))[1].tolist() == codes
    assert mi.from_frame(frame_of(label=["1.0", "1", "0"]))[1].tolist() == [1, 1, 0]


@pytest.mark.parametrize("levels", [["20-29", "30-39"], ["<5", "5-10"], ["10x 3' v2", "10x 3' v3"]])
def test_levels_of_a_frame_may_begin_with_digits(levels):
    assert mi.from_frame(frame_of(age=levels), covariates="age")[0].covariates.age.tolist() == levels


def test_advice_on_a_covariate_names_only_what_helps():
    with pytest.raises(ValueError, match=r"'90\+' in row 1, .* Correct it, or pass nominal=\['age'\] if"):
        mi.from_frame(frame_of(age=["61", "90+"]), covariates="age")


@pytest.mark.parametrize("options", [{"sep": ";"}, {"skip_rows": 1}])
def test_an_option_that_spoils_the_table_of_labels_is_pointed_out(tmp_path, options):
    (cells := tmp_path / "cells.csv").write_text("Title\nbag;x\na;1\nb;2\n")
    (table := tmp_path / "labels.csv").write_text("bag,label\na,0\nb,1\n")
    with pytest.raises(ValueError, match=f"give '{next(iter(options))}' in labels_options="):
        mi.read_bags(cells, labels=table, **options)
    _, y = mi.read_bags(cells, labels=table, labels_options={"sep": None, "skip_rows": 0}, **options)
    assert y.tolist() == [0, 1]


@pytest.mark.parametrize("mark", ["[Not Available]", "not reported", "'--", "nan"])
def test_a_placeholder_given_to_fit_is_no_class(mark):
    bags = mi.Bags(np.arange(8.0).reshape(8, 1, 1), ids=IDS)
    y = pd.Series([*CLASSES[:7], mark], IDS)[::-1]
    with pytest.raises(ValueError, match=r"1 of the labels are missing, the first at position 7 \(bag s7\)"):
        mi.CitationKNN().fit(bags, y)
