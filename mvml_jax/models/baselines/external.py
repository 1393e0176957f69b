"""Any object with `fit` and `predict_proba`, as a Method."""

import ast
import copy
import dataclasses
import keyword
import re
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
import sklearn.base
import sklearn.utils
from jaxtyping import Float
from scipy.special import expit
from sklearn.utils.validation import has_fit_parameter

from mvml_jax.data.batch import Batch, gather
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.errors import InputError
from mvml_jax.models.base import Fitted, Method
from mvml_jax.models.common import finished, fit_constants, side_by_side
from mvml_jax.models.fallback import fall_back

_RESAMPLING = 31


class External(Method):
    """Fits a copy of `wrapped` on the training rows, with the scaled views side by side and labels of 0 and 1.

    A scikit-learn classifier that takes only one target is copied for each label, and sees its known entries.
    Labels with one value in the training rows are not passed on, and are scored at their rate.
    Rows' weights go to `sample_weight` if its `fit` has one, and otherwise the rows are resampled by them.
    """

    wrapped: ClassVar[Any]
    parameter_of: ClassVar[dict[str, str]]

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (self.wrapped,), vars(self)

    def fit_one(self, views: Views, run: Run) -> Fitted:
        split = run.split
        weighted = split.weights is not None and has_fit_parameter(self.wrapped, "sample_weight")
        rows = split.train if weighted else split.resampled(split.train, run.generator(_RESAMPLING))
        constants = fit_constants(views, split)
        features = np.array(side_by_side(constants, gather(views, split.present, rows)))
        labels, known = split.labels[rows], split.counted[rows]
        varying = np.flatnonzero(labels.any(axis=0) & (known & ~labels).any(axis=0))
        single, models = _takes_one_target(self.wrapped), []
        for columns in varying[:, None] if single or not len(varying) else [varying]:
            used = known[:, columns].any(axis=1)
            targets, model = labels[np.ix_(used, columns)].astype(int), self._copy(run)
            weights = {"sample_weight": split.weights_of(rows[used])} if weighted else {}
            model.fit(features[used], targets[:, 0] if single else targets, **weights)
            models.append((columns, model))
        state = {"constants": constants, "models": models}
        notes = [] if single or known.all() else ["Its fit takes no mask, so unknown labels were given as false."]
        return finished(self, views, run, state, notes=notes)

    def predict(self, state: Any, batch: Batch) -> Float[Any, "rows labels"]:
        features = np.array(side_by_side(state["constants"], batch))
        scores = np.tile(expit(state["constants"]["prior"]), (len(features), 1))
        for columns, model in state["models"]:
            scores[:, columns] = _as_matrix(model.predict_proba(features), (len(features), len(columns)))
        return fall_back(state, batch, scores)

    def _copy(self, run: Run) -> Any:
        """An unfitted copy with the changed settings. Each `random_state` that is None follows the run's seed."""
        changes = {}
        for field in dataclasses.fields(self):
            value, name = getattr(self, field.name), self.parameter_of[field.name]
            if value is None and name.endswith("random_state"):
                value = int(run.generator().integers(2**31))
            if value != field.default:
                changes[name] = value
        if hasattr(self.wrapped, "get_params"):
            return sklearn.base.clone(self.wrapped).set_params(**changes)
        model = copy.deepcopy(self.wrapped)
        vars(model).update(changes)
        return model


def wrap(thing: Any) -> External:
    """A Method under the name of the object's class. Its settings are the object's parameters or attributes."""
    if isinstance(thing, type) or not all(callable(getattr(thing, name, None)) for name in ("fit", "predict_proba")):
        raise InputError(f"{thing!r} is no method. Give a name, a Method, or an instance with fit and predict_proba.")
    parameters = thing.get_params() if hasattr(thing, "get_params") else vars(thing)
    names = {_field_name(name): name for name in parameters if not name.startswith("_")}
    metadata = {"pytree_node": False, "parse": _literal}
    fields = {field: dataclasses.field(default=_plain(parameters[n]), metadata=metadata) for field, n in names.items()}
    own = {"__annotations__": dict.fromkeys(fields, Any), "__module__": __name__, "parameter_of": names}
    return type(type(thing).__name__, (External,), fields | own | {"wrapped": staticmethod(thing)})()


def _field_name(name: str) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", name)
    return f"{name}_" if keyword.iskeyword(name) or name in [*dir(External), *External.__annotations__] else name


def _plain(value: Any) -> Any:
    """A value that is the same in every process, so that a study can tell whether it has run these settings."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and np.isfinite(value)):
        return value
    return type(value).__name__ if hasattr(value, "get_params") else re.sub(r" at 0x\w+", "", repr(value))


def _literal(value: Any) -> Any:
    """Text such as "3", "None" or "True" as that value. A parameter's default does not tell its type."""
    try:
        return ast.literal_eval(value) if isinstance(value, str) else value
    except (ValueError, SyntaxError):
        return {"true": True, "false": False}.get(value, value)


def _takes_one_target(thing: Any) -> bool:
    # Classes of other libraries often inherit the default tags although they take a matrix.
    if not type(thing).__module__.startswith("sklearn."):
        return False
    tags = sklearn.utils.get_tags(thing)
    return bool(tags.classifier_tags) and not (tags.classifier_tags.multi_label or tags.target_tags.multi_output)


def _as_matrix(output: Any, shape: tuple[int, int]) -> np.ndarray:
    """Probabilities as (rows, labels), from that, from a list of (rows, 2) for each label, or from one such."""
    if isinstance(output, list) and all(np.ndim(one) == 2 for one in output):
        output = np.column_stack([np.asarray(one)[:, -1] for one in output])
    scores = output.toarray() if sp.issparse(output) else np.asarray(output)
    if shape[1] == 1 and scores.shape in (shape[:1], (shape[0], 2)):
        scores = scores.reshape(shape[0], -1)[:, -1:]
    if scores.shape != shape:
        raise InputError(f"predict_proba returned the shape {scores.shape}. Return {shape}: rows x the labels of fit.")
    return scores
