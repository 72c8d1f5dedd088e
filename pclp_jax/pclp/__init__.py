"""PCLP's adversarial stage (Liu et al., ICML 2024, Algorithm 1) as a pure `init` and `step`.

    algorithm = pclp.build(encoder, generator, discriminator, latent=4, optimizer=optax.adam(1e-3))
    state = algorithm.init(key, batch)
    state, info = jax.jit(algorithm.step)(state, batch, key)

The paper's five networks are the classifier S, the encoder E, the generator G, the causal prior F and the
discriminator D. `networks` says how they are called, `gradients` holds Eq. 12 to 16, and `algorithm` the step.
"""

from pclp_jax.pclp.algorithm import Algorithm, Batch, PclpInfo, PclpState, build

__all__ = ["Algorithm", "Batch", "PclpInfo", "PclpState", "build"]
