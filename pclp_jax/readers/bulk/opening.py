"""Working out what the value of --input is, and handing it to the opener of the model's kind of input."""

from pathlib import Path

import numpy as np

from pclp_jax.data.dataset import unlabeled
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.locations import Location
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.table import Table
from pclp_jax.data.texts import Texts
from pclp_jax.errors import UserError
from pclp_jax.readers import for_model, loading
from pclp_jax.readers.bulk.opener import PATTERN, Opener, files_below
from pclp_jax.readers.bulk.pictures import PictureOpener
from pclp_jax.readers.bulk.stream import InputStream
from pclp_jax.readers.bulk.tables import TableOpener
from pclp_jax.readers.bulk.texts import TextOpener
from pclp_jax.readers.options import Options, log

# Any other kind of input is read whole, by its `Reader`.
OPENERS: dict[type[Inputs] | None, Opener] = {Pictures: PictureOpener(), Table: TableOpener(), Texts: TextOpener()}


def open_input(path: str, options: Options) -> InputStream:
    """Returns the examples of a path, an address or a pattern, with what `options.labels` knows of them.

    `options.takes` is the model's kind of input.
    """
    loading.check_keys(options)
    opener = OPENERS.get(options.takes, Opener())
    stream = _open(path, opener, options)
    if not options.labels:
        return stream
    named = stream.names()
    rows = unlabeled(named, Table(np.zeros((len(named), 0), np.float32)))  # Labels are matched by name alone.
    return stream.with_labels(for_model.with_known(path, options, rows, opener.home(Path(path).expanduser())).labels)


def _open(path: str, opener: Opener, options: Options) -> InputStream:
    place = Location.parse(path)
    if place.is_local:
        source = loading.context(str(place.typed_path), options, log.warning)
        if reader := loading.reader_of(source, for_pictures=True):
            return opener.data_set(reader, source)
        if source.path.exists():
            return opener.folder(place, options) if source.path.is_dir() else opener.file(place, options)
        if not PATTERN.search(str(source.path)):
            raise UserError(f"{source.path} does not exist. Check --input.")
    elif place.name.lower().endswith(opener.endings) and not PATTERN.search(place.path.partition("?")[0]):
        return opener.file(place, options)
    folder, files = files_below(place, options)
    return opener.file(place, options) if files is None else opener.listing(place, folder, files, options)
