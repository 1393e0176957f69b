"""A corrected cell, written as its column writes the others."""

import collections
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from mvml_jax.data.readers.options import Options
from mvml_jax.data.readers.tables import cells, tags
from mvml_jax.data.schema import plain

_OPPOSITES = [("1", "0"), ("true", "false"), ("yes", "no"), ("y", "n"), ("t", "f"), ("x", "0")]
_QUOTED_GAP = re.compile(r"""['"]\)?(\s*,?\s*)(?:np\.str_\()?['"]""")


def meaning(value: Any, options: Options) -> float:
    """What a cell of a label column says: 1, 0, or NaN."""
    mark = cells.mark("" if value is None else str(value).strip())
    return math.nan if mark is None or (mark == -1 and options.minus_one == "unknown") else max(mark, 0.0) + 0 * mark


def marks(values: Sequence[Any], options: Options) -> dict[bool, Any]:
    """A label column's commonest way to say true, and false. In one that only marks what is true, false is a blank."""
    found: dict[Any, Any] = {}
    for value, _ in collections.Counter(values).most_common():
        said = meaning(value, options)
        found.setdefault(None if math.isnan(said) else said == 1, value)
    if True not in found:
        found[True] = _opposite(found.get(False, "0"))
    if False not in found:
        found[False] = found[None] if None in found else _opposite(found[True])
    return found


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
