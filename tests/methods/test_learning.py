"""Each stage of training learns. The closed-form start is taken away, since it would pass these tests by itself.

Every case is also run with its stage skipped, and must then fail.
"""

import numpy as np
import pytest

from pclp_jax import scm
from pclp_jax.methods import METHODS, start
from pclp_jax.training.loop import Loop
from tests.support import fit

LEARNED, CHANCE = 80, 50  # mAP. A model that knows nothing has about 30.
# The first pseudo-labels are noise, so labelled rows fill most of each batch.
FROM_NOTHING = {
    "data.labeled_fraction": 0.6,
    "links": False,
    "train": {"head_rate": 0.01, "dropout": 0, "labeled_batch": 56, "unlabeled_batch": 8},
}
RULES = [name for name, kind in METHODS.items() if ".semi." in kind.__module__]


@pytest.fixture(autouse=True)
def no_closed_form(monkeypatch):
    monkeypatch.setattr(start, "_has_features", lambda task: False)
    fitted = start.linear_variables
    monkeypatch.setattr(start, "linear_variables", lambda task, kernel, bias: fitted(task, 0 * kernel, 0 * bias))


@pytest.fixture
def with_and_without(table, monkeypatch):
    """Fits twice, the second time with the stage of that name, or with None every stage, making no step."""

    def both(stage, **changes):
        changes, run = FROM_NOTHING | changes, Loop.run
        trained = fit(table, **changes)
        with monkeypatch.context() as patched:
            patched.setattr(
                Loop, "run", lambda loop, each: each.state if stage in (None, each.name) else run(loop, each)
            )
            return trained, fit(table, **changes)

    return both


@pytest.mark.parametrize("method", ["asl", "bce"])
def test_the_warm_up(method, with_and_without):
    (_, learned), (_, skipped) = with_and_without("warmup", method=method, **{"train.warmup_epochs": 10})
    assert learned["mAP"] > LEARNED and skipped["mAP"] < CHANCE


@pytest.mark.parametrize("method", RULES)
def test_a_rules_own_stage(method, with_and_without):
    changes = {"train.warmup_epochs": 0, "train.epochs": 8, **({"dicap.final_epochs": 0} if method == "dicap" else {})}
    (_, learned), (_, skipped) = with_and_without("train", method=method, **changes)
    assert learned["mAP"] > LEARNED and skipped["mAP"] < CHANCE


@pytest.mark.parametrize("method", ["pard", "pml_md", "pml_gan", "upml_hl", "upml_rl"])
def test_the_methods_for_candidates(method, with_and_without):
    # Their own rates are meant for a start that is good already.
    rate = {"pard": "train.head_rate", "pml_gan": "pml_gan.predictor_rate"}.get(method, f"{method}.rate")
    changes = {rate: 0.01, f"{method}.epochs": 30, "pard.refit": 0}
    (_, learned), (_, skipped) = with_and_without(None, method=method, **changes)
    if method in ("pml_md", "upml_rl"):  # Their losses rank the labels within a row, and mAP ranks the rows.
        assert learned["ranking_loss"] < 0.1 and skipped["ranking_loss"] > 0.4
    else:
        assert learned["mAP"] > LEARNED and skipped["mAP"] < CHANCE


@pytest.mark.parametrize(
    ("stage", "epochs"),
    [("warmup", "train.warmup_epochs"), ("adversarial", "pclp.epochs"), ("predictor", "train.epochs")],
)
def test_each_stage_of_pclp(stage, epochs, with_and_without):
    only = {"train.warmup_epochs": 0, "pclp.epochs": 0, "train.epochs": 0, "pclp.predictor": "same"} | {epochs: 10}
    (_, learned), (_, skipped) = with_and_without(stage, method="pclp", **only)
    assert learned["mAP"] > LEARNED and skipped["mAP"] < CHANCE


def test_the_predictor_learns_from_soft_labels_alone(table, tmp_path, with_and_without):
    fit(table, method="asl", **FROM_NOTHING)[0].model.save(tmp_path / "guide")
    changes = {"pclp": {"guide": str(tmp_path / "guide"), "guide_share": 1, "epochs": 0}, "train.epochs": 8}
    (_, learned), (_, skipped) = with_and_without("predictor", **changes, **{"data.labeled_fraction": 0})
    assert learned["mAP"] > LEARNED and skipped["mAP"] < CHANCE


def test_the_adversarial_stage_moves_the_prior_towards_the_classifier(with_and_without):
    """The prior starts with logits around 0, and the classifier finds most labels absent."""
    changes = {"pclp": {"prior_start": "random", "epochs": 40, "rate": 0.01}, "train.epochs": 0}
    (learned, _), (skipped, _) = with_and_without("adversarial", **changes)
    means = [np.mean(scm.transform(each.fit.prior, np.zeros(4))) for each in (learned, skipped)]
    assert means[0] < -0.3 < -0.01 < means[1]
