"""What a model knows of how labels go together: the learned prior over whole sets, and the rules that a user states."""

from pclp_jax.joint.constraints import Constraints
from pclp_jax.joint.prior import LabelPrior

__all__ = ["Constraints", "LabelPrior"]
