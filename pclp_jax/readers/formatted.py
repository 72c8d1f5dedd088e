"""The `formatted_*.npy` files of CAP's and PCLP's reference code."""

from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.errors import UserError
from pclp_jax.readers import arrays, assemble, nus, voc
from pclp_jax.readers.reader import Reader, ReadingContext

_FOLDERS = ("", "VOCdevkit/VOC2012/JPEGImages", "VOCdevkit/VOC2007/JPEGImages", "JPEGImages", "Flickr", "images")
_TRIED = 100  # The number of names that are tried in looking for the pictures' folder.


def _read(source: ReadingContext) -> Dataset:
    """Reads the lists in their own order, on which the published splits depend. Their `val` is the test set."""
    root = source.path

    def split(role: str) -> Split:
        listing, table = (root / f"formatted_{role}_{part}.npy" for part in ("images", "labels"))
        listed = [name.replace("\\", "/") for name in arrays.load_npy(listing).astype(str).ravel()]
        labels = arrays.label_matrix(table, "the array", arrays.load_npy(table), len(listed))
        for folder in (root / name for name in _FOLDERS):
            names = nus.as_stored(folder, listed)
            if any((folder / name).exists() for name in names[:_TRIED]):
                return assemble.pictures(folder, names, labels)
        raise UserError(f"The pictures of {listing} are not in {root}, nor in its {', '.join(_FOLDERS[1:])}.")

    train, test = split("train"), split("val")
    count = train.labels.shape[1]
    if test.labels.shape[1] != count:
        raise UserError(f"{root}: the train labels have {count} classes, and val has {test.labels.shape[1]}.")
    is_voc = count == len(voc.CLASSES) and voc.locate(root)
    return Dataset(voc.CLASSES if is_voc else assemble.numbered(count), train, test=test)


READER = Reader(
    "CAP's lists",
    lambda folder: folder.is_bare_folder and (folder.path / "formatted_train_labels.npy").exists(),
    _read,
    help="formatted_{train,val}_{images,labels}.npy beside the pictures",
)
