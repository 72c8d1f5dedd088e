"""The table of methods. A new one is a file in this folder and a line here."""

from pclp_jax.methods import (
    adsh,
    cap,
    d2l,
    dicap,
    drml,
    freematch,
    instance,
    large_loss,
    pclp,
    plc,
    supervised,
)
from pclp_jax.methods.base import Method

METHODS: dict[str, type[Method]] = {
    "pclp": pclp.Pclp,
    "ridge": supervised.Ridge,
    "bce": supervised.Bce,
    "asl": supervised.Asl,
    "top1": instance.Top1,
    "topk": instance.TopK,
    "iat": instance.Iat,
    "ll_r": large_loss.Reject,
    "ll_ct": large_loss.CorrectForNow,
    "ll_cp": large_loss.CorrectForGood,
    "plc": plc.Plc,
    "adsh": adsh.Adsh,
    "freematch": freematch.FreeMatch,
    "drml": drml.Drml,
    "cap": cap.Cap,
    "d2l": d2l.D2l,
    "dicap": dicap.Dicap,
}
