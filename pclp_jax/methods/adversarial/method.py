"""PCLP (Liu et al., ICML 2024), Algorithm 1: a classifier S trains against a causal prior, and teaches a predictor."""

import dataclasses
import math

import jax
import numpy as np
from scipy.special import expit, logit

from pclp_jax import scm
from pclp_jax.errors import UserError
from pclp_jax.methods import start
from pclp_jax.methods.adversarial import direct_start, heads
from pclp_jax.methods.adversarial.predictor import MosaicStep, OnePassStep, Predictor, matched_logits, with_quarters
from pclp_jax.methods.adversarial.settings import PclpSettings
from pclp_jax.methods.adversarial.step import AdversarialStep
from pclp_jax.methods.base import GUIDE_CHECKPOINT, FitResult, Method, Stage, State, Task
from pclp_jax.methods.baselines.supervised import Asl, Bce
from pclp_jax.methods.rule import RuleStep, warm_up
from pclp_jax.nets import sagan
from pclp_jax.nets.network import Network, Variables
from pclp_jax.numerics import calibration
from pclp_jax.train_state import TrainState
from pclp_jax.training.optimizer import Optimizer

# The rows to which the prior is first fitted: enough for its quantiles, and few where each is a pass through a trunk.
_PRIOR_PICTURES, _PRIOR_VECTORS = 256, 2048
_SUREST = 1e-6  # A guide's probabilities are kept this far from 0 and 1, so that they have logits.

_fit_prior = jax.jit(scm.fit, static_argnums=(1, 2))


@dataclasses.dataclass(frozen=True)
class Pclp(PclpSettings, Method):
    """PCLP: a supervised warm-up of the classifier S, the adversarial stage, and the predictor's stage."""

    @property
    def needs_labels(self) -> bool:  # type: ignore[override]
        """Whether labels are needed. The tagger or another run's model, as the guide, can stand in for them."""
        return self.guide in ("", "pclp_direct")

    def faults(self) -> list[str]:
        return ["mosaics needs pclp.passes=joint"] if self.mosaics and self.passes == "authors" else []

    def fit(self, task: Task) -> FitResult:
        if self.passes == "authors" and task.config.train.labeled_view != "weak":
            raise UserError("pclp.passes=authors needs train.labeled_view=weak.")
        step = self.step(task)
        variables = self._start(task, step.encoder, purpose=0)
        self._compile_ahead(task, step, variables)
        stages = {"start": (step.encoder, variables)}
        if task.config.train.warmup_epochs and len(task.labeled) and not self._starts_as_direct(task):
            variables = warm_up(task, Asl() if self.loss == "asl" else Bce(), step.encoder, variables)
            stages["warmup"] = step.encoder, variables
        encoder, generator = step.optimizer.start(variables, 1), None
        if self.epochs:
            encoder, generator = self._train_adversarially(task, step, variables)
            stages["adversarial"] = step.encoder, encoder.average
        network, variables = self._train_predictor(task, step.encoder, encoder)
        if task.config.train.epochs:
            stages["predictor"] = network, variables
        result = FitResult(network, variables, self.loss, stages=stages)
        if generator:
            details = jax.device_get(step.details(generator, task.key(2)))
            result = dataclasses.replace(result, details=details, prior=generator["params"]["prior"])
        if len(task.labeled):
            return result
        # With no label at all, the guide says how frequent each class is.
        scores = task.score(network, variables, task.unlabeled_rows)
        curve = calibration.calibrate(scores, self._guided_labels(task), self.loss, None)
        return dataclasses.replace(result, scores=scores, calibration=curve)

    def step(self, task: Task) -> AdversarialStep:
        """The adversarial step for the task's inputs: SAGAN for pixels, and MLPs for vectors."""
        trunk, shape = task.network.trunk, task.source.row_shape
        if trunk:
            side = self.resolution or sagan.resolution(shape[0])
            shape = (side, side, 3)
        options = (self.width, trunk.dtype, trunk.remat, trunk.form) if trunk else (self.width,)
        patch_fields = direct_start.patch_fields(task) if self._starts_as_direct(task) else {}
        head = heads.ENCODER_HEADS[self.head](task.network.classes, self.head_width, self.latent, **patch_fields)
        optimizer = task.optimizer()
        gan_optimizer = Optimizer(
            self.rate, accumulate=optimizer.accumulate, beta1=self.beta1, cycle_beta1=optimizer.cycle_beta1
        )
        return AdversarialStep(
            self,
            self._network(task, head),
            sagan.Generator(shape, *options),
            sagan.Discriminator(*options),
            optimizer,
            gan_optimizer,
            self._labeled_first(task, self.labeled_batch),
        )

    def predictor_network(self, task: Task) -> Network:
        """The network of the predictor f."""
        if self.predictor == "same":
            return self.step(task).encoder
        if self._starts_as_direct(task):
            return self._network(task, heads.PatchLinear(task.network.classes, **direct_start.patch_fields(task)))
        return task.network if self.head == "ridge" else self._network(task, heads.RandomLinear(task.network.classes))

    def predictor_step(self, task: Task, network: Network) -> RuleStep:
        """The step of the predictor's stage."""
        rule = Predictor(self.loss, self.consistency)
        labeled = self._labeled_first(task, task.config.train.labeled_batch)
        optimizer = task.optimizer(trunk_learning_rate=self.predictor_rate or task.config.train.rate)
        if labeled is not None:
            return OnePassStep(rule, network, optimizer, labeled)
        if self.mosaics and network.trunk:
            return MosaicStep(rule, network, optimizer, self.mosaics)
        return RuleStep(rule, network, optimizer)

    def _starts_as_direct(self, task: Task) -> bool:
        is_asked = self.guided_start == "pclp_direct" and self.head == "ridge"
        return is_asked and bool(self.guide) and task.pretrained is not None

    def _labeled_first(self, task: Task, batch: int) -> int | None:
        """The labelled rows of one step, where the authors' passes need to know them."""
        if self.passes == "joint" or not self.consistency or not len(task.unlabeled_rows):
            return None
        return math.ceil(batch / task.config.train.accumulate) if len(task.labeled) else 0

    def _network(self, task: Task, head: heads.Head) -> Network:
        raw = self.head != "ridge" and task.network.trunk is not None
        return task.network.clone(head=head, scaling="none" if raw else task.network.scaling)

    def _start(self, task: Task, network: Network, purpose: int) -> Variables:
        if self.head != "ridge":
            variables = start.init_variables(task, network, purpose)
            return variables if network.trunk else {**variables, "scaling": task.scaled[0]}
        if self._starts_as_direct(task):
            fitted = task.runner.remember("direct_start", lambda: self._fit_direct(task))
            return direct_start.copy_of(fitted, task, network, self.loss, purpose)
        if self.guide:
            guided = dataclasses.replace(task, labels=self._guided_labels(task))
            return start.initial(guided, network, self.loss, purpose, name="guided_start")
        return start.initial(task, network, self.loss, purpose)

    def _fit_direct(self, task: Task) -> dict[str, np.ndarray]:
        if self.guide == "pclp_direct":
            return direct_start.fit(task, None)
        tags = direct_start.likeliest_tags(self._guided_labels(task))
        return direct_start.fit(task, np.where(np.isnan(task.labels), tags, task.labels))

    def _guided_labels(self, task: Task) -> np.ndarray:
        """The labels, with the guide's probabilities in their unknown entries."""
        guide = task.runner.remember(GUIDE_CHECKPOINT, lambda: {"probabilities": task.guide(self.guide)})
        return np.where(np.isnan(task.labels), guide["probabilities"], task.labels).astype(np.float32)

    def _random_prior(self, task: Task) -> scm.Params | None:
        if task.config.prior == "none":
            return None
        return scm.init(task.key(4), task.network.classes, self.pieces, task.config.prior == "factorized")

    def _starting_prior(self, task: Task, network: Network, encoder: Variables) -> scm.Params | None:
        if task.config.prior == "none" or self.prior_start == "random":
            return self._random_prior(task)
        # A fit to what S now says, with S's own noise, so that the adversary's first verdicts are not noise.
        count = _PRIOR_PICTURES if network.trunk else _PRIOR_VECTORS
        rows = np.random.default_rng(task.config.seed).permutation(len(task.labels))[:count]
        logits = task.runner.remember("warm_scores", lambda: {"logits": task.score(network, encoder, rows)})["logits"]
        noise = np.exp(heads.LOG_VARIANCE / 2) * np.random.default_rng(0).standard_normal(logits.shape, np.float32)
        return _fit_prior(logits + noise, self.pieces, task.config.prior == "factorized")

    def _compile_ahead(self, task: Task, step: AdversarialStep, encoder: Variables) -> None:
        def adversarial() -> Stage:
            return self._adversarial_stage(task, step, encoder, self._random_prior(task))

        def predictor() -> Stage:
            network = self.predictor_network(task)
            variables = encoder if self.predictor == "same" else start.init_variables(task, network)
            return self._predictor_stage(task, network, variables, variables, np.zeros(task.labels.shape, np.float32))

        if self.epochs:
            task.runner.compile_ahead("adversarial", adversarial)
        if task.config.train.epochs:
            task.runner.compile_ahead("predictor", predictor)

    def _adversarial_stage(
        self, task: Task, step: AdversarialStep, encoder: Variables, prior: scm.Params | None
    ) -> Stage:
        streams = (task.labeled, self.labeled_batch), (task.unlabeled_rows, self.unlabeled_batch)
        batches = task.batches(step.encoder, *streams, weak=self.consistency > 0)
        state = step.start(encoder, prior, batches.steps(self.epochs), task.rng(1))
        return Stage("adversarial", step.encoder, step, state, batches, self.epochs)

    def _train_adversarially(
        self, task: Task, step: AdversarialStep, encoder: Variables
    ) -> tuple[TrainState, Variables | None]:
        """Runs lines 1 to 15 of Algorithm 1. Returns the state of S and E, and any variables of G and F."""
        prior = self._starting_prior(task, step.encoder, encoder)
        state = jax.device_get(task.runner.run(self._adversarial_stage(task, step, encoder, prior)))
        return state.learner, None if prior is None else state.memory["generator"].variables

    def _soft_labels(self, task: Task, network: Network, encoder: Variables) -> dict[str, np.ndarray]:
        targets, rows = np.zeros(task.labels.shape, np.float32), task.unlabeled_rows
        if not len(rows):
            return {"targets": targets}
        labels, share = (self._guided_labels(task), self.guide_share) if self.guide else (task.labels, 0.0)
        logits = share * logit(labels[rows].clip(_SUREST, 1 - _SUREST)) if share else 0.0
        if share < 1:
            scores = task.score(network, encoder, rows)
            if self.quarters and (quarters := task.source.quarters):
                each = task.runner.score(network, encoder, quarters, (4 * rows[:, None] + np.arange(4)).ravel())
                scores = with_quarters(scores, each.reshape(len(rows), 4, -1))
            own = scores if self.targets == "plain" else matched_logits(scores, labels, self.loss, self.sharpness)
            logits += (1 - share) * own
        targets[rows] = expit(logits)
        return {"targets": targets}

    def _new_predictor(self, task: Task, encoder: Variables) -> tuple[Network, Variables]:
        network = self.predictor_network(task)
        variables = self._start(task, network, purpose=3)
        if self.predictor == "trunk":
            # The fitted part of S's head comes too: no other head fits the features of that trunk.
            if self.head == "ridge":
                variables["params"]["head"] = {
                    name: encoder["params"]["head"][name] for name in variables["params"]["head"]
                }
            for collection in variables:
                if "trunk" in variables[collection]:
                    variables[collection]["trunk"] = encoder[collection]["trunk"]
        return network, variables

    def _predictor_stage(
        self, task: Task, network: Network, variables: Variables, average: Variables, targets: np.ndarray
    ) -> Stage:
        step, batches = self.predictor_step(task, network), task.joint_batches(network, weak=self.consistency > 0)
        epochs = task.config.train.epochs
        learner = step.optimizer.start(variables, batches.steps(epochs))._replace(average=average)
        state = State(learner, {"targets": targets, "alpha": np.float32(task.config.alpha)})
        return Stage("predictor", network, step, state, batches, epochs)

    def _train_predictor(self, task: Task, network: Network, encoder: TrainState) -> tuple[Network, Variables]:
        """Trains the predictor on the labels and on S's soft labels: line 16 of Algorithm 1."""
        soft = task.runner.remember("pseudo_labels", lambda: self._soft_labels(task, network, encoder.average))
        if self.predictor == "same":
            variables, average = encoder.variables, encoder.average
        else:
            network, variables = self._new_predictor(task, encoder.average)
            average = variables
        if not task.config.train.epochs:
            return network, average
        state = task.runner.run(self._predictor_stage(task, network, variables, average, soft["targets"]))
        return network, jax.device_get(state.learner.average)
