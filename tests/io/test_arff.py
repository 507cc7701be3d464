import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mi_prob as mi
from tests.support import SHARED, needs_shared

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
