"""Dividing work among processes that never speak to each other: the flag --shard."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from pclp_jax.errors import UserError


class Shard(NamedTuple):
    """One of `total` processes among which the work is dealt out, with its `number` from 0."""

    number: int = 0
    total: int = 1

    @classmethod
    def parse(cls, text: str, environment: Mapping[str, str]) -> "Shard":
        """Reads I/N, or for "slurm" the place of this task in its array."""
        if text == "slurm":
            return cls._of_array(environment)
        number, _, count = text.partition("/")
        if not (number.isdecimal() and count.isdecimal() and int(number) < int(count)):
            raise UserError(f"--shard={text} must be slurm, or I/N with I from 0 to N - 1.")
        return cls(int(number), int(count))

    @classmethod
    def _of_array(cls, environment: Mapping[str, str]) -> "Shard":
        try:
            task, first, last, count = (
                int(environment[f"SLURM_ARRAY_TASK_{part}"]) for part in ("ID", "MIN", "MAX", "COUNT")
            )
        except KeyError as error:
            raise UserError(f"--shard=slurm needs a job from sbatch --array, and {error} is not set.") from error
        if last - first + 1 != count:
            raise UserError("--shard=slurm needs an array with no gaps, such as --array=0-7. Or give --shard=I/N.")
        return cls(task - first, count)

    def holds(self, name: str) -> bool:
        """Whether an example is this shard's. Its name alone decides, so shards agree though files come and go."""
        if self.total == 1:
            return True
        digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
        return int.from_bytes(digest) % self.total == self.number

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


WHOLE = Shard()
"""The one shard of work that is not divided."""
