import dataclasses

import numpy as np
from scipy.special import expit

from pclp_jax.methods.closed_form.readouts import Readout, blend, ridge_readout
from pclp_jax.methods.closed_form.selection import ModelSelection
from pclp_jax.methods.closed_form.self_training import whitened_space
from pclp_jax.methods.closed_form.spaces import PcaSpace
from pclp_jax.methods.closed_form.text import names, regression
from pclp_jax.methods.closed_form.text.head import TokenHead
from pclp_jax.numerics import calibration, platt

P = dict(wv=0.25, white=0, sharp=2.5, pen=1.0, prior=1.0, own=0.25, cut=1.0, low=0.2, wr=0.0, cal=1)


def fit(method, task):
    selection = ModelSelection(task, method.folds, 10000)
    folds = selection.folds
    found = names.match(task, folds.sample)
    g, weight = regression.fit(task, folds, found)
    mean, dev = g.scores.mean(1), g.scores.std(1)
    best = g.standardized()
    x = task.scaled[1]
    if P["wr"] and len(folds.rows):
        pos = folds.train_mask.astype("f") @ (folds.sample_labels == 1)
        best = blend([best, ridge_readout(x, folds)[0]], (1, P["wr"] * pos / (pos + 3)))
    if P["wv"]:
        space = whitened_space(selection, "v", x) if P["white"] else PcaSpace.of(x[folds.sample])
        terms = dataclasses.replace(method, rounds=1, sharpness=P["sharp"], penalty=P["pen"]).self_train(
            selection, best, expit(g.scores).mean(1), space, {}, ()
        )
        best = blend(terms, (1, P["wv"]))
    if P["prior"]:
        best = selection.apply_prior(best, P["prior"])
    best = best.scaled(dev)
    best = Readout(best.scores + mean[:, None], best.output | {"bias": best.output["bias"] + mean}, best.hidden)
    result = selection.result(best, TokenHead(task.network.classes))
    c = len(weight)
    slope, shift = np.ones(c), np.zeros(c)
    if len(folds.rows) and P["cal"]:
        Y = task.labels[task.labeled]
        k = ~np.isnan(Y)
        slope, shift = platt.fit(
            result.held_out, platt.log_loss(np.nan_to_num(Y), k), platt.CurvePrior(0.01, P["own"], 0.1, 1.0)
        )
    p = expit(slope * best.scores[-1] + shift)
    cut = max(P["low"], P["cut"] * calibration.best_thresholds(p.reshape(-1, 1))[0])
    selection.chosen["w"] = float(weight.mean())
    return dataclasses.replace(result, calibration=calibration.Calibration(slope, shift, np.full(c, cut)))
