import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, experimental, read_h5ad
from numpy.testing import assert_array_equal
from scipy import sparse

import mi_prob as mi
from tests.support import SHARED, needs_shared

pytestmark = pytest.mark.other_versions

RNG = np.random.default_rng(0)
DONORS = RNG.permutation(np.repeat(["007", "7", "c", "d"], 5))
ORDER = np.argsort(pd.factorize(DONORS)[0], kind="stable")
COUNTS = RNG.poisson(1, (20, 4)).astype(np.float32)


@pytest.fixture
def adata():
    obs = pd.DataFrame({"donor": pd.Categorical(DONORS, ["unused", "d", "c", "7", "007"])})
    obs = obs.set_axis(pd.Index([f"cell{k}" for k in range(20)], dtype=object))
    obs["ill"], obs["age"] = np.isin(DONORS, ["7", "d"]), [40 + len(name) for name in DONORS]
    obs["site"], obs["depth"] = pd.Categorical(np.where(DONORS == "c", "north", "south")), np.arange(20)
    obsm = {"X_pca": COUNTS[:, :2] - 0.5, "spatial": np.arange(40).reshape(20, 2)}
    layers = {"by_column": sparse.csc_matrix(2 * COUNTS), "dense": 3 * COUNTS}
    var = pd.DataFrame(index=pd.Index(list("ABCD"), dtype=object))
    return AnnData(sparse.csr_matrix(COUNTS), obs, var, obsm=obsm, layers=layers)


@pytest.fixture(params=["memory", "backed", "file"])
def read(request, tmp_path):
    def through(adata, **options):
        if request.param == "memory":
            return mi.from_anndata(adata, **options)
        adata.write_h5ad(path := tmp_path / "cohort.h5ad")
        if request.param == "file":
            return mi.read_bags(path, **options)
        try:
            return mi.from_anndata(backed := read_h5ad(path, backed="r"), **options)
        finally:
            backed.file.close()

    return through


@pytest.mark.parametrize(
    ("features", "values"),
    [("X", COUNTS), ("by_column", 2 * COUNTS), ("dense", 3 * COUNTS), ("X_pca", COUNTS[:, :2] - 0.5)],
)
def test_shuffled_cells_keep_all_that_is_theirs(adata, read, features, values):
    bags, y = read(adata, bag="donor", label="ill", features=features, covariates=["age"], groups="site")
    assert bags.ids.tolist() == list(dict.fromkeys(DONORS))
    assert y.tolist() == [name in ("7", "d") for name in bags.ids]
    assert bags.covariates.age.tolist() == [40 + len(name) for name in bags.ids]
    assert (bags.groups == "north").tolist() == (bags.ids == "c").tolist()
    assert bags.instances.dtype == np.float32
    assert_array_equal(bags.instances, values[ORDER])
    assert_array_equal(bags.coordinates, adata.obsm["spatial"][ORDER])
    assert bags.feature_names[0] == ("X_pca_1" if features == "X_pca" else "A")


def test_results_go_back_by_name(adata):
    bags, _ = mi.from_anndata(adata, bag="donor")
    adata.obs["back"] = bags.to_frame().set_index("instance").B
    assert_array_equal(adata.obs.back, COUNTS[:, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "depth"}, "Bag .* has more than one value of 'depth'"),
        ({"label": "disease"}, "no column 'disease' for label=. The columns of obs are 'donor', 'ill', 'age'"),
        ({"features": "X_scvi"}, "no matrix 'X_scvi'.* obsm are 'X_pca', 'spatial', and of layers 'by_column'"),
        ({"coordinates": "X_umap"}, "no matrix 'X_umap' for coordinates="),
    ],
)
def test_what_is_wrong_is_named(adata, read, options, message):
    with pytest.raises(ValueError, match=message):
        read(adata, bag="donor", **options)


@pytest.mark.filterwarnings("ignore:Observation names")
def test_repeated_cell_names(adata, read):
    adata.obs_names = pd.Index(["twin", "twin", *adata.obs_names[2:]], dtype=object)
    with pytest.raises(ValueError, match=r"'twin' repeat.*obs_names_make_unique"):
        read(adata, bag="donor")


def test_a_large_sparse_matrix_is_refused_without_making_it_dense(read):
    obs = pd.DataFrame({"donor": np.arange(20_000) % 4}, pd.Index(map(str, range(20_000)), dtype=object))
    adata = AnnData(sparse.csr_matrix((20_000, 20_000), dtype=np.float32), obs)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"1\.5 GiB.*features='X_pca'"):
        read(adata, bag="donor")
    assert tracemalloc.get_traced_memory()[1] < 2**27
    tracemalloc.stop()


def test_only_the_chosen_matrix_of_a_file_is_read(adata, tmp_path):
    adata.write_h5ad(path := tmp_path / "cohort.h5ad")
    with h5py.File(path, "r+") as file:
        del file["X/data"], file["layers/by_column/data"]
    assert mi.read_bags(path, bag="donor", features="X_pca")[0].n_features == 2


@pytest.mark.parametrize("make", [mi.Bags, mi.from_frame, lambda adata: mi.TLDSimple().fit(adata, [0, 1])])
def test_anndata_given_as_bags_points_to_from_anndata(adata, make):
    with pytest.raises(ValueError, match="from_anndata"):
        make(adata)


def test_survival_bags_are_written_and_read_back(tmp_path):
    sim = mi.simulate.slides(4, 3, sizes=6, log_hazard_ratio=1, random_state=0)
    mi.write_bags(tmp_path / "a.h5ad", sim.bags, sim.y)
    bags, y = mi.read_bags(tmp_path / "a.h5ad", event="event", covariates="age")
    assert bags.to_frame().drop(columns="instance").equals(sim.bags.to_frame().drop(columns="instance"))
    assert_array_equal(y, sim.y)


def test_labels_from_a_second_table(adata, tmp_path):
    adata.write_h5ad(tmp_path / "a.h5ad")
    (tmp_path / "clinic.csv").write_text("donor,grade,bmi\nd,1,20\n007,2,21\n7,3,22\nc,4,23\n")
    options = {"bag": "donor", "label": "grade", "covariates": "bmi", "labels": tmp_path / "clinic.csv"}
    bags, y = mi.read_bags(tmp_path / "a.h5ad", **options)
    assert (bags.ids.tolist(), y.tolist()) == (["d", "007", "7", "c"], [1, 2, 3, 4])
    assert_array_equal(bags[1], COUNTS[DONORS == "007"])


@needs_shared
@pytest.mark.filterwarnings("ignore")
def test_a_real_file_reads_as_anndata_reads_it():
    adata = read_h5ad(SHARED / "kidney.h5ad")
    bags, y = mi.read_bags(SHARED / "kidney.h5ad", bag="sampleID", label="status", covariates=["Age", "sex"])
    frame = bags.to_frame(status=y).set_index("instance").loc[adata.obs_names]
    assert len(bags) == 634
    assert_array_equal(frame[adata.var_names], adata.X)
    assert_array_equal(frame[["bag", "status", "Age"]], adata.obs[["sampleID", "status", "Age"]])


def test_the_raw_matrix_has_its_own_genes(adata, read):
    adata.raw = adata.copy()
    bags, _ = read(adata[:, :2].copy(), bag="donor", features="raw")
    assert bags.feature_names == list("ABCD")
    assert_array_equal(bags.instances, COUNTS[ORDER])


@pytest.mark.filterwarnings("ignore:.*zarr", "ignore:.*Zarr")
@pytest.mark.parametrize(("features", "values"), [("X", COUNTS), ("by_column", 2 * COUNTS), ("dense", 3 * COUNTS)])
def test_a_zarr_store_read_from_its_path_or_lazily(adata, tmp_path, features, values):
    pytest.importorskip("zarr")
    adata.write_zarr(path := tmp_path / "cohort.zarr")
    options = {"bag": "donor", "label": "ill", "features": features, "groups": "site"}
    found = [mi.read_bags(path, **options)]
    if hasattr(experimental, "read_lazy"):
        found.append(mi.from_anndata(experimental.read_lazy(path), **options))
    for bags, y in found:
        assert y.tolist() == [name in ("7", "d") for name in dict.fromkeys(DONORS)]
        assert bags.instance_ids.tolist() == adata.obs_names[ORDER].tolist()
        assert_array_equal(bags.instances, values[ORDER])
        assert_array_equal(bags.coordinates, adata.obsm["spatial"][ORDER])


def test_a_dask_matrix_of_several_blocks(adata):
    adata.X = pytest.importorskip("dask.array").from_array(COUNTS, chunks=(7, 3))
    assert_array_equal(mi.from_anndata(adata, bag="donor")[0].instances, COUNTS[ORDER])


def test_text_of_fixed_length_as_r_writes_it(adata, tmp_path):
    adata.write_h5ad(path := tmp_path / "cohort.h5ad")
    with h5py.File(path, "r+") as file:
        for name in ("obs/site/categories", "obs/donor/categories", "obs/_index", "var/_index"):
            values = file.pop(name)[:].astype("S")
            file.create_dataset(name, data=values).attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    bags, y = mi.read_bags(path, bag="donor", label="site")
    assert y.tolist() == ["north" if name == "c" else "south" for name in bags.ids]
    assert (bags.feature_names, bags.instance_ids.tolist()) == (list("ABCD"), adata.obs_names[ORDER].tolist())


@pytest.mark.parametrize(("ids", "message"), [(["a", "a"], "would merge"), (["a", "nan"], "read as missing")])
def test_ids_that_would_not_come_back_are_refused(tmp_path, ids, message):
    with pytest.raises(ValueError, match=message):
        mi.write_bags(tmp_path / "a.h5ad", mi.Bags(np.ones((2, 1, 1)), ids=ids, instance_ids=[["c1"], ["c2"]]))
