"""Scaling a table's features, and wild values in it."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse
from sklearn.preprocessing import StandardScaler

from pclp_jax.data.table import Table
from pclp_jax.numerics import scaling
from tests.support import fit


def test_ordinary_columns_are_standardised():
    x = np.random.default_rng(0).normal(5, 3, (200, 4)).astype(np.float32)
    x[::9, 1], x[:, 2] = np.nan, np.arange(200) < 5
    scaled = scaling.apply_to_all("tamed", scaling.fit("tamed", x), x)
    np.testing.assert_allclose(scaled, np.nan_to_num(StandardScaler().fit_transform(x)) / 2, atol=1e-5)


def test_far_values_keep_their_order_and_old_models_their_size():
    statistics, x = {"shift": np.zeros(1), "scale": np.ones(1)}, np.array([[-1e30], [3], [50], [1e3], [1e5]])
    tamed = scaling.apply("tamed", statistics, x)[:, 0]
    assert (np.diff(tamed) > 0).all()
    assert tamed[1] == 3
    assert tamed[-1] < 20
    np.testing.assert_array_equal(scaling.apply("columns", statistics, x), x)


def test_a_wild_value_leaves_a_sparse_column_its_scale():
    x = np.zeros((100, 2), np.float32)
    x[:20, 0], x[20, 0] = 2, 99999
    np.testing.assert_allclose(scaling.fit("rows", scipy.sparse.csr_array(x))["scale"], [0.5, 0])


@pytest.mark.parametrize("method", ["pclp_direct", "ridge"])
def test_one_wild_cell_in_an_unlabelled_row_costs_nothing(method, table):
    labels, wild = table.train.labels.copy(), table.train.inputs.matrix.copy()
    labels[100:], wild[200, 0] = np.nan, 99999
    clean, spoilt = (
        fit(dataclasses.replace(table, train=dataclasses.replace(table.train, inputs=x, labels=labels)), method=method)
        for x in (table.train.inputs, Table(wild))
    )
    assert spoilt[1]["AP"]["a"] == pytest.approx(clean[1]["AP"]["a"], abs=1)
    assert spoilt[1]["macro_f1"] == pytest.approx(clean[1]["macro_f1"], abs=1.5)
