"""Where `pclp predict --output` goes: a file on this machine, or anywhere that fsspec writes."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from pclp_jax._sharding import Shard
from pclp_jax.data.locations import Location
from pclp_jax.errors import UserError
from pclp_jax.outputs import overwrite, tables


@dataclasses.dataclass(frozen=True)
class Destination:
    """The `place` of one shard's table."""

    place: Location
    shard: Shard

    @classmethod
    def parse(cls, text: str, shard: Shard) -> "Destination":
        """Reads a path or an address, in which {shard} stands for the shard's number."""
        return cls(Location.parse(text.replace("{shard}", str(shard.number))), shard)

    @property
    def path(self) -> Path | None:
        """The file, if it is on this machine."""
        return self.place.typed_path if self.place.is_local else None

    def check(self, rows: int, columns: int, inputs: Iterable[Path]) -> None:
        """Refuses, before any work is done, a table that cannot be written or would replace what must stay."""
        tables.check(self.path or Path(self.place.name), rows, columns)
        if self.path:
            overwrite.check(self.path, inputs, self.shard)
        else:
            self._require_free()

    def store(self, table: Path) -> None:
        """Puts a finished table in its place. For a local place it must lie on the same file system."""
        if self.path:
            with overwrite.keeping_edits(self.path, self.shard) as scratch:
                table.replace(scratch)
            return
        self._require_free()
        with self.place.reached() as system:
            system.put_file(str(table), self.place.path)

    def _require_free(self) -> None:
        """Refuses a remote file that exists. Nothing here can tell whether a person has edited it."""
        with self.place.reached() as system:
            if system.exists(self.place.path):
                raise UserError(
                    f"--output={self.place} exists, so it is not replaced. Delete it, or name another file."
                )
