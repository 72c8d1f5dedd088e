"""Each method's rule, on cases small enough to work out on paper."""

import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, logit

from pclp_jax import losses
from pclp_jax.methods import METHODS, label_noise
from pclp_jax.methods.adversarial import predictor
from pclp_jax.methods.baselines.partial import fpml, pml_md, pml_ni, upml
from pclp_jax.methods.baselines.semi import d2l, dicap, drml, freematch
from pclp_jax.methods.closed_form import affine_prior
from pclp_jax.methods.rule import BatchOutputs
from pclp_jax.numerics.linear import principal_axes
from tests.support import NAN

SCORES = np.array([[3.0, 3.0, -1.0], [-2.0, 0.0, 1.5]])
LABELS = np.array([[1, 1, 0], [1, 0, 0], [NAN] * 3])


def seen(strong, labels, weak=None, **outputs):
    strong = jnp.array(strong, float)
    return BatchOutputs(
        jnp.arange(len(strong)),
        jnp.array(labels, float),
        {"logits": strong, **outputs},
        {"logits": jnp.array(weak or 0.0)},
    )


def softplus(x):
    return np.logaddexp(0, x)


def test_instance_rules():
    assert METHODS["top1"]().label(SCORES, LABELS, {})["targets"].tolist() == [[1, 0, 0], [0, 0, 1]]
    assert METHODS["topk"]().label(SCORES, LABELS, {})["targets"].tolist() == [[1, 1, 0], [0, 1, 1]]  # ceil(1.5)
    # An ASL score of 0.8, the logit 1.39, stands for one half.
    assert METHODS["iat"]().label(np.array([[1.3, 1.5]]), LABELS, {})["targets"].tolist() == [[0, 1]]


def test_cap_counts_by_rank():
    labels = np.array([[1, 0, 1], [0, 0, 1], [0, 0, 0], [0, 0, 0]])
    scores = np.column_stack([np.arange(8.0), np.arange(8.0), np.zeros(8)])
    found = METHODS["cap"](positive_share=0.5).label(scores, labels, {})
    assert found["targets"].T.tolist() == [[0] * 6 + [1, 1], [0] * 8, [1] * 4 + [0] * 4]
    assert found["weights"][:, 0].tolist() == [1] * 5 + [0, 0, 1]  # floor(0.998 * 6) negatives, and 1 positive.


def test_adsh_admits_the_same_share_of_both_sides():
    # Two of four negatives pass 0.95, so the surer of the two positives is kept.
    scores = np.array([[-5.0], [-5], [0.8], [1.0], [1.6], [2.0]])
    found = METHODS["adsh"]().label(scores, np.array([[0], [0], [1]]), {"minority": np.array([0.95])})
    assert found["targets"].ravel().tolist() == [0, 0, 0, 0, 1, 1]
    assert found["weights"].ravel().tolist() == [1, 1, 0, 0, 0, 1]


def test_large_loss_rules():
    batch = seen([[5.0, 0.0], [2.0, -1.0], [1.0, 0.0]], [[0, 1], [NAN, NAN], [NAN, NAN]])
    memory = {"share": 0.25, "corrected": jnp.zeros((3, 2), bool)}
    rest = softplus(np.array([5, 0, -1, 1, 0])).sum()
    assert 3 * METHODS["ll_r"]().loss(batch, memory).value == pytest.approx(rest)
    assert 3 * METHODS["ll_ct"]().loss(batch, memory).value == pytest.approx(rest + softplus(-2))
    first = METHODS["ll_cp"]().loss(batch, memory).memory
    assert first["corrected"].tolist() == [[0, 0], [1, 0], [0, 0]]
    assert METHODS["ll_cp"]().loss(batch, first).memory["corrected"].tolist() == [[0, 0], [1, 0], [1, 0]]
    task = types.SimpleNamespace(
        config=types.SimpleNamespace(train=types.SimpleNamespace(epochs=5)), has_only_positives=False
    )
    assert [METHODS["ll_r"](0.08).refresh(task, None, {}, e)["share"] for e in (0, 1, 4)] == pytest.approx(
        [0, 0.02, 0.08]
    )


@pytest.mark.parametrize(
    ("method", "flagged"), [("ll_r", [0, 2, 4, 18]), ("ll_ct", [0, 2, 4, 18]), ("ll_cp", [0, 1, 1, 1])]
)
def test_with_a_single_positive_the_large_loss_rules_follow_their_authors_schedule(method, flagged):
    """They flag 0.2% of a batch's 1,000 entries for each epoch that has passed. LL-Cp adds 0.1% in each."""
    labels = np.where(np.arange(10) == 0, 1, np.full((100, 10), NAN))
    batch, rule = seen(np.random.default_rng(0).normal(size=labels.shape), labels), METHODS[method]()
    task = types.SimpleNamespace(labels=labels, has_only_positives=True)
    found = [rule.flag(batch, rule.refresh(task, None, {}, epoch), batch.unknown).sum() for epoch in (0, 1, 2, 9)]
    assert found == flagged


def test_role_pulls_the_network_and_the_table_together():
    labels, rule = np.array([[1, NAN], [NAN, NAN]], np.float32), METHODS["role"](rate=0.1)
    memory = rule.memory(types.SimpleNamespace(labels=labels, tags_per_row=1.5))
    memory["estimates"] = logit(np.array([[0.75, 0.25], [0.5, 0.5]], np.float32))
    batch = seen([[0.0, 0.0]], labels[:1])
    loss = rule.loss(batch, memory)
    # Each side expects one positive, so its regulariser is ((1 - 1.5) / 2) ** 2.
    of_network, of_table = 1.5 * np.log(2) + 1 / 16, -np.log(0.75) / 2 - np.log(0.75 * 0.25) / 2 + 1 / 16
    assert loss.value == pytest.approx((of_network + of_table) / 2, abs=1e-5)
    np.testing.assert_allclose(loss.memory["estimates"] - memory["estimates"], [[0.1, 0.1], [0, 0]], atol=1e-4)
    gradient = jax.grad(lambda z: rule.loss(batch._replace(strong={"logits": z}), memory).value)(batch.logits)
    np.testing.assert_allclose(gradient, (np.array([[-0.5 - 0.25, 0.25]]) / 2 - 1 / 16) / 2, atol=1e-6)


def test_plc_averages_over_sure_entries_and_an_empty_mask_adds_nothing():
    rule, labels = METHODS["plc"](), [[1, 1, 1], [NAN] * 3]
    value = rule.loss(seen([[0, 0, 0], [2, 9, 0]], labels, [[0, 0, 0], [4, 1.39, -4]]), {}).value
    assert value == pytest.approx(0.693147 + (0.126928 + 0.024515) / 2, abs=1e-5)
    unsure = seen(np.zeros((2, 3)), labels, [[1.39] * 3] * 2)
    value, gradient = jax.value_and_grad(lambda z: rule.loss(unsure._replace(strong={"logits": z}), {}).value)(
        unsure.logits
    )
    assert value == pytest.approx(0.693147)
    assert (gradient[1] == 0).all()


def test_freematch_moves_its_averages_and_thresholds():
    halves = np.full((1, 2), 0.5)
    memory = {"confidence": np.array([[0.9]]), "probability": halves, "histogram": halves}
    batch = seen(np.zeros((3, 1)), [[NAN]] * 3, [[-9.0], [-9.0], [1.2]])  # Probabilities 0, 0 and q.
    q = float(losses.asymmetric_probability(1.2))
    loss = METHODS["freematch"](momentum=0.5).loss(batch, memory)
    np.testing.assert_allclose(loss.memory["confidence"], [[(0.9 + 1 - q / 3) / 2]], atol=1e-6)
    np.testing.assert_allclose(loss.memory["histogram"], [[0.75, 0.25]], atol=1e-6)
    assert loss.value == pytest.approx(2 * 0.024515 / 3, abs=1e-6)  # The third is dropped, and fairness skipped.
    logits = jnp.array([[-9.0], [2.0]])
    mean = float(losses.asymmetric_probability(2.0)) / 2
    assert freematch.fairness(logits, jnp.ones((2, 1), bool), memory) == pytest.approx(
        np.log(mean * (1 - mean)) / 2, abs=1e-5
    )


def test_drml_losses_and_admission():
    outputs = {
        name: logit(np.array(values))
        for name, values in {"first": [[0.5], [0.9]], "second": [[0.7], [0.91]], "logits": [[0.8], [0.6]]}.items()
    }
    assert drml.classifier_loss(outputs, jnp.array([[1], [NAN]])) == pytest.approx(0.25 + 0.09 + 0.2 * 0.04)
    assert drml.discrepancy(outputs, jnp.array([[True], [True]])) == pytest.approx(0.105, abs=1e-6)
    memory = METHODS["drml"]().admit(
        outputs, np.array([0, 2]), {"moved": np.zeros(3, bool), "targets": np.zeros((3, 1))}
    )
    assert memory["moved"].tolist() == [0, 0, 1]
    assert memory["targets"][2] == pytest.approx(0.6)


def test_d2l_thresholds_and_its_separate_heads():
    scores, labels = np.array([[0.9, 0.7, 0.605, 0.3, 0.2]] * 2).T, np.array([[1, 1, 0, 0, 1], [0] * 5]).T
    np.testing.assert_array_equal(d2l.adaptive_thresholds(scores, labels, 0.5), [0.61, NAN])

    def loss(generator, utiliser):
        batch = seen(np.zeros((2, 1)), [[1], [NAN]], [[3.0], [3.0]], generator=generator, utiliser=utiliser)
        return METHODS["d2l"]().loss(batch, {"thresholds": 0.5, "usable": True}).value

    by_generator, by_utiliser = jax.grad(loss, (0, 1))(*jnp.zeros((2, 2, 2, 1)))
    assert by_generator[..., 0].tolist() == [[-0.25, 0]] * 2
    assert by_utiliser[..., 0].tolist() == [[0, -0.25]] * 2


def test_dicap_weights_thresholds_and_contrast():
    curve = dicap.reliability(np.array([0.12, 0.12, 0.52, 0.52, 0.92]), np.array([0, 1, 0, 0, 1.0]))
    assert curve[[0, 2, 10, 19]].tolist() == [0.25, 0.25, 0.25, 1]
    assert dicap.midrange(np.array([[0.2, 0.1], [0.8, 0.1], [0.3, 0.1]]), np.array([[1, 0]] * 3, bool), 2).tolist() == [
        0.5,
        2,
    ]
    embeddings = jnp.eye(3)[:, None]
    assert dicap.contrast(embeddings, embeddings, jnp.array([[1], [1], [0]], bool), 1) == pytest.approx(
        2 * softplus(-1)
    )
    assert dicap.contrast(embeddings, embeddings, jnp.zeros((3, 1), bool)) == 0
    batch = seen(np.zeros((3, 1)), [[NAN]] * 3, [[3.0], [0.0], [-3.0]], embeddings=embeddings)
    batch.weak["embeddings"] = embeddings
    value = METHODS["dicap"]().loss(batch, {"reliability": np.full(20, 0.8), "upper": 0.7, "lower": 0.3}).value
    assert 3 * value == pytest.approx(0.8 * 0.693147 + 0.2 * 0.024515, abs=1e-5)


def test_the_predictor_weighs_soft_labels_by_alpha_and_they_keep_the_frequency():
    batch, memory = (seen([[0.0], [2.0], [2.0]], [[1], [NAN], [NAN]]), {"alpha": 0.1, "targets": jnp.full((3, 1), 0.5)})
    assert predictor.Predictor("bce", 0).loss(batch, memory).value == pytest.approx(
        softplus(0) + 0.1 * (softplus(2) - 1)
    )
    labels = (np.arange(400) < 100)[:, None] * 1.0
    assert expit(predictor.matched_logits(np.linspace(-3, 9, 50)[:, None], labels, "asl", 2)).mean() == pytest.approx(
        0.25, abs=1e-3
    )


def test_the_posterior_mode_borrows_from_a_correlated_label():
    covariance = np.array([[1, 0.8], [0.8, 1]])
    mode = np.array([1.0, 0]) @ affine_prior.posterior_mode(np.linalg.inv(covariance), 1)
    np.testing.assert_allclose(mode, np.array([1.36, 0.8]) / 3.36, atol=1e-6)


@pytest.mark.parametrize("risk", [upml.hamming_risk, upml.ranking_risk])
@pytest.mark.parametrize("margin", list(upml.MARGINS))
def test_upml_risks_are_unbiased(risk, margin):
    y, rate, scores = (np.array([[1.0, 0, 1, 0]]), np.array([0.1, 0.3, 0.5, 0.6]), np.array([[0.3, -1.2, 2.0, 0.4]]))
    every = np.array(list(itertools.product([0.0, 1.0], repeat=4)))
    present = y + (1 - y) * rate
    u = label_noise.unbiased_labels(every, rate)
    expectation = np.where(every == 1, present, 1 - present).prod(axis=1) @ risk(
        scores.repeat(16, 0), u, 1 - u, upml.MARGINS[margin]
    )
    assert expectation == pytest.approx(float(risk(scores, y, 1 - y, upml.MARGINS[margin])[0]), abs=1e-5)


def test_the_noise_rate_is_found_from_candidates_alone():
    rng = np.random.default_rng(0)
    logits = rng.normal(-3, 4, (5000, 4))
    candidates = (rng.random(logits.shape) < expit(logits)) | (rng.random(logits.shape) < 0.25)
    np.testing.assert_allclose(label_noise.estimate(logits / 2, candidates * 1.0).rate, 0.25, atol=0.03)


def test_pml_md_trusts_the_candidate_that_validation_would_raise():
    assert pml_md.ranking_loss(jnp.array([[0.5, 0, 2]]), jnp.array([[1.0, 0, 0]])) == pytest.approx((0.5 + 2.5) / 2)
    found = pml_md.confidences(jnp.zeros((1, 3)), jnp.array([[1.0, -2, 3]]), jnp.array([[1.0, 1, 0]]))
    assert found.tolist() == [[1, 0, 0]]


def test_pml_ni_reaches_the_minimum_of_its_objective():
    rng, method = np.random.default_rng(0), METHODS["pml_ni"](ridge=2, rank=3, sparsity=1, iterations=2000)
    x, s = (a - a.mean(axis=0) for a in (rng.normal(size=(40, 5)), rng.random((40, 3))))

    def objective(u, v):
        fit = ((s - x @ (u + v)) ** 2).sum() / 2 + ((u + v) ** 2).sum()
        return fit + 3 * np.linalg.norm(u, "nuc") + np.abs(v).sum()

    u, v = method.split(x, s, principal_axes(x, np.zeros(5)))
    assert np.abs(u + v).max() > 0.01
    assert all(objective(u, v) < objective(u + a, v + b) + 1e-4 for a, b in rng.normal(0, 0.003, (200, 2, 5, 3)))
    assert pml_ni.shrink(np.array([-3, 0.5, 2]), 1).tolist() == [-2, 0, 1]


def test_every_turn_of_fpml_lowers_its_objective():
    rng = np.random.default_rng(0)
    x, s = rng.normal(size=(50, 6)).astype(np.float32), (rng.random((50, 5)) < 0.4).astype(np.float32)
    z = principal_axes(x, x.mean(axis=0)).project(x)

    def objective(g, a, b, w):
        denoised = g @ a.T
        return sum(
            (error**2).sum() for error in (s - denoised, z - g @ b.T, denoised - denoised.mean(0) - z @ w, 10**0.5 * w)
        )

    assert (np.diff([objective(*factors) for factors in fpml.Fpml().factorize(z, s, rng)]) < 1e-3).all()


def test_particle_keeps_the_candidate_that_the_neighbours_share():
    x = np.array([[1, 0], [1, 0.1], [1, 0.2], [1.1, 0.1], [0, 1], [0.1, 1], [0.2, 1], [0.1, 1.1]])
    s = np.array([[1, 1], [1, 0], [1, 0], [1, 0], [0, 1], [1, 1], [0, 1], [0, 1]], float)
    assert METHODS["particle_vls"](neighbors=3).credible(x, s).tolist() == [[1, 0]] * 4 + [[0, 1]] * 4
