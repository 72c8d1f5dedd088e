"""The path that most users take: real photographs, through a pretrained frozen backbone, to tags."""

import numpy as np
from sklearn.metrics import average_precision_score, f1_score

import pclp_jax

CLASSES = ("aeroplane", "bird", "car", "cat", "dog", "train")
EACH = 12  # Pictures of each class in each split.


def voc(root, split, each=EACH):
    """The first pictures of each class, and which of the classes each has."""
    lists = [np.loadtxt(root / f"ImageSets/Main/{name}_{split}.txt", str) for name in CLASSES]
    labels = np.column_stack([lines[:, 1] == "1" for lines in lists])
    rows = np.unique([np.flatnonzero(column)[:each] for column in labels.T])
    return [root / f"JPEGImages/{name}.jpg" for name in lists[0][rows, 0]], labels[rows]


def test_a_few_labelled_photographs_give_good_tags_on_new_ones(shared_data, optimized, tmp_path):
    root = shared_data / "VOCdevkit/VOC2007"
    (pictures, labels), (new_pictures, truth) = voc(root, "train"), voc(root, "val")
    given = labels.astype(float)
    given[1::2] = np.nan
    pclp_jax.MultiLabelClassifier(settings={"backbone.image_size": 112}).fit(pictures, given).save(tmp_path / "model")

    model = pclp_jax.load(tmp_path / "model")
    # Chance is 0.17 on both. With these 36 labelled pictures they were measured at 0.83 and 0.77.
    assert average_precision_score(truth, model.predict_proba(new_pictures)) > 0.78
    assert f1_score(truth, model.predict(new_pictures), average="macro") > 0.68


def test_the_real_tagger_needs_only_the_names(shared_data, optimized):
    pictures, truth = voc(shared_data / "VOCdevkit/VOC2007", "val", each=5)
    tagger = pclp_jax.MultiLabelClassifier("tagger", classes=list(CLASSES)).fit(pictures)
    assert average_precision_score(truth, tagger.predict_proba(pictures)) > 0.9  # Chance is 0.17.
    assert f1_score(truth, tagger.predict(pictures), average="macro") > 0.75
