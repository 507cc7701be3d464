"""One table or FCS file per sample."""

import tracemalloc
from contextlib import nullcontext

import anndata
import flowio
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mi_prob as mi
from mi_prob.cli import main

pytestmark = pytest.mark.other_versions

MARKERS = ["CD4", "CD8", "CD3"]
FRAMES = [pd.DataFrame(np.random.default_rng(k).normal(k % 2, size=(5 + k, 3)), columns=MARKERS) for k in range(4)]
IDS, VALUES = [f"tube{k}" for k in range(4)], np.vstack(FRAMES)


def write(folder, frames=FRAMES, ending=".csv", **options):
    for name, frame in zip(IDS, frames, strict=False):
        (frame.to_parquet if ending == ".parquet" else frame.to_csv)(
            folder / f"{name}{ending}", **{"index": False} | options
        )
    return folder


def write_fcs(path, frame, channels=None, **metadata):
    markers = None if channels is None else list(frame)
    with path.open("wb") as file:
        flowio.create_fcs(file, frame.to_numpy().ravel().tolist(), channels or list(frame), markers, metadata)


def write_labels(folder, name="labels.csv"):
    pd.DataFrame({"sample": IDS, "ill": [0, 1, 0, 1]}).to_csv(folder / name, index=False)
    return folder / name


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        (".csv", {}),
        (".csv", {"encoding": "utf-8-sig", "lineterminator": "\r\n", "quoting": 1}),
        (".csv", {"sep": ";", "decimal": ","}),
        (".csv.gz", {}),
        (".tsv", {"sep": "\t"}),
        (".txt", {"sep": "\t"}),
        (".parquet", {}),
    ],
)
def test_tables_are_matched_by_column_name(tmp_path, ending, options):
    write(tmp_path, [frame.iloc[:, :: (-1) ** k] for k, frame in enumerate(FRAMES)], ending, **options)
    bags, y = mi.read_bags(tmp_path, labels=write_labels(tmp_path, "meta.csv"), bag="sample", label="ill")
    assert (bags.ids.tolist(), y.tolist(), bags.sizes.tolist()) == (IDS, [0, 1, 0, 1], [5, 6, 7, 8])
    assert bags.feature_names == MARKERS
    assert_array_equal(bags.instances, VALUES)


@pytest.mark.parametrize("index_label", [None, "Unnamed: 0", False], ids=["pandas", "saved again", "write.table"])
@pytest.mark.parametrize("rows", [range(9), range(1, 10), [3, 8, 9, 20, 21, 40, 77, 78, 90], list("abcdefghi")])
def test_row_numbers_are_no_feature(tmp_path, index_label, rows):
    write(tmp_path, [frame.set_axis(rows[: len(frame)]) for frame in FRAMES], index=True, index_label=index_label)
    bags, _ = mi.read_bags(tmp_path)
    assert bags.feature_names == MARKERS
    assert_array_equal(bags.instances, VALUES)


def test_a_header_of_positions_and_none_at_all(tmp_path):
    assert_array_equal(mi.read_bags(write(tmp_path, header=["0", "1", "2"]))[0].instances, VALUES)
    with pytest.raises(ValueError, match=r"Its first row looks like data.*header=False"):
        mi.read_bags(write(tmp_path, header=False))
    bags, _ = mi.read_bags(tmp_path, header=False)
    assert not bags.has_feature_names
    assert_array_equal(bags.instances, VALUES)


def test_other_columns_keep_their_roles(tmp_path):
    frames = [
        frame.assign(sample=name, ill=k % 2, cell=[f"c{row}" for row in frame.index], x=k, y=frame.index, gate=gate)
        for k, (name, frame, gate) in enumerate(zip(IDS, FRAMES, ["T", None, "B", "T"], strict=True))
    ]
    frames[2]["note"] = 1
    write_labels(write(tmp_path, frames, na_rep="NA"))
    bags, _ = mi.read_bags(tmp_path, bag="sample", label="ill", instance_id="cell", coordinates=["x", "y"], drop="note")
    assert (bags.feature_names, bags.levels) == ([*MARKERS, "gate"], {"gate": ("B", "T")})
    assert_array_equal(bags.instances[:, 3], np.repeat([1, np.nan, 0, 1], bags.sizes))
    assert (bags.instance_ids[6], bags.coordinates[6].tolist()) == ("c1", [1, 1])


@pytest.mark.parametrize("name", ["label", "disease"])
def test_the_files_may_hold_their_labels(tmp_path, name):
    write(tmp_path, [frame.assign(**{name: k % 2}) for k, frame in enumerate(FRAMES)])
    bags, y = mi.read_bags(tmp_path, label=None if name == "label" else name)
    assert (bags.feature_names, y.tolist(), y.dtype.kind) == (MARKERS, [0, 1, 0, 1], "i")
    write(tmp_path, [frame.assign(**{name: frame.CD4 > 0}) for frame in FRAMES])
    assert_array_equal(np.hstack(mi.read_bags(tmp_path, label=name, instance_labels=True)[1]), VALUES[:, 0] > 0)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("CD4,CD8,CD19\n1,2,3\n", {}, "tube1.csv: .* tube0.csv: it lacks 'CD3' and also has 'CD19'.*drop="),
        ("CD4,CD8,CD3\n1,2,3\n4,5\n", {}, "tube1.csv: Line 3 has 2 cells"),
        ("CD4,CD8,CD3\n1,2,high\n", {}, "tube1.csv: Column 'CD3' holds numbers in some files"),
        ("CD4;CD8;CD3\n1,250;2;3\n", {}, "tube1.csv: .*decimals or thousands"),
        ("CD4;CD8;CD3\n1,25;2.5;3\n", {}, "tube1.csv: .*CD[48]"),
        ("CD4,CD8,CD3\n1,2,inf\n", {}, "tube1.csv: .*infinity"),
        ("bag,CD4,CD8,CD3\na,1,2,3\nb,1,2,3\n", {}, "tube1.csv: It holds the bags 'a', 'b'"),
        ("CD4,CD8,CD3\n", {}, "'tube1.csv' are empty.*skip_empty"),
        ("CD4,CD8,CD3\n1,2,3\n", {"drop": "CD5"}, "No file has a column 'CD5' for drop="),
        ("CD4,CD8,CD3\n1,2,3\n", {"in_memory": False}, "always loaded"),
    ],
)
def test_what_is_wrong_with_a_table_is_named(tmp_path, text, options, message):
    (write(tmp_path) / "tube1.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        mi.read_bags(tmp_path, **options)


@pytest.mark.parametrize("has_table", [False, True])
def test_the_largest_sample_shows_which_columns_are_ids(tmp_path, has_table):
    """The first has too few rows to show that they are numbered, and its patient could be a flag."""
    write(tmp_path, [own.assign(X=own.index + 1, patient=who) for own, who in zip(FRAMES, "7781", strict=True)])
    options = {"labels": write_labels(tmp_path, "meta.csv"), "bag": "sample"} if has_table else {}
    with pytest.warns(UserWarning, match="'patient' puts the 4 bags into 3 groups"):
        by_default, _ = mi.read_bags(tmp_path, **options)
    confirmed, apart = (mi.read_bags(tmp_path, groups=groups, **options)[0] for groups in ("patient", []))
    assert by_default.feature_names == confirmed.feature_names == apart.feature_names == MARKERS
    assert (by_default.groups.tolist(), confirmed.groups.tolist(), apart.groups) == (list("7781"), list("7781"), None)
    with pytest.raises(ValueError, match="no column 'site' for groups="):
        mi.read_bags(tmp_path, groups="site", **options)


def test_one_anndata_per_sample(tmp_path):
    for k, (name, frame) in enumerate(zip(IDS, FRAMES, strict=True)):
        frame = frame.iloc[:, :: (-1) ** k].set_axis(pd.Index([f"c{row}" for row in frame.index], object))
        obs, var = pd.DataFrame({"label": k % 2}, frame.index), pd.DataFrame(index=frame.columns.astype(object))
        anndata.AnnData(frame.to_numpy(), obs, var, layers={"twice": 2 * frame.to_numpy()}).write(
            tmp_path / f"{name}.h5ad"
        )
    bags, y = mi.read_bags(tmp_path, features="twice")
    assert (bags.ids.tolist(), y.tolist(), bags.feature_names, bags.instance_ids[6]) == (
        IDS,
        [0, 1, 0, 1],
        MARKERS,
        "c1",
    )
    assert_array_equal(bags.instances, 2 * VALUES)


def test_an_empty_table_is_skipped_on_request(tmp_path):
    write_labels(write(tmp_path, [FRAMES[0][:0], *FRAMES[1:]]))
    with pytest.warns(UserWarning, match="tube0.csv"):
        bags, y = mi.read_bags(tmp_path, bag="sample", label="ill", skip_empty=True)
    assert (bags.ids.tolist(), y.tolist()) == (IDS[1:], [1, 0, 1])
    assert_array_equal(bags.instances, VALUES[5:])


@pytest.mark.parametrize("ending", [".csv", ".fcs"])
def test_samples_are_not_held_twice(tmp_path, ending):
    frame = pd.DataFrame(np.ones((2000, 10), int)).add_prefix("CD")
    first = tmp_path / f"0{ending}"
    write_fcs(first, frame) if ending == ".fcs" else frame.to_csv(first, index=False)
    mi.read_bags(tmp_path)  # What it imports is not counted.
    for k in range(1, 40):
        (tmp_path / f"{k}{ending}").write_bytes(first.read_bytes())
    tracemalloc.start()
    try:
        assert 1.8 * mi.read_bags(tmp_path)[0].instances.nbytes > tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("in_memory", [None, False])
def test_fcs_files_are_matched_by_marker_and_their_clock_is_no_feature(tmp_path, in_memory):
    for k, (name, frame) in enumerate(zip(IDS, FRAMES, strict=True)):
        frame = frame.iloc[:, :: (-1) ** k].assign(**{"": 2 * k, " ": frame.index})
        write_fcs(tmp_path / f"{name}.fcs", frame, ["FL1-A", "FL2-A", "FL3-A", "FSC-A", "Time"], p4g="2.0")
    write_labels(write(tmp_path))
    bags, y = mi.read_bags(tmp_path, bag="sample", label="ill", in_memory=in_memory)
    assert (bags.feature_names, y.tolist(), bags.instances.dtype) == ([*MARKERS, "FSC-A"], [0, 1, 0, 1], np.float32)
    assert_array_equal(bags.instances, np.column_stack([VALUES, np.repeat(range(4), bags.sizes)]).astype(np.float32))


def test_a_marker_on_two_channels_and_panels_that_differ(tmp_path):
    write_fcs(tmp_path / "a.fcs", FRAMES[0].set_axis(["CD4", "CD4", "CD3"], axis=1), ["B-A", "B-H", "R-A"])
    assert mi.read_bags(tmp_path)[0].feature_names == ["CD4 (B-A)", "CD4 (B-H)", "CD3"]
    write_fcs(tmp_path / "a.fcs", FRAMES[0])
    write_fcs(tmp_path / "b.fcs", FRAMES[1].rename(columns={"CD8": "CD19"}))
    with pytest.raises(ValueError, match=r"b.fcs: .*lacks 'CD8' and also has 'CD19'"):
        mi.read_bags(tmp_path)
    assert_allclose(mi.read_bags(tmp_path, drop=["CD8", "CD19"])[0].instances, VALUES[:11, ::2], rtol=1e-6)


@pytest.mark.parametrize("overshoot", [0, 1])
@pytest.mark.parametrize("version", [b"2.0", b"3.0"])
def test_integers_from_a_logarithmic_amplifier(tmp_path, version, overshoot):
    text = b"/$BYTEORD/4,3,2,1/$DATATYPE/I/$MODE/L/$PAR/2/$TOT/2/$P1N/FSC-H/$P1B/16/$P1R/1024/$P1E/0,0/"
    text += b"$P2N/FL1-H/$P2S/CD4/$P2B/16/$P2R/1024/$P2E/4,1/"
    offsets = b"".join(b"%8d" % k for k in (58, 57 + len(text), 58 + len(text), 65 + len(text) + overshoot, 0, 0))
    events = np.array([[7, 256], [9, 768]], ">u2").tobytes()
    (tmp_path / "a.fcs").write_bytes(b"FCS" + version + b"    " + offsets + text + events)
    with pytest.warns(UserWarning, match="a.fcs.*offset") if overshoot else nullcontext():
        bags, _ = mi.read_bags(tmp_path)
    assert (bags.feature_names, bags[0].tolist()) == (["FSC-H", "CD4"], [[7, 10], [9, 1000]])


@pytest.mark.parametrize("length", [0, 30, 100, -8])
def test_a_truncated_fcs_file_is_named(tmp_path, length):
    write_fcs(path := tmp_path / "a.fcs", FRAMES[0])
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"a.fcs: FlowIO cannot read it"):
        mi.read_bags(tmp_path)


def test_new_samples_on_disk_may_have_another_order_of_markers(tmp_path):
    for name, frame in zip(IDS, FRAMES, strict=True):
        write_fcs(tmp_path / f"{name}.fcs", frame.assign(CD19=1)[["CD19", "CD3", "CD8", "CD4"]])
    summary = mi.BagSummary("mean").fit(FRAMES)
    assert_allclose(summary.transform(mi.read_bags(tmp_path, in_memory=False)[0]), summary.transform(FRAMES), atol=1e-6)


def test_the_command_fits_and_predicts(tmp_path, capsys):
    (folder := tmp_path / "tubes").mkdir()
    write_labels(write(folder, [frame.assign(ill=k % 2) for k, frame in enumerate(FRAMES)]))
    flags = ["--bag", "sample", "--label", "ill", "--model", "citation_knn"]
    assert main(["fit", str(folder), str(tmp_path / "model"), *flags]) == 0
    assert mi.load(tmp_path / "model").feature_names_in_.tolist() == MARKERS
    assert main(["predict", str(tmp_path / "model"), str(folder)]) == 0
    assert "\ntube3," in capsys.readouterr().out


@pytest.mark.parametrize(("name", "values"), [("sample_id", range(4)), ("FileName", IDS)])
def test_a_samples_own_id_is_no_feature(tmp_path, name, values):
    frames = [frame.assign(**{name: value}) for frame, value in zip(FRAMES, values, strict=True)]
    assert mi.read_bags(write(tmp_path, frames))[0].feature_names == MARKERS


def test_a_clock_that_only_its_marker_names_is_left_out(tmp_path):
    write_fcs(tmp_path / "tube.fcs", FRAMES[0].assign(Time=range(5)), ["FL1-A", "FL2-A", "FL3-A", "HDR-T"])
    assert mi.read_bags(tmp_path)[0].feature_names == MARKERS


def test_endings_match_in_any_letter_case(tmp_path):
    write_fcs(tmp_path / "a.FCS", FRAMES[0])
    write_fcs(tmp_path / "b.fcs", FRAMES[1])
    (tmp_path / "labels.csv").write_text("bag,label\nb.FCS,1\na.fcs,0\n")
    bags, y = mi.read_bags(tmp_path)
    assert (bags.ids.tolist(), bags.sizes.tolist(), y.tolist()) == (["b", "a"], [6, 5], [1, 0])


def test_a_table_of_splits_above_torchmils_folders_is_no_bag(tmp_path):
    (features := tmp_path / "patches_512/features/features_UNI").mkdir(parents=True)
    np.save(features / "a.npy", VALUES)
    (tmp_path / "splits.csv").write_text("bag_name,fold\n1,0\n2,1\n")
    with pytest.raises(ValueError, match="such files in 'patches_512'; read that folder"):
        mi.read_bags(tmp_path)
    assert mi.read_bags(tmp_path / "patches_512")[0].ids.tolist() == ["a"]
