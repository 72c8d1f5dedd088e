"""What a model knows of how labels go together: the learned prior over whole sets, and the rules that a user states."""

from pclp_jax.joint.prior import LabelPrior
from pclp_jax.joint.rules import Breach, Rules

__all__ = ["Breach", "LabelPrior", "Rules"]
