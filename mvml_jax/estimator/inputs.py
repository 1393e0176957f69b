from typing import Any

from mvml_jax.estimator import arguments
from mvml_jax.estimator.arguments import new_data as new_data


def training_data(features: Any, labels: Any, groups: Any, views: Any, candidates: bool) -> Any:
    return arguments.training_data(features, labels, groups=groups, views=views, candidates=candidates)


def ordered_labels(labels: Any, names: Any) -> Any:
    return arguments.scored_labels(None, labels, names)
