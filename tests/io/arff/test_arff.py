import gzip
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mi_prob as mi
from tests.support import SHARED, WEKA, needs_shared, needs_weka

CLEAN = r"""@relation toy
@attribute id {a,'b 2'}
@attribute bag relational
  @attribute x numeric
  @attribute 'the colour' {red,'light, blue'}
@end bag
@attribute class {0,1}
@data
a,"1.5,red\n?,'light, blue'",1
'b 2',"-2,?",0
"""


def read(tmp_path, text, **options):
    (tmp_path / "toy.arff").write_bytes(text.encode())
    return mi.read_bags(tmp_path / "toy.arff", **options)


def assert_is_the_clean_file(bags, y):
    assert (bags.ids.tolist(), bags.sizes.tolist(), y.tolist()) == (["a", "b 2"], [2, 1], [1, 0])
    assert bags.levels == {"the colour": ("red", "light, blue")}
    assert_array_equal(bags.instances, [[1.5, 0], [np.nan, 1], [-2, np.nan]])


SAVED = {
    "clean": CLEAN,
    "comments": "% it's a toy\n" + CLEAN.replace("@data\n", "@data % go\n% don't\n\n").replace(",1\n", ",1 % one\n"),
    "upper case": CLEAN.replace("@attribute", "@ATTRIBUTE").replace("@data", "@Data").replace("numeric", "REAL"),
    "single quotes": CLEAN.replace("'light, blue'\"", r"\'light, blue\'" + '"').replace('"', "'"),
    "string ids": CLEAN.replace("{a,'b 2'}", "string"),
    "trailing newline": CLEAN.replace('",', r'\n",'),
    "crlf and bom": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "spaces": CLEAN.replace('",', '" ,\t').replace("1.5,", " 1.5, ").replace("{0,1}", "{ 0, 1 }"),
    "weight of one": CLEAN.replace(",1\n", ",1,{1}\n"),
    "weights of one, spelled out": CLEAN.replace(",1\n", ",1,{1.00}\n").replace("x numeric", "x numeric {1.0}"),
    "a row on the @data line": CLEAN.replace("@data\n", "@DATA "),
    "sparse instances": CLEAN.replace("1.5,red", "{0 1.5}").replace("-2,?", "{1 ?,0 -2}"),
    "sparse rows": CLEAN.split("@data")[0] + """@data\n{1 "1.5,red\\n?,'light, blue'",2 1},{1}\n{0 'b 2',1 "-2,?"}""",
    "an inner name like the class's": CLEAN.replace("x numeric", "class numeric"),
    "an inner name like the id's": CLEAN.replace("attribute id", "attribute 'the colour'"),
    "a feature named instance": CLEAN.replace("x numeric", "instance numeric"),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_users_save_them(tmp_path, way):
    assert_is_the_clean_file(*read(tmp_path, SAVED[way]))


def test_gzip_whole_and_cut(tmp_path):
    path, packed = tmp_path / "toy.ARFF.gz", gzip.compress(CLEAN.encode())
    path.write_bytes(packed)
    assert_is_the_clean_file(*mi.read_bags(path))
    path.write_bytes(packed[:-20])
    with pytest.raises(ValueError, match="gzip"):
        mi.read_bags(path)


def test_unknown_labels_and_repeated_ids(tmp_path):
    bags, y = read(tmp_path, CLEAN.replace('",1', '",?').replace('",0', '",?').replace("\n'b 2'", "\na"))
    assert (bags.sizes.tolist(), y) == ([2, 1], None)


def test_flat_file(tmp_path):
    text = "@relation r\n@attribute m {a,b}\n@attribute x real\n@attribute class {n,p}\n@data\na,1,p\nb,2,n\na,3,p\n"
    bags, y = read(tmp_path, text, bag="m")
    assert (bags[0].tolist(), y.tolist()) == ([[1], [3]], ["p", "n"])
    with pytest.raises(ValueError, match="no relational attribute"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",1\n", ",1,{2}\n", r"Line 9 has the ARFF weight \{2\}"),
        ("1.5,red", "1.5,red,{2}", "weight"),
        ("x numeric", "x numeric {2}", "weight"),
        ("1.5,red", "{2 1.5}", "line 9 is sparse.*from 0 to 1"),
        ("1.5,red", "{0 1.5, 0 2}", "line 9 is sparse.*distinct"),
        ("x numeric", "x date 'G yyyy'", "field 'G'"),
        ("x numeric", "x date", "'1.5' in line 9, which is not a date"),
        ("1.5,red", "1.5", "instance in line 9 has 1 values, but 2"),
        ("1.5,red", "1.5,green", "'green' in line 9"),
        ("1.5,red", "much,red", "'much' in line 9, which is not a number"),
        ('"-2,?"', '""', "Bag b 2 in line 10 is empty"),
        ('"-2,?",0', '"-2,', "Line 10 opens a quotation"),
        ('",0', '",?', "no label for bag 'b 2'"),
        ("@end bag\n", "", "@end"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


@needs_shared
@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("fox", (200, 100, 1320, 230)),
        ("tiger", (200, 100, 1220, 230)),
        ("elephant", (200, 100, 1391, 230)),
        ("mutagenesis188", (188, 125, 10486, 7)),
        ("mutagenesis42", (42, 13, 2132, 7)),
        ("mutagenesis_atoms_weka", (188, 125, 1618, 10)),
        ("musk1_weka", (92, 47, 476, 166)),
    ],
)
def test_public_files(name, facts):
    bags, y = mi.read_bags(SHARED / f"{name}.arff")
    assert (len(bags), y.sum(), *bags.instances.shape) == facts


@needs_shared
def test_the_uci_file_is_the_bundled_musk1(musk):
    bags, y = mi.read_bags(SHARED / "musk1_uci.data", header=False, bag=0, label=-1, drop=[1])
    assert_array_equal(bags.instances, musk["musk1"][0].instances)
    assert_array_equal(y, musk["musk1"][1])


def relational(inner, outer, rows):
    head = f"@relation r\n@attribute id string\n@attribute bag relational\n{inner}\n@end bag\n{outer}\n@data\n"
    return head + "\n".join(rows) + "\n"


@pytest.mark.parametrize(
    ("levels", "expected"),
    [("1.1,1.10", None), ("01,1", None), ("true,True", None), ("1.1,1.2,1.3", None), ("01,2", [1, 2])],
)
def test_declared_classes_stay_distinct(tmp_path, levels, expected):
    rows = [f'b{k},"{k}",{level}' for k, level in enumerate(levels.split(","))]
    _, y = read(tmp_path, relational("@attribute x real", f"@attribute class {{{levels}}}", rows))
    assert y.tolist() == (expected or levels.split(","))


def test_a_feature_named_class_is_not_the_label(tmp_path):
    bags, y = read(tmp_path, relational("@attribute class real\n@attribute x real", "", ['a,"1,2"']))
    assert (bags.feature_names, y) == (["class", "x"], None)
    text = relational("@attribute class real", "@attribute class {p,q}", ['a,"1\\n2",q'])
    assert read(tmp_path, text, label="class")[1].tolist() == ["q"]


DATES = relational(
    '@attribute plain date\n@attribute day date "dd/MM/yy"\n@attribute zoned date "yyyy-MM-dd \'at\' HH:mm:ss.SSS Z"\n'
    "@attribute kind {u,v}\n@attribute instance numeric",
    "@attribute class {1.1,1.10}",
    [
        "a,\"2001-04-03T12:12:12,02/01/70,'1970-01-01 at 01:00:00.250 +0100',v,7\\n{4 1}\\n{}\",1.10,{1.00}",
        '{0 b,1 "?,?,?,?,?"}',
    ],
).replace("@data\n", "@data ")
# What Weka 3.6.14 reads, in UTC.
DATES_IN_WEKA = [[986299932000, 86400000, 250, 1, 7], [0, 0, 0, 0, 1], [0] * 5, [np.nan] * 5]


def test_dates_and_sparse_rows_as_weka_reads_them(tmp_path):
    bags, y = read(tmp_path, DATES)
    assert_array_equal(bags.instances, DATES_IN_WEKA)
    assert (bags.ids.tolist(), y.tolist()) == (["a", "b"], ["1.10", "1.1"])


@pytest.mark.thorough
@needs_weka
def test_weka_does_read_them_so(tmp_path):
    (tmp_path / "toy.arff").write_text(DATES)
    (tmp_path / "Show.java").write_text("""
        class Show { public static void main(String[] paths) throws Exception {
            var all = new weka.core.Instances(new java.io.FileReader(paths[0]));
            for (int i = 0; i < all.numInstances(); i++) {
                var bag = all.instance(i).relationalValue(1);
                for (int j = 0; j < bag.numInstances(); j++) {
                    for (double value : bag.instance(j).toDoubleArray()) System.out.print(value + " ");
                    System.out.println(all.instance(i).value(2));
        }}}}""")
    command = ["java", "-Duser.timezone=UTC", "-cp", WEKA, tmp_path / "Show.java", tmp_path / "toy.arff"]
    shown = np.loadtxt(subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines())
    assert_array_equal(shown, np.column_stack([DATES_IN_WEKA, [1, 1, 1, 0]]))


def test_sparse_rows_too_large_to_be_dense_are_refused(tmp_path):
    attributes = "".join(f"@attribute w{k} real\n" for k in range(14_000))
    with pytest.raises(ValueError, match=r"would need 1\.0 GiB"):
        read(tmp_path, f"@relation r\n{attributes}@data\n" + "{0 1}\n" * 10_000, bag=0)


@pytest.mark.parametrize("label", ["wren", None])
def test_further_labels_are_named(tmp_path, label):
    outer = "\n".join(f"@attribute {name} {{0,1}}" for name in ("wren", "robin", "jay"))
    text = relational("@attribute x real", outer, ['a,"1",0,1,1', 'b,"2",1,0,0'])
    others = ["robin", "jay"] if label else ["wren", "robin"]
    with pytest.warns(UserWarning, match=f"{others[0]!r}, {others[1]!r} may be further labels"):
        read(tmp_path, text, label=label)
    assert read(tmp_path, text, label=label, drop=others)[0].covariates is None
    assert list(read(tmp_path, text, label=label, covariates=others)[0].covariates) == others


def test_milliseconds_are_a_number_as_in_java(tmp_path):
    text = DATES.replace(".250", ".25").replace("12:12:12", "12:12:12Z")
    assert read(tmp_path, text)[0].instances[0, [0, 2]].tolist() == [DATES_IN_WEKA[0][0], 25]
