import contextlib
import os

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pclp_jax.data.table import dense
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, read_dataset
from tests.support import NAN, picture, write

X, Y = [[0.5, 1200], [-1.25, 3], [2, NAN]], [[1, 0], [0, 1], [NAN, NAN]]
CSV = "height,mass,cat,dog\n0.5,1200,1,0\n-1.25,3,0,1\n2,,,\n"
ARFF = "@relation 'pets: -C -2'\n@attribute height real\n@attribute 'mass' numeric\n"
ARFF += "@attribute cat {0,1}\n@attribute dog {0,1}\n@data\n"


@pytest.mark.parametrize(
    ("name", "rows", "features", "classes", "per_row"),
    [
        ("partial/YeastBP.mat", 6139, 6139, 217, 5.537),
        ("partial/YeastCC.mat", 6139, 6139, 50, 1.348),
        ("partial/YeastMF.mat", 6139, 6139, 39, 1.005),
        ("partial/mirflickr.mat", 5000, 100, 7, 1.771),
        ("clean/corel5k.mat", 5000, 499, 374, 3.522),
        ("clean/rcv1subset1_top944.mat", 6000, 944, 101, 2.880),
        ("clean/Corel16k001.mat", 13766, 500, 153, 2.859),
        *(
            (name, 593, 72, 6, 1.868)
            for name in ("clean/emotions.mat", "formats/emotions.arff", "formats/emotions_v73.mat")
        ),
        *((name, 2417, 103, 14, 4.237) for name in ("clean/yeast.mat", "formats/yeast.arff")),
        *((name, 978, 1449, 45, 1.245) for name in ("clean/medical.mat", "formats/medical.arff")),
        ("formats/flags.arff", 194, 19, 7, 3.392),
        ("formats/Music.arff", 592, 71, 6, 1.870),
        ("formats/Music_missing_classes.arff", 592, 71, 6, NAN),
        ("formats/yeast_train.svm", 1500, 103, 14, 4.228),
    ],
)
def test_real_tables(shared_data, name, rows, features, classes, per_row):
    dataset = read_dataset(shared_data / "tables" / name)
    # A nominal attribute has a column "name=value" for each of its values.
    found = (
        len({column.partition("=")[0] for column in dataset.columns})
        if "flags" in name
        else dataset.train.inputs.matrix.shape[1]
    )
    assert (len(dataset.train), found, len(dataset.classes)) == (rows, features, classes)
    np.testing.assert_allclose(dataset.train.targets.sum() / rows, per_row, atol=6e-4)
    assert (dataset.train.truth is not None) == name.startswith("partial")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", CSV),
        ("t.csv", f"```csv\n{CSV}```\n"),
        ("t.csv", "Pets\n\n" + CSV.replace(",", ";").replace(".", ",").replace("1200", "1.200,0")),
        ("t.tsv", CSV.replace(",", "\t").replace("1200", "1,200.0")),
        ("t.csv", "id,height,mass,tags\np,0.5,1200,cat\nq,-1.25,3,dog\nr,2,NA,?\n"),
        ("t.arff", ARFF + "0.5,1200,1,0\n% a comment\n-1.25, 3, '0', 1\n2,?,?,?\n"),
        ("t.arff", ARFF + "{0 0.5,1 1200,2 1}\n{0 -1.25, 1 3, 3 1}\n{0 2,1 ?,2 ?,3 ?}\n"),
    ],
)
def test_text_formats_agree(tmp_path, name, text):
    dataset = read_dataset(write(tmp_path / name, text))
    assert (dataset.classes, dataset.columns) == (("cat", "dog"), ("height", "mass"))
    np.testing.assert_array_equal(dataset.train.inputs.matrix, X)
    np.testing.assert_array_equal(dataset.train.labels, Y)


def test_array_formats_agree(tmp_path):
    np.savez(tmp_path / "t.npz", X=X, Y=Y, classes=["cat", "dog"])
    arrays = {
        "data": scipy.sparse.csc_array(np.array(X)),
        "candidate_labels": 2 * np.array(Y).T - 1,
        "classes": ["cat", "dog"],
    }
    scipy.io.savemat(tmp_path / "t.mat", arrays)
    for dataset in map(read_dataset, tmp_path.iterdir()):
        assert dataset.classes == ("cat", "dog")
        np.testing.assert_array_equal(dataset.train.inputs.matrix, X)
        np.testing.assert_array_equal(dataset.train.labels, Y)


def test_libsvm_lines_up_with_a_models_features(tmp_path):
    path = write(tmp_path / "t.svm", "0,2 1:1 3:2\n 2:5\n")
    assert dense(read_dataset(path).train.inputs.matrix).tolist() == [[1, 0, 2], [0, 5, 0]]
    assert read_dataset(path).train.labels.tolist() == [[1, 1], [0, 0]]
    assert dense(read_dataset(path, Options(width=4)).train.inputs.matrix).tolist() == [[1, 0, 2, 0], [0, 5, 0, 0]]
    assert dense(read_dataset(write(path, "0 0:7 1:1\n")).train.inputs.matrix).tolist() == [[7, 1]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", CSV.replace("-1.25", "tall"), "line 3, height: 'tall'"),
        ("t.csv", CSV.replace("1200", "inf"), "feature 2 of row 1 is infinite"),
        ("t.csv", "a,b,c\n0,1,1\n1,0,1\n", "data.label_columns"),
        ("t.arff", ARFF + "1,2,1\n", "line 7: it has 3 values"),
        ("t.svm", "0 1:1\n0 1:x\n", "line 2"),
        ("t.mat", "not MATLAB", "damaged"),
    ],
)
def test_mistakes_are_explained(tmp_path, name, text, message):
    with pytest.raises(UserError, match=message):
        read_dataset(write(tmp_path / name, text))


def test_no_pickle_is_loaded(tmp_path):
    np.savez(tmp_path / "t.npz", X=np.array([{}], object), Y=Y)
    with pytest.raises(UserError, match="pickle"):
        read_dataset(tmp_path / "t.npz")


SAMPLES = {
    "t.csv": CSV,
    "t.arff": ARFF + "0.5,1200,1,0\n{0 -1.25, 3 1}\n",
    "t.svm": "0,2 1:1 3:2\n1 2:5\n",
    "photos/marks.csv": "file,cat,dog,split\na.jpg,1,0,train\nb.jpg,x,,test\n",
    "photos/tags.csv": 'file,tags\na.jpg,"cat, dog"\nb.jpg,none\n',
    "photos/coco.json": '{"images":[{"id":1,"file_name":"a.jpg"}],'
    '"annotations":[{"image_id":1,"category_id":2}],"categories":[{"id":2,"name":"c"}]}',
    "yolo/labels/a.txt": "0 .5 .5 .1 .1\n1 .2 .2 .1 .1\n",
    "voc/Annotations/a.xml": "<annotation><object><name>cat</name><difficult>0</difficult></object></annotation>",
}
PIECES = [
    *(bytes([c]) for c in b",;\t\n\"'{}[]?:-.019e \0\xff"),
    b"",
    b"nan",
    b"9" * 30,
    b"@data",
    b"file",
    b"tags",
    b"a.jpg",
]
EDITS = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 12), st.sampled_from(PIECES)), max_size=5)


@pytest.mark.parametrize("name", SAMPLES)
@settings(
    max_examples=int(os.environ.get("PCLP_FUZZ", 60)), derandomize=True, database=None, deadline=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
@given(edits=EDITS)
def test_any_file_gives_a_data_set_or_a_clear_error(tmp_path, name, edits):
    path = write(tmp_path / name, "")
    for image in ("photos/a.jpg", "photos/b.jpg", "yolo/images/a.jpg", "voc/JPEGImages/a.jpg"):
        if not (tmp_path / image).exists():
            picture(tmp_path / image)
    data = SAMPLES[name].encode()
    for start, length, piece in edits:
        data = data[: start % (len(data) + 1)] + piece + data[start % (len(data) + 1) + length :]
    path.write_bytes(data)
    with contextlib.suppress(UserError) if edits else contextlib.nullcontext():
        dataset = read_dataset(tmp_path / name.partition("/")[0], Options(labels=str(path) * name.startswith("photos")))
        assert dataset.train.labels.shape == (len(dataset.train), len(dataset.classes))
        assert np.isin(np.nan_to_num(dataset.train.labels), (0, 1)).all()


def test_full_width_numbers_are_read_and_superscripts_are_not_taken_for_digits(tmp_path):
    text = "a,b,label_x\n{},2,1\n3.5,4,0\n"
    assert (
        read_dataset(write(tmp_path / "t.csv", text.format("\uff0d\uff11\uff0e\uff15"))).train.inputs.matrix[0, 0]
        == -1.5
    )
    with pytest.raises(UserError, match="is not a number"):
        read_dataset(write(tmp_path / "t.csv", text.format("10²")))
