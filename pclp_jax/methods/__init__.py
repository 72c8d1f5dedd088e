"""The library's own methods and heads. A new method is a file under this folder and a line in `METHODS`.

A user's own method needs no line: `method=package.module:Class` names it.
"""

from collections.abc import Iterator
from typing import Any

from pclp_jax import _imports
from pclp_jax.errors import UserError
from pclp_jax.methods.adversarial.method import Pclp
from pclp_jax.methods.base import Method
from pclp_jax.methods.baselines import supervised
from pclp_jax.methods.baselines.partial import fpml, mili_pml, particle, pml_gan, pml_md, pml_ni, upml
from pclp_jax.methods.baselines.semi import adsh, cap, d2l, dicap, drml, freematch, instance, large_loss, plc, role
from pclp_jax.methods.closed_form import direct
from pclp_jax.methods.closed_form.tagger.method import Tagger
from pclp_jax.methods.pard.method import Pard
from pclp_jax.nets.heads import Head

METHODS: dict[str, type[Method]] = {
    "pclp": Pclp,
    "pclp_direct": direct.PclpDirect,
    "tagger": Tagger,
    "ridge": supervised.RidgeRegression,
    "bce": supervised.Bce,
    "asl": supervised.Asl,
    "top1": instance.Top1,
    "topk": instance.TopK,
    "iat": instance.Iat,
    "ll_r": large_loss.Reject,
    "ll_ct": large_loss.CorrectForNow,
    "ll_cp": large_loss.CorrectForGood,
    "role": role.Role,
    "plc": plc.Plc,
    "adsh": adsh.Adsh,
    "freematch": freematch.FreeMatch,
    "drml": drml.Drml,
    "cap": cap.Cap,
    "d2l": d2l.D2l,
    "dicap": dicap.Dicap,
    "pard": Pard,
    "fpml": fpml.Fpml,
    "particle_vls": particle.ParticleVls,
    "pml_ni": pml_ni.PmlNi,
    "pml_md": pml_md.PmlMd,
    "upml_hl": upml.UpmlHamming,
    "upml_rl": upml.UpmlRanking,
    "pml_gan": pml_gan.PmlGan,
    "mili_pml": mili_pml.MiliPml,
}


def _library_heads(base: type[Head]) -> Iterator[type[Head]]:
    for head in base.__subclasses__():
        if head.__module__.startswith("pclp_jax.") and "stored_as" in vars(head):
            yield head
        yield from _library_heads(head)


# The heads that a saved model may name without `allow`: those that the modules above define, and never a user's.
HEADS = {head.stored_as: head for head in _library_heads(Head)}


def name_of(method: Method) -> str:
    """The value of the config key `method` that stands for this method."""
    return next((name for name, kind in METHODS.items() if type(method) is kind), _imports.name_of(type(method)))


def instantiate(given: Any) -> Method:
    """Returns `given` if it is a method, or an instance with the default settings if it is a method's class."""
    if isinstance(given, Method):
        return given
    if not (isinstance(given, type) and issubclass(given, Method)):
        raise UserError(f"method must be a name, or a subclass of pclp_jax.methods.base.Method. It is {given!r}.")
    try:
        return given()
    except TypeError as error:
        raise UserError(f"Each setting of the method {given.__name__} needs a default ({error}).") from error
