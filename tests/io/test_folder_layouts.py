"""Folders as STAMP, torchmil, CLAM and TRIDENT write them, and Zarr stores."""

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import mi_prob as mi
from mi_prob.cli import main

pytestmark = pytest.mark.other_versions

ARRAYS = [np.random.default_rng(k).normal(size=(3 + k, 4)).astype(np.float32) for k in range(4)]
PLACES = [np.column_stack([1000 * np.arange(len(bag)) ** 2, np.full(len(bag), k)]) for k, bag in enumerate(ARRAYS)]
IDS, Y = ["s0", "s1", "s2", "s3"], [0, 1, 1, 0]


def write(path, attrs=(), file_attrs=(), **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs.update(file_attrs)
        if attrs:
            file["coords"].attrs.update(attrs)


def save(folder, values):
    folder.mkdir(parents=True, exist_ok=True)
    for name, own in zip(IDS, values, strict=False):
        np.save(folder / f"{name}.npy", own)


@pytest.fixture
def stamp(tmp_path):
    for name, bag in zip(["north/s0", "north/s1", "south/s1", "south/2019/s3"], ARRAYS, strict=True):
        write(tmp_path / f"{name}.h5", feats=bag)

    def read(files, name="slides.csv", **options):
        table = pd.DataFrame({"PATIENT": list("aabc")[: len(files)], "FILENAME": files, "label": 1})
        table.to_csv(tmp_path / name, index=False)
        return mi.read_bags(tmp_path, labels=None if name == "labels.csv" else tmp_path / name, **options)[0]

    return read


@pytest.mark.parametrize("form", ["{}.h5", "{}", "./{}.h5", "/scratch/slides/{}.svs", "D:\\feats\\{}.h5"])
def test_a_table_may_hold_paths(stamp, form):
    names = ["south/s1", "north/s0", "north/s1", "south/2019/s3"]
    files = [form.format(name.replace("/", "\\") if "\\" in form else name) for name in names]
    bags = stamp(files, bag="PATIENT", slide="FILENAME")
    assert (bags.ids.tolist(), bags.sizes.tolist()) == (["a", "b", "c"], [8, 4, 6])
    assert list(pd.unique(bags.slides)) == ["south/s1", "s0", "north/s1", "s3"]
    assert_array_equal(bags.instances, np.vstack([ARRAYS[k] for k in (2, 0, 1, 3)]))


def test_a_name_without_its_subfolder_must_fit_one_file(stamp, tmp_path):
    assert_array_equal(stamp(["s0"], bag="FILENAME")[0], ARRAYS[0])
    with pytest.raises(ValueError, match=r"fits each of 'north/s1.h5', 'south/s1.h5'"):
        stamp(["s1"], bag="FILENAME")
    with pytest.raises(ValueError, match=r"no file: 'south/s0.h5', 'west/s0'"):
        stamp(["south/s0.h5", "west/s0"], bag="FILENAME")
    with pytest.raises(ValueError, match=r"'north', 'south'.*table that holds the files' paths"):
        mi.read_bags(tmp_path)
    with pytest.warns(UserWarning, match=r"no row for 'north/s1.h5', so"):
        stamp(["north/s0.h5"], "labels.csv", bag="FILENAME")


@pytest.fixture(params=["features", "features/features_UNI"])
def torchmil(tmp_path, request):
    save(tmp_path / request.param, ARRAYS)
    save(tmp_path / "labels", [[0], 1, [[1]], 0])
    save(tmp_path / "coords", PLACES)
    save(tmp_path / "inst_labels", [bag[:, 0] > 0 for bag in ARRAYS])
    pd.DataFrame({"bag_name": ["s2", "s0"], "split": "train"}).to_csv(tmp_path / "splits.csv", index=False)
    return tmp_path / request.param


def test_torchmils_sibling_folders(torchmil, tmp_path):
    for bags, y in (mi.read_bags(tmp_path), mi.read_bags(torchmil, labels=tmp_path / "labels")):
        assert (bags.ids.tolist(), y.tolist()) == (IDS, Y)
        assert_array_equal(bags.instances, np.vstack(ARRAYS))
        assert_array_equal(bags.coordinates, np.vstack(PLACES))
    bags, y = mi.read_bags(tmp_path, labels=tmp_path / "splits.csv", bag="bag_name", coordinates=[])
    assert (bags.ids.tolist(), y.tolist(), bags.coordinates) == (["s2", "s0"], [1, 0], None)
    assert_array_equal(np.hstack(mi.read_bags(tmp_path, instance_labels=True)[1]), np.vstack(ARRAYS)[:, 0] > 0)
    assert mi.read_bags(tmp_path, label=[])[1] is None


def test_folders_of_other_names_from_the_command(torchmil, tmp_path, capsys):
    for name, label in zip(IDS, ["no", "yes", "yes", "no"], strict=True):
        write(tmp_path / "truth" / f"{name}.h5", labels=label)
    flags = ["--labels", tmp_path / "truth", "--coordinates", (tmp_path / "coords").rename(tmp_path / "xy")]
    assert main(list(map(str, ["describe", torchmil, *flags]))) == 0
    said = capsys.readouterr().out
    assert "with coordinates" in said
    assert "\nyes " in said


def test_wrong_files_of_labels_are_named(torchmil, tmp_path):
    with pytest.raises(ValueError, match=r"s0.npy: It holds 3 values.*instance_labels=True"):
        mi.read_bags(torchmil, labels=tmp_path / "inst_labels")
    with pytest.raises(ValueError, match=r"s0.npy: It holds 1 labels, but its bag has 3"):
        mi.read_bags(torchmil, labels=tmp_path / "labels", instance_labels=True)
    (tmp_path / "labels" / "s2.npy").unlink()
    with pytest.raises(ValueError, match=r"no label for .*'s2'.*skip_unlabelled"):
        mi.read_bags(tmp_path)
    with pytest.warns(UserWarning, match="'s2'"):
        bags, y = mi.read_bags(tmp_path, skip_unlabelled=True)
    assert (bags.ids.tolist(), bags.sizes.tolist(), list(map(str, y))) == (["s0", "s1", "s3"], [3, 4, 6], list("010"))


@pytest.mark.parametrize(
    ("attrs", "file_attrs", "side"),
    [
        ({"patch_size": 256, "patch_level": 1, "downsample": [4.0002, 4.0001]}, {}, 1024),
        ({"patch_size": 224, "patch_level": 0}, {}, 224),
        ({"patch_size": 256, "patch_size_level0": 512}, {}, 512),
        ({"patch_size": 256, "level0_magnification": 40, "target_magnification": 10}, {}, 1024),
        ({}, {"tile_size_um": 112.5, "tile_size_px": 224, "unit": "um"}, 112.5),
        ({"patch_size": 256, "patch_level": 2}, {}, None),
    ],
)
def test_the_tiles_size_is_in_the_units_of_the_coordinates(tmp_path, attrs, file_attrs, side):
    write(tmp_path / "s0.h5", attrs, file_attrs, features=ARRAYS[0], coords=PLACES[0])
    assert_array_equal(mi.read_bags(tmp_path)[0].tile_sizes, side and [side] * 3)


@pytest.mark.parametrize(("folder", "ending"), [("h5_files", ".h5"), ("features_uni", "_patches.h5")])
def test_the_size_may_have_stayed_with_the_patches(tmp_path, folder, ending):
    for name, bag, places, shift in zip(IDS, ARRAYS, PLACES, (0, 7), strict=False):
        write(tmp_path / folder / f"{name}.h5", features=bag, coords=places)
        write(tmp_path / "patches" / f"{name}{ending}", {"patch_size": 256, "patch_level": 0}, coords=places + shift)
    bags, _ = mi.read_bags(tmp_path / folder)
    assert_array_equal(bags.coordinates, np.vstack(PLACES[:2]))
    assert_array_equal(bags.tile_sizes, [256] * 3 + [np.nan] * 4)


def test_a_heat_map_draws_each_slides_tiles_at_their_stated_size(tmp_path):
    for name, bag, places, side in zip(IDS, ARRAYS, PLACES, (256, 512, 2000), strict=False):
        write(tmp_path / f"{name}.h5", {"patch_size_level0": side}, features=bag, coords=places)
    (tmp_path / "labels.csv").write_text("bag,file\nb,s2\na,s0\na,s1\n")
    bags, _ = mi.read_bags(tmp_path, slide="file")
    table = bags.to_frame().assign(contribution=-np.arange(12.0)[::-1])
    apart, overlapping = (mi.plot.heatmap(table, bags, name, Figure().subplots()).collections[0] for name in "ab")
    assert [np.ptp(path.vertices[:, 0]).round() for path in apart.get_paths()] == [256] * 3 + [512] * 4
    assert overlapping.get_array().tolist() == [-7, -8, -9, -10, -11]
    assert mi.Bags(bags, coordinates=bags.split(2 * bags.coordinates)).tile_sizes is None


def put(group, name, values, **attrs):
    array = group.create_array(name, shape=np.shape(values), dtype=np.asarray(values).dtype)
    array[...] = values
    array.attrs.update(attrs)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("form", ["stores", "arrays", "groups", "siblings"])
def test_zarr(tmp_path, form, version):
    path = tmp_path if form == "stores" else tmp_path / "cohort.zarr"
    root = None if form == "stores" else zarr.open_group(path, zarr_format=version)
    names = [f"{name}.v1" for name in IDS]
    for name, bag, places in zip(names, ARRAYS, PLACES, strict=True):
        store = zarr.open_group(tmp_path / f"{name}.zarr", zarr_format=version) if root is None else root
        paths = {
            "stores": ["embedding", "coords"],
            "arrays": [name],
            "groups": [f"{name}/features", f"{name}/coords"],
            "siblings": [f"features/{name}", f"coords/{name}"],
        }[form]
        for inner, values in zip(paths, (bag, places), strict=False):
            put(store, inner, values)
    pd.DataFrame({"bag": names, "label": Y})[::-1].to_csv(tmp_path / "table.csv", index=False)
    bags, y = mi.read_bags(path, labels=tmp_path / "table.csv", in_memory=False)
    assert (bags.ids.tolist(), y.tolist(), bags.instances.dtype) == (names[::-1], Y[::-1], np.float32)
    assert_array_equal(bags.instances, np.vstack(ARRAYS[::-1]))
    assert_array_equal(bags.coordinates, None if form == "arrays" else np.vstack(PLACES[::-1]))


def test_zarr_names_its_columns_and_notices_a_change(tmp_path):
    root = zarr.open_group(tmp_path, attributes={"markers": list("abcd")})
    put(root, "s0", ARRAYS[0])
    put(root, "s1", ARRAYS[1][:, ::-1], markers=list("dcba"))
    bags, _ = mi.read_bags(tmp_path, drop="b", in_memory=False)
    assert bags.feature_names == list("acd")
    assert_array_equal(bags.instances, np.vstack(ARRAYS[:2])[:, [0, 2, 3]])
    unread, _ = mi.read_bags(tmp_path, in_memory=False)
    root["s0"][...] = 1
    with pytest.raises(ValueError, match="s0: It has changed"):
        unread.load()


def test_a_store_of_one_slide_is_not_two_bags(tmp_path):
    root = zarr.open_group(tmp_path / "s0.zarr")
    put(root, "features", ARRAYS[0][:, :2])
    put(root, "coords", PLACES[0])
    with pytest.raises(ValueError, match=r"s0.zarr: It holds one matrix.*read the folder"):
        mi.read_bags(tmp_path / "s0.zarr")
