"""A corrected cell, written as its column writes the others."""

import collections
import dataclasses
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import cells, tags
from mvml_jax.data.schema import plain
from mvml_jax.errors import InputError

_OPPOSITES = [("1", "0"), ("true", "false"), ("yes", "no"), ("y", "n"), ("t", "f"), ("x", "0")]
_QUOTED_GAP = re.compile(r"""['"]\)?(\s*,?\s*)(?:np\.str_\()?['"]""")


@dataclasses.dataclass(frozen=True)
class Marks:
    """How a table's label columns say false: by 0 or by -1, where the other is unknown, and perhaps by a blank."""

    false: int
    blank_is_false: bool

    @classmethod
    def of(cls, reviewed: set[float | None], everywhere: set[float | None], options: Options) -> Self:
        """From the marks in the reviewed labels' columns, and in all columns that may hold labels."""
        seen = (reviewed & {0, -1}) or (everywhere & {0, -1})
        if len(seen) > 1 and not options.minus_one:
            raise InputError("The labels hold both -1 and 0. Say what -1 is: --minus_one=unknown or negative.")
        minus = -1 in (everywhere if options.minus_one else seen) and options.minus_one != "unknown"
        return cls(-minus, options.unlisted == "negative" or not (options.unlisted or seen))

    def meaning(self, value: Any) -> float:
        """What a cell says: 1, 0, or NaN."""
        mark = cells.mark("" if value is None else str(value).strip())
        if mark is not None and (mark == self.false or (math.isnan(mark) and self.blank_is_false)):
            return 0.0
        return 1.0 if mark == 1 else math.nan

    def spelled(self, values: Sequence[Any], one: Any) -> dict[bool, Any]:
        """A column's commonest way to say true, and false. `one` is 1 in the column's type."""
        found: dict[float, Any] = {}
        for value, _ in collections.Counter(values).most_common():
            found.setdefault(self.meaning(value), value)
        true = found.get(1, _opposite(found[0]) if isinstance(found.get(0), str) else one)
        return {True: true, False: found.get(0, type(true)(-1) if self.false else _opposite(true))}


def _opposite(value: Any) -> Any:
    if not isinstance(value, str):
        return type(value)(value != 1)
    word = value.strip()
    other = next((pair[pair[0] == word.lower()] for pair in _OPPOSITES if word.lower() in pair), None)
    other = other or ("0" if cells.mark(word) == 1 else "1")
    return other.upper() if word.isupper() else other.title() if word.istitle() else other


def changed_tags(own: Iterable[Any], name: str, listed: bool, example: Any = "") -> list[Any]:
    """A list of tags with one added at its end, in the type of `example`, or taken out."""
    kept = [tag for tag in own if listed or plain(tags.spelled(tag)) != plain(name)]
    return [*kept, type(example)(name)] if listed else kept


def tag_text(own: Sequence[str], like: str, like_tags: Sequence[str], separator: str) -> str:
    """Tags as text, with the brackets, quotation marks and spacing of the cell `like`, which lists `like_tags`."""
    like = like.strip()
    bracketed = like[:1] + like[-1:] in ("[]", "()", "{}") and list(like_tags) != [like]
    start, end = (like[0], like[-1]) if bracketed else ("", "")
    if bracketed and (quote := re.search("['\"]", like)):
        gap = _QUOTED_GAP.search(like)
        items = [json.dumps(tag, ensure_ascii=False) if quote[0] == '"' else repr(tag) for tag in own]
        return start + (gap[1] if gap and gap[1] else ", ").join(items) + "," * (end == ")" and len(own) == 1) + end
    gap = re.search(f"{re.escape(like_tags[0])}(.+?){re.escape(like_tags[1])}", like) if like_tags[1:] else None
    return start + (gap[1] if gap else ", " if bracketed else separator).join(own) + end
