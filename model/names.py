"""Looking up what users name, and telling them the nearest names when there is no such thing."""

import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from tinywatch.model.errors import UsageError, show_path

MAX_LISTED = 12


def fold(name: str) -> str:
    """The same for names that differ only in case, or in how their accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def nearest(name: str, valid: Iterable[str]) -> str:
    """For a message: the valid names that are most like `name`, or else the first few."""
    by_folded = {one.casefold(): one for one in valid}
    close = get_close_matches(name.casefold(), by_folded)
    names = [by_folded[one] for one in close or by_folded]
    return ", ".join(names[:MAX_LISTED]) + (", …" if len(names) > MAX_LISTED else "") or "none"


def class_ids(names: Sequence[str], classes: Sequence[str]) -> tuple[int, ...]:
    """Raises UsageError for a name that is not among a model's classes. Case does not matter."""
    known = [*map(fold, classes)]
    for name in names:
        if fold(name) not in known:
            raise UsageError(
                f"the model has no class {show_path(name)!r}; it has {nearest(name, classes)}"
            )
    return tuple(sorted({known.index(fold(name)) for name in names}))
