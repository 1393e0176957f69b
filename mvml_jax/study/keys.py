"""Telling whether two runs trained alike, across releases in which a method gains settings or changes."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

from mvml_jax.study.records import Record


@dataclasses.dataclass(frozen=True)
class Recipe:
    """All that decides a run's figures, besides its split and seed.

    Attributes:
        method: The method's name.
        revision: The method's revision.
        options: The study's options that change a run, such as its metric, where they are not the defaults.
        settings: Every setting, as JSON values.
        changed: The names of those that differ from the revision's defaults, or may.
    """

    method: str
    revision: int = 1
    options: dict[str, str] = dataclasses.field(default_factory=dict)
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    changed: frozenset[str] = frozenset()

    @classmethod
    def of(cls, record: Record) -> "Recipe":
        return cls(record.method, record.revision, record.options, record.settings, frozenset(record.setting))

    def key(self, names: Iterable[str]) -> str:
        """A name for files, from the revision, the options and these settings."""
        decisive = [self.method, self.revision, self.options, {name: self.settings.get(name) for name in names}]
        digest = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()
        return f"{''.join(letter if letter.isalnum() else '_' for letter in self.method[:50])}-{digest[:10]}"

    def matches(self, other: "Recipe") -> bool:
        """A setting that only one of the two has must be at its default."""
        common = self.settings.keys() & other.settings.keys()
        return (
            (self.method, self.revision, self.options) == (other.method, other.revision, other.options)
            and self.changed | other.changed <= common
            and all(self.settings[name] == other.settings[name] for name in common)
        )


class Keys:
    """The keys in one folder or table. A recipe that is already there keeps its key, whichever release made it."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._taken: dict[str, Recipe] = {}
        for record in records:
            self._taken.setdefault(record.entry, Recipe.of(record))

    def of(self, recipe: Recipe, wanted: str | None = None) -> str:
        """The recipe's key. A new one gets `wanted`, or the key of its changed settings."""
        wanted = wanted or recipe.key(recipe.changed)
        for key in (wanted, *self._taken):
            if key in self._taken and self._taken[key].matches(recipe):
                return key
        # Defaults differ within a revision where they are a wrapped object's, or were edited in a user's class.
        key = recipe.key(recipe.settings) + "x" if wanted in self._taken else wanted
        self._taken[key] = recipe
        return key


def named_apart(records: Sequence[Record]) -> list[Record]:
    """The records, with older revisions and other options of a method as methods of their own, so that none mix."""
    kinds: dict[str, list[tuple[int, dict[str, str]]]] = collections.defaultdict(list)
    for record in records:
        if (record.revision, record.options) not in kinds[record.method]:
            kinds[record.method].append((record.revision, record.options))

    def name(record: Record) -> str:
        revisions, options = zip(*kinds[record.method], strict=True)
        words = [f"revision {record.revision}"] if record.revision < max(revisions) else []
        words += [f"{k}={v}" for k, v in record.options.items() if any(other.get(k) != v for other in options)]
        return f"{record.method} ({', '.join(words)})" if words else record.method

    return [dataclasses.replace(record, method=name(record)) for record in records]
