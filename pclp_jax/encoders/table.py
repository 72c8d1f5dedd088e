"""The encoder of a table, whose rows are vectors already."""

import dataclasses
from typing import Any, ClassVar

import jax
import scipy.sparse

from pclp_jax import _imports
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.data import table_checks
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.sources import Source, Vectors
from pclp_jax.data.table import Matrix, Table, matrix_of
from pclp_jax.encoders.base import Encoder, InputSpec
from pclp_jax.errors import UserError
from pclp_jax.features import Features
from pclp_jax.nets.network import Variables
from pclp_jax.numerics import scaling


@dataclasses.dataclass(frozen=True)
class TableEncoder(Encoder):
    """Passes a table's features on as they are, in the order of the columns that it was opened with."""

    stored_as: ClassVar[str] = "table"
    takes: ClassVar[type[Table]] = Table

    feature_count: int
    columns: tuple[str, ...] | None = None
    index_base: str = "auto"
    scaling: str = "tamed"

    @classmethod
    def open(cls, dataset: Dataset, settings: BackboneSettings) -> "TableEncoder":
        matrix = matrix_of(dataset.train.inputs)
        kind = "rows" if scipy.sparse.issparse(matrix) else "tamed"
        return cls(matrix.shape[1], dataset.columns, dataset.index_base, kind)

    @classmethod
    def restore(cls, spec: InputSpec, record: Any, arrays: Variables, allow: _imports.Allowed) -> "TableEncoder":
        if not spec.width or spec.backbone:
            raise ValueError("inputs must have either a backbone and an image size, or a width")
        if spec.columns and len(spec.columns) != spec.width:
            raise ValueError(f"it names {len(spec.columns)} columns for {spec.width} features")
        return cls(spec.width, spec.columns, spec.index_base)

    @property
    def spec(self) -> InputSpec:
        return InputSpec(width=self.width, columns=self.columns, index_base=self.index_base)

    @property
    def width(self) -> int:
        return self.feature_count

    def source(self, inputs: Table) -> Source:
        return Vectors(inputs.matrix)

    def encode(self, batch: jax.Array) -> Features:
        return Features(batch)

    @staticmethod
    def check_trainable(dataset: Dataset) -> None:
        table_checks.check_features(dataset)
        table_checks.warn_of_outliers(dataset)

    def numbers_held(self, dataset: Dataset) -> int:
        """Counts only the scaled copy, since the table is in memory already."""
        return matrix_of(dataset.train.inputs).size  # Of a sparse matrix, that is its stored entries.

    def coerce(self, x: Any) -> Table:
        """Converts `x` to a table. A data frame's columns are picked by name."""
        if Pictures.recognizes(x):
            raise UserError(f"The model takes rows of {self.width} features, not pictures.")
        if self.columns and hasattr(x, "columns"):
            by_name = {str(name): name for name in x.columns}
            if missing := [name for name in self.columns if name not in by_name]:
                raise UserError(f"The data frame lacks columns that the model was trained on: {missing[:8]}.")
            x = x[[by_name[name] for name in self.columns]]
        table = Table.coerce(x)
        if table.matrix.shape[1] != self.width:
            raise UserError(f"The model takes rows of {self.width} features, and got the shape {table.matrix.shape}.")
        return table

    def comparable_vectors(self, source: Source) -> Matrix:
        """Returns the scaled features, so that no column counts more for its unit."""
        return scaling.apply_to_all(self.scaling, scaling.fit(self.scaling, source.vectors()), source.vectors())
