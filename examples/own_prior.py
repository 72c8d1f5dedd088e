"""PCLP with a prior of one's own in place of the causal model: labels that share one hidden cause."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from own_loop import LATENT, STEPS, Discriminator, Encoder, Generator, next_batch, report

from pclp_jax import pclp


class CommonCause(nn.Module):
    """F maps standard normal noise, one number a label, to label logits. Gradients must flow through it."""

    @nn.compact
    def __call__(self, eps: jax.Array) -> jax.Array:
        classes = eps.shape[1]
        loading = self.param("loading", nn.initializers.zeros, (classes,))
        log_spread = self.param("log_spread", nn.initializers.zeros, (classes,))
        shift = self.param("shift", nn.initializers.zeros, (classes,))
        return shift + jnp.exp(log_spread) * eps + loading * eps.mean(axis=1, keepdims=True)


algorithm = pclp.build(Encoder(), Generator(), Discriminator(), optax.adam(3e-3), latent=LATENT, prior=CommonCause())
key = jax.random.key(0)
state, step = jax.jit(algorithm.init)(key, next_batch()), jax.jit(algorithm.step)
for number in range(STEPS):
    state, info = step(state, next_batch(), jax.random.fold_in(key, number))
report(state)

logits = CommonCause().apply({"params": state.prior}, jax.random.normal(key, (1000, 4)))
shares = (np.asarray(logits) > 0).mean(axis=0)
print("The share of the prior's draws that has each label:", shares.round(2))
assert shares.mean() < 0.45, "the prior began at a half, and should follow labels that 30% of the rows have"
