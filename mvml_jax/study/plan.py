"""The runs that a study asks for: methods crossed with settings, splits and seeds."""

import dataclasses
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from mvml_jax.data.splits import Run, Split
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.metrics import DEFAULT_METRIC
from mvml_jax.models import registry
from mvml_jax.models.base import Method
from mvml_jax.study.keys import Keys, Recipe
from mvml_jax.study.records import Record
from mvml_jax.study.scoring import split_hash


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """One row of the table: a method, the settings that were asked of it, and the key of its runs."""

    method: Method
    recipe: Recipe
    setting: dict[str, Any]
    key: str

    @property
    def name(self) -> str:
        return self.recipe.method

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, as JSON values."""
        return self.recipe.settings

    def run(self, split: Split, seed: int) -> Run:
        """Its run on a split. The run carries every real-valued setting, so entries of one shape share a `fit`."""
        fields = (field for field in dataclasses.fields(self.method) if field.metadata.get("pytree_node", True))
        setting = {field.name: getattr(self.method, field.name) for field in fields}
        return Run(split, seed, setting, metric=self.recipe.options.get("metric", DEFAULT_METRIC))

    def record(self, run: Run) -> Record:
        """The record of one of its runs, before any figure."""
        about = (self.key, self.name, self.setting, self.settings, run.split.index, split_hash(run.split), run.seed)
        return Record(*about, revision=self.recipe.revision, options=self.recipe.options)


def entries(
    methods: Any,
    settings: Mapping[str, Any],
    sweep: Mapping[str, Sequence[Any]],
    options: Mapping[str, str] | None = None,
) -> list[Entry]:
    """Cross the methods with the sweep. A setting applies to the methods that have it, and one must.

    `methods` is one method, a list, text with commas, or a dictionary that names them. `options` are a Recipe's.
    """
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",")]
    if isinstance(methods, Mapping):
        named = [(str(name), registry.create(method)) for name, method in methods.items()]
    else:
        created = [registry.create(method) for method in (methods if isinstance(methods, list | tuple) else [methods])]
        named = [(registry.name_of(method), method) for method in created]
    if not named:
        raise InputError("No method was given. Name one, such as auto.")
    offered = {name: None for _, method in named for name in registry.settings_of(method)}
    for name in [*settings, *sweep]:
        if name not in offered and (name != "epochs" or name in sweep):
            raise unknown_name("setting", name, offered)
    for name, values in sweep.items():
        if name in settings or isinstance(values, str) or not len(values):
            raise InputError(f"Sweep {name} over a list of one or more values, and do not also set it.")

    found: dict[str, Entry] = {}
    keys = Keys()
    for name, base in named:
        axes = {key: [value] for key, value in settings.items()} | dict(sweep)
        axes = {key: values for key, values in axes.items() if key in registry.settings_of(base)}
        for values in itertools.product(*axes.values()):
            method = registry.create(base, dict(zip(axes, values, strict=True)))
            every = json.loads(json.dumps(registry.settings_of(method), default=repr))
            recipe = Recipe(name, method.revision, dict(options or {}), every, frozenset(_changed(method)))
            key = keys.of(recipe)
            found.setdefault(key, Entry(method, recipe, {own: every[own] for own in [*_changed(base), *axes]}, key))
    return list(found.values())


def among(table: Sequence[Entry], stored: Sequence[Record]) -> list[Entry]:
    """The entries under the keys that they have in a folder with these records."""
    keys = Keys(stored)
    return [dataclasses.replace(entry, key=keys.of(entry.recipe, entry.key)) for entry in table]


def _changed(method: Method) -> list[str]:
    return [field.name for field in dataclasses.fields(method) if getattr(method, field.name) != field.default]


def parse_shard(shard: str | None) -> tuple[int, int]:
    """The share and the count of shares that "I/N" names. Shares N and 0 are one, so arrays may count from 0 or 1."""
    index, _, count = (shard or "0/1").partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(count) >= max(1, int(index))):
        raise InputError(f"shard is {shard!r}; write I/N, with I from 0 to N - 1 or from 1 to N.")
    return int(index) % int(count), int(count)
