"""What a feature column holds: numbers, categories, times or free text. What might be an id is refused."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from mvml_jax.data.readers.tables import cells, times
from mvml_jax.data.readers.tables.features import ColumnReader
from mvml_jax.data.readers.tables.numerals import TRUTH_WORDS, are_percentages
from mvml_jax.data.schema import Column
from mvml_jax.errors import InputError

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index|key|uid|row)$|^id[\W_])|[a-z](Id|ID)$")
_TEXT_NAME = re.compile(
    r"(?i)^text[\W_]|(^|[\W_])(text|title|headline|description|abstract|summary|comment|review|note|body|message|sentence"
    r"|caption|keyword|smiles)s?[\W_\d]*$"
)
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".heic")
# Chinese, Japanese, Thai, Lao, Khmer, Burmese and Tibetan put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_MANY = 20
_SAMPLE = 500
_PHRASE_WORDS, _SENTENCE_WORDS = 3, 7


class Kinds:
    """Decides the kinds of one Table's feature columns.

    Args:
        reader: Reads the table's cells, and keeps those that were parsed here.
        categorical: The columns that the user called categories.
        numeric: The columns that the user called measurements.
    """

    def __init__(self, reader: ColumnReader, categorical: Collection[str], numeric: Collection[str]) -> None:
        self.reader, self.table, self.categorical, self.numeric = reader, reader.table, categorical, numeric

    def infer(self, names: Sequence[str]) -> dict[str, Column | None]:
        """Each column's kind, with None for free text."""
        serials: list[str] = []
        kinds = {name: self._kind(name, serials) for name in names}
        # Whole numbers that never repeat are an id, unless many columns are so, as large counts are.
        if 0 < len(serials) <= 2:
            raise self._like_serial(serials[0])
        return kinds

    def _kind(self, name: str, serials: list[str]) -> Column | None:
        table = self.table
        declared = table.declared.get(name)
        if name in self.categorical:
            return Column(name, cells.categories(table.column(name)))
        if declared and (declared.categories or name in self.numeric or not _ID_NAME.search(name)):
            return declared
        column = table.column(name)
        if cells.is_bytes(column):
            raise table.unclear(name, "holds bytes that are neither numbers nor text", "{ignore}.")
        if pa.types.is_nested(column.type):
            return Column(name, size=self.reader.vectors(name).shape[1])
        if unit := times.unit_of(column):
            return self._timed(name, unit)
        values, wrong = self.reader.numerals.parse(name)
        if len(wrong):
            words = cells.categories(column)
            sample = words[:: max(1, len(words) // _SAMPLE)]
            if sample and are_percentages(sample):
                return Column(name, unit="percent")
            if unit := times.unit_of(column, sample):
                return self._timed(name, unit)
            mostly_words = len(wrong) > np.isfinite(values).sum() and not {*map(str.lower, words)} <= {*TRUTH_WORDS}
            if mostly_words and name not in self.numeric:
                rows = len(wrong) + int(np.isfinite(values).sum())
                if are_images(sample):
                    raise table.unclear(name, "names image files", "To use the images, {image}. Otherwise {drop}.")
                if self._is_free_text(name, sample, len(words), rows):
                    return None
                numerals = sum(bool(re.match(r"\W*\d", word)) for word in sample)
                if rows == len(wrong) and 2 * numerals < len(sample):
                    return self._categories(name, words, rows)
            values = self.reader.numerals.numbers(name)
        if name not in self.numeric and self._is_serial(name, values):
            serials.append(name)
        self.reader.keep(name, values)
        return Column(name)

    def _timed(self, name: str, unit: str) -> Column:
        order = times.date_order(self.table, name, self.reader.dates) if unit == "date" else None
        values = times.seconds(self.table, name, unit, order)
        self.reader.keep(name, values, exact=True)
        return Column(name, unit="datetime" if unit == "date" and times.has_clock(values) else unit, dates=order)

    def _is_free_text(self, name: str, sample: Sequence[str], kinds: int, rows: int) -> bool:
        """Many different phrases are text, and so are sentences even if they repeat. A few phrases are categories."""
        if _ID_NAME.search(name):
            return False
        length = np.mean([_count_words(value[:1000]) for value in sample])
        if length >= _SENTENCE_WORDS and (kinds > max(_MANY, rows / 20) or kinds > rows / 2):
            return True
        hinted = bool(_TEXT_NAME.search(name))
        varied = _too_many(kinds, rows) or (kinds == rows and length >= _PHRASE_WORDS)
        return bool(varied and (length >= _PHRASE_WORDS or hinted))

    def _categories(self, name: str, words: tuple[str, ...], rows: int) -> Column:
        numbered = len(words) >= _MANY and all(re.search(r"\d", word) for word in words)
        if _ID_NAME.search(name) or numbered or _too_many(len(words), rows):
            other = f"To use its {len(words):,} values as categories, {{categorical}}; to use its wording, {{text}}."
            raise self._like_id(name, other)
        return Column(name, words)

    def _is_serial(self, name: str, values: np.ndarray) -> bool:
        """Whether these are whole numbers that never repeat. Those that are plainly an id are refused."""
        narrow = not np.fmax.reduce(values) - np.fmin.reduce(values) >= _MANY - 1
        if (narrow and not _ID_NAME.search(name)) or (
            np.isfinite(values[:64]) & (values[:64].round() != values[:64])
        ).any():
            return False
        often_blank, values = np.isnan(values).mean() > 0.05, values[np.isfinite(values)]
        if len(values) < 3 or (values % 1).any():
            return False
        kinds = len(np.unique(values))
        unique, many = kinds == len(values), kinds >= _MANY
        if _ID_NAME.search(name) and (unique or (many and np.median(values) > 0)):
            raise self._like_serial(name)
        if not many or name in self.table.declared or _are_instants(values):
            return False
        if self.table.objects is not None:
            # A frame's integer dtype already says that these are numbers, so only a plain counter is doubted.
            if unique and np.ptp(values) < 1.5 * kinds:
                raise self._like_serial(name)
            return False
        if (unique or name == self.table.names[0]) and (np.diff(values) >= 0).all():
            raise self._like_serial(name)
        return unique and not often_blank

    def _like_serial(self, name: str) -> InputError:
        return self._like_id(name, "If it is a measurement, {numeric}.")

    def _like_id(self, name: str, other: str) -> InputError:
        return self.table.unclear(name, "looks like an id, not a feature", "{drop}. " + other)


def are_images(words: Sequence[str]) -> bool:
    """Whether most of these texts are the names of image files."""
    return 2 * sum(word.lower().endswith(_IMAGE_SUFFIXES) for word in words) > len(words)


def _too_many(kinds: int, rows: int) -> bool:
    return kinds > max(_MANY, rows / 10) or kinds == rows > 4


def _count_words(value: str) -> float:
    spaced = sum(any(map(str.isalpha, word)) for word in re.split(r"[\s,;|]+", _UNSPACED.sub(" ", value)))
    return spaced + len(_UNSPACED.findall(value)) / 2


def _are_instants(values: np.ndarray) -> bool:
    """Whether nearly all are epoch times of the years 2001 to 2039, in seconds or in a finer unit."""
    return any(np.mean((values >= 1e9 * scale) & (values < 2.2e9 * scale)) > 0.9 for scale in (1, 1e3, 1e6, 1e9))
