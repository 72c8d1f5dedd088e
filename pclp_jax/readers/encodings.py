"""The encoding of a text file. Unicode and Western European text need no setting; any other needs `data.encoding`."""

import itertools
import re

import chardet

from pclp_jax.data.schema import two_readings
from pclp_jax.errors import format_list

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
WESTERN = "cp1252"
_SEVEN_BIT = ("iso2022", "iso-2022")  # Their bytes pass for ASCII.

# On a few words chardet often mistakes one of these for another. So they are offered to the user, and never assumed.
_OTHERS = (
    *("cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "cp850"),
    *("mac-roman", "koi8-r", "cp932", "big5", "gb18030", "cp949"),
)
_ICELANDIC = "is"  # Turkish letters have the bytes of Icelandic ones, so this answer of chardet's leaves two readings.
_WORD = re.compile(rb"(?<![@-\xff])[@-\x7f]*+[\x80-\xff][@-\xff]*")  # A word with a byte that is not ASCII.
_SAMPLED_WORDS, _SAMPLED_BYTES = 5000, 200_000


def detect(source: object, data: bytes, otherwise: str = "auto") -> str:
    """Returns the encoding of `data`: a form of Unicode, or else `otherwise`, or with "auto" Windows-1252.

    Raises:
      UserError: chardet finds it neither Unicode nor Western. The message shows its words in the likeliest encodings.
    """
    words = [] if data.isascii() else [word[0] for word in itertools.islice(_WORD.finditer(data), _SAMPLED_WORDS)]
    # A table is mostly file names and digits, which drown the few words that tell code pages apart.
    is_wide = b"\0" in data[:_SAMPLED_BYTES].rstrip(b"\0")
    sample = data[:_SAMPLED_BYTES] if is_wide else b" ".join(dict.fromkeys(words))
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=(*UNICODE, WESTERN, *_OTHERS), compat_names=False
    )
    best = guesses[0]
    if otherwise != "auto" and (best["encoding"] not in UNICODE or otherwise.lower().startswith(_SEVEN_BIT)):
        return otherwise
    if best["encoding"] in UNICODE or is_wide:
        return best["encoding"] or "utf-8"
    readings = {name: sample.decode(name, "replace") for guess in guesses if (name := guess["encoding"])}
    western = sample.decode(WESTERN, "replace")
    if readings.get(best["encoding"] or "") == western and best["language"] != _ICELANDIC:
        return WESTERN
    likeliest = dict(itertools.islice(readings.items(), 4)) | {WESTERN: western}
    raise two_readings(
        source,
        "it is not UTF-8. Save it as UTF-8, or name its encoding in data.encoding",
        {
            f"encoding={name}": f"gives {format_list([word[:30] for word in text.split()], 5)}"
            for name, text in likeliest.items()
        },
    )
