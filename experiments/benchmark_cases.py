"""What the benchmark times. A case does its set-up in a folder, and returns the call to time."""

import copy
import dataclasses
import functools
import string
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import mvml_jax
from mvml_jax.models.registry import METHODS, create

Call: TypeAlias = Callable[[], Any]
EPOCHS = 2


@dataclasses.dataclass(frozen=True)
class Size:
    """The shape of the generated data. Each view has `width` features, and a third of it is missing."""

    rows: int = 1000
    labels: int = 20
    views: int = 2
    width: int = 100

    @functools.cached_property
    def arrays(self) -> tuple[list[np.ndarray], np.ndarray]:
        """The views and the labels, with about four positives a row and a quarter of the labels unknown."""
        generator = np.random.default_rng(0)
        causes = generator.standard_normal((self.rows, 16), np.float32)

        def seen(width: int) -> np.ndarray:
            noise = generator.standard_normal((self.rows, width), np.float32)
            return causes @ generator.standard_normal((16, width), np.float32) + 2 * noise

        views, scores = [seen(self.width) for _ in range(self.views)], seen(self.labels)
        for at, view in enumerate(views):
            view[(np.arange(self.rows) + at) % 3 == 0] = np.nan
        positive = scores > np.quantile(scores, 1 - 4 / self.labels)
        return views, np.where(generator.random(scores.shape) < 0.25, np.nan, positive)

    def npz(self, folder: Path) -> Path:
        from mvml_jax.data.readers.matrices import npz

        npz.save(mvml_jax.Dataset.from_arrays(*self.arrays), folder / "data.npz")
        return folder / "data.npz"

    def model(self, method: str) -> "mvml_jax.Classifier":
        is_network = isinstance(create(method), mvml_jax.Network)
        return mvml_jax.Classifier(method, settings={"epochs": EPOCHS, "hidden": 128} if is_network else {})

    def table(self) -> Any:
        """A data frame with no empty cell: the features x0, x1, ..., and the labels y0, y1, ..."""
        import pandas as pd

        features, labels = np.nan_to_num(np.hstack(self.arrays[0])).round(4), (self.arrays[1] > 0).astype(int)
        return pd.DataFrame(features).add_prefix("x").join(pd.DataFrame(labels).add_prefix("y"))

    def raw_csv(self, folder: Path) -> Path:
        """A table with a text of about 50 words that tell of the labels, a date, a category, and the labels."""
        generator, table = np.random.default_rng(1), self.table().filter(like="y")
        vocabulary = np.array(["".join(word) for word in generator.choice(list(string.ascii_lowercase), (20_000, 6))])
        common = vocabulary[generator.zipf(1.2, (self.rows, 48)) % len(vocabulary)]
        telling = (vocabulary[-1 - np.flatnonzero(labels)] for labels in table.to_numpy())
        table.assign(
            text=[" ".join([*some, *others]) for some, others in zip(common, telling, strict=True)],
            date=np.datetime64("2020-01-01T00:00") + generator.integers(10**6, size=self.rows),
            site=generator.choice(vocabulary[:8], self.rows),
        ).to_csv(folder / "raw.csv", index=False)
        return folder / "raw.csv"


def read(kind: str, size: Size, folder: Path) -> Call:
    import scipy.io
    from sklearn.datasets import dump_svmlight_file

    table, path = size.table(), folder / f"data.{kind}"
    features, labels = (table.filter(like=letter).to_numpy() for letter in "xy")
    options: dict[str, Any] = {"svm": {"unlisted": "negative"}, "mat": {}, "npz": {}, "arff": {}}
    header = [f"@relation 'data: -C -{size.labels}'"]
    header += [f"@attribute {name} {'numeric' if name[0] == 'x' else '{0,1}'}" for name in table.columns]
    writers: dict[str, Call] = {
        "csv": lambda: table.to_csv(path, index=False),
        "parquet": lambda: table.to_parquet(path),
        "feather": lambda: table.to_feather(path),
        "jsonl": lambda: table.to_json(path, orient="records", lines=True),
        "xlsx": lambda: _workbook(table, path),
        "frame": lambda: None,
        "mat": lambda: scipy.io.savemat(path, {"data": features, "target": labels}),
        "npz": lambda: size.npz(folder),
        "svm": lambda: dump_svmlight_file(features, labels, str(path), multilabel=True),
        "arff": lambda: path.write_text("\n".join([*header, "@data", table.to_csv(index=False, header=False)])),
    }
    writers[kind]()
    return lambda: mvml_jax.load(table if kind == "frame" else path, **options.get(kind, {"labels": "y*"}))


def _workbook(table: Any, path: Path) -> None:
    from mvml_jax import outputs

    outputs.write_table(path, [(name, values.to_numpy()) for name, values in table.items()])


def raw(step: str, size: Size, folder: Path) -> Call:
    """Reading, encoding or fitting a table of text and dates."""
    from mvml_jax import encoders
    from mvml_jax.data.protocols import training_split

    reading = functools.partial(mvml_jax.load, size.raw_csv(folder), labels="y*")
    data, method = reading(), create("auto")
    split = training_split(data, 0)
    steps: dict[str, Call] = {
        "read": reading,
        "encode": lambda: encoders.fit(data, split, method).apply(data),
        "fit auto on": lambda: size.model("auto").fit(data),
    }
    return steps[step]


def mine(size: Size, folder: Path) -> Call:
    positives = size.arrays[1] > 0
    return lambda: mvml_jax.mining.frequent_sets(positives, [size.labels, 500, 500])


def fit(method: str, size: Size, folder: Path) -> Call:
    model, arrays = size.model(method), size.arrays
    return lambda: model.fit(*arrays)


def predict(method: str, rows: int | None, size: Size, folder: Path) -> Call:
    model, views = size.model(method).fit(*size.arrays), [view[:rows] for view in size.arrays[0]]
    return lambda: model.predict_proba(views)


def audit(size: Size, folder: Path) -> Call:
    model = size.model("auto").fit(*size.arrays)
    models = [model, copy.deepcopy(model)]
    return lambda: models.pop().audit(100)


def review(size: Size, folder: Path) -> Call:
    """One round: a batch of 50, and learning from its verdicts."""
    model = size.model("auto").fit(*size.arrays)
    return lambda: model.review(model.audit(batch=50).assign(verdict=np.arange(50) % 2))


def explain(size: Size, folder: Path) -> Call:
    model = size.model("auto").fit(*size.arrays)
    return lambda: model.explain(size.arrays[0])


def save_and_load(size: Size, folder: Path) -> Call:
    model = size.model("auto").fit(*size.arrays)

    def both() -> None:
        model.save(folder / "model")
        mvml_jax.Classifier.load(folder / "model")

    return both


def contrast(size: Size, folder: Path) -> Call:
    import jax

    features = np.random.default_rng(0).standard_normal((1024, size.views, 128), np.float32)
    gradient = jax.jit(jax.grad(mvml_jax.losses.contrastive_loss))
    return lambda: gradient(features).block_until_ready()


def metrics(library: str, size: Size, folder: Path) -> Call:
    """Ours gives eleven metrics, and scikit-learn the eight of them that it has."""
    import jax
    from sklearn import metrics as sk

    generator = np.random.default_rng(0)
    labels = generator.random((size.rows, size.labels)) < 0.03
    scores = (0.6 * generator.random(labels.shape) + 0.3 * labels).astype(np.float32)
    if library == "ours":
        return lambda: jax.device_get(mvml_jax.metrics.all_metrics(scores, labels))
    ranking = [sk.label_ranking_average_precision_score, sk.label_ranking_loss, sk.coverage_error]
    ranking += [sk.roc_auc_score, sk.average_precision_score]
    decisions = [sk.hamming_loss, *(functools.partial(sk.f1_score, average=kind) for kind in ("micro", "macro"))]
    return lambda: [f(labels, scores) for f in ranking] + [f(labels, scores > 0.5) for f in decisions]


def command(before: str, timed: str, size: Size, folder: Path) -> Call:
    """`mvml` in a process of its own. In its flags, {kept} is a folder that lasts and {new} one that does not."""
    data = size.npz(folder)

    def run(words: str) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as new:
            flags = [word.format(data=data, kept=folder / "kept", new=new) for word in words.split()]
            done = subprocess.run([sys.executable, "-m", "mvml_jax", *flags], capture_output=True, text=True)
        if done.returncode != (2 if "--misspelt" in words else 0):
            raise RuntimeError(done.stderr)

    if before:
        run(before)
    return lambda: run(timed)


_STUDY = f"evaluate --data={{data}} --method=mlp,prior --epochs={EPOCHS} --set=hidden=128 --folds=3 --out="
_COMMANDS = {
    "--help": ("", "--help"),
    "with a misspelt flag": ("", "evaluate --misspelt"),
    "describe": ("", "describe --data={data}"),
    "fit": ("", "fit --data={data} --out={new}/model"),
    "predict": ("fit --data={data} --out={kept}", "predict --model={kept} --data={data} --out={new}/scores.csv"),
    "audit": ("", "audit --data={data} --out={new}/suspects.csv"),
    "audit, a page": (
        "fit --data={data} --out={kept}",
        "audit --model={kept} --data={data} --batch=50 --out={new}/batch.html",
    ),
    "split": ("", "split --data={data} --out={new}/splits.mat"),
    "evaluate": ("", _STUDY + "{new}"),
    "evaluate, resumed": (_STUDY + "{kept}", _STUDY + "{kept}"),
    "report": (_STUDY + "{kept}", "report {kept} --out={new}/report.html"),
}
SMALL, ROWS, LABELS, VIEWS = Size(), Size(rows=10_000), Size(labels=200), Size(views=20)
OURS = ("auto", "dcl", "rehc", "dcl_rehc", "mlp")
CASES: dict[str, tuple[Callable[[Size, Path], Call], list[Size]]] = {
    **{
        f"read {kind}": (functools.partial(read, kind), [SMALL, ROWS])
        for kind in ("csv", "parquet", "feather", "jsonl", "xlsx", "frame", "mat", "npz", "arff", "svm")
    },
    **{
        f"{step} text and dates": (functools.partial(raw, step), [SMALL, ROWS])
        for step in ("read", "encode", "fit auto on")
    },
    "mine": (mine, [Size(20_000, 500), Size(20_000, 5000)]),
    "contrast and its gradient, batch 1,024": (contrast, [SMALL, VIEWS]),
    **{f"metrics, {name}": (functools.partial(metrics, name), [Size(25_000, 300)]) for name in ("ours", "sklearn")},
    **{f"fit {name}": (functools.partial(fit, name), [SMALL, ROWS, LABELS, VIEWS]) for name in OURS},
    **{f"fit {name}": (functools.partial(fit, name), [SMALL, ROWS]) for name in METHODS if name not in OURS},
    **{f"predict {name}": (functools.partial(predict, name, None), [SMALL, ROWS]) for name in OURS},
    **{f"predict one row, {name}": (functools.partial(predict, name, 1), [SMALL]) for name in OURS},
    "audit auto": (audit, [SMALL, ROWS]),
    "review auto": (review, [SMALL, ROWS]),
    "explain auto": (explain, [SMALL, ROWS]),
    "save and load auto": (save_and_load, [SMALL, ROWS]),
    **{
        f"mvml {name}": (functools.partial(command, *words), [SMALL, ROWS] if "{" in words[1] else [SMALL])
        for name, words in _COMMANDS.items()
    },
}
