"""The second stage learns from the first stage's scores, which every row has and which show how labels go together."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax.data.views import padded
from mvml_jax.jobs import runtime
from mvml_jax.models.arrays import product
from mvml_jax.models.auto.combiner import stretched
from mvml_jax.models.auto.experts.kernel.first_stage import First
from mvml_jax.models.auto.experts.kernel.head import fit_head, head_logits
from mvml_jax.models.auto.experts.kernel.kernels import distances, kernel, make_basis, votes
from mvml_jax.models.auto.experts.kernel.ridge import gram
from mvml_jax.models.auto.task import Evidence, Task

# By the count of labels. The scores of few labels span few directions, which few centres cover.
_CENTRES = {16: 1024, 64: 4096, 256: 4096, 768: 14000}
_PENALTY = 1.0
_VOTE_SHARPNESS = 12.0


def fit_second(
    task: Task, rows: np.ndarray, first: First, targets: np.ndarray, rarity: float, parts: Collection[str]
) -> dict[str, Any]:
    """The `parts` among "second" (a kernel ridge), "votes" and "head". A label counts by its rate to the `-rarity`."""
    mean, generator = first.state["mean"], task.run.generator(7, len(rows))
    emphasis = ((mean + 1 / len(rows)) ** -rarity).astype(np.float32)
    most = int(np.interp(len(mean), list(_CENTRES), list(_CENTRES.values())))
    centres = np.sort(generator.permutation(rows)[:most])
    state = make_basis(_profile(first.fused[centres] * emphasis, np), room=min(len(task), most))
    state["emphasis"], own = emphasis, padded(targets[centres], len(state["real"]))
    if "second" in parts:
        state["coefficients"] = _solve(state, own - mean)
    if "votes" in parts:
        state["targets"] = own
    if "head" in parts:
        state["head"] = fit_head(first.by_bundle, targets, rows, task.weights, generator)
    return state


@runtime.sparing_jit
def clues(state: Any, centred: Float[Array, "rows labels"], markers: list[Array]) -> Evidence:
    """What both stages say, given `first_scores`."""
    rough = first = centred + state["mean"]
    found = {"first": first, "first_stretched": stretched(first, jnp)}
    for at, own in sorted(state["seconds"].items()):
        squared = distances(own, _profile(first * own["emphasis"], jnp))
        if "coefficients" in own:
            second = product(kernel(squared, own["real"]), own["coefficients"]) + state["mean"]
            rough = (rough + second) / 2
            found |= {f"second{at}": second, f"second{at}_stretched": stretched(second, jnp)}
        if "head" in own:
            found[f"head{at}"] = head_logits(own["head"], centred)
        if "targets" in own:
            found[f"votes{at}"] = jnp.log(votes(squared, own["real"], own["targets"], _VOTE_SHARPNESS) + 1e-5)
    rough = jnp.maximum(rough, 0)
    found["probability"] = jnp.minimum(rough, 1)
    found |= {
        "row_top": rough.max(axis=1, keepdims=True),
        "row_total": jnp.log(rough.sum(axis=1, keepdims=True) + 0.01),
    }
    if markers:
        lift = jnp.sqrt(jnp.sqrt(markers[1]))
        found |= {"markers": markers[0], "lift": lift, "lift_stretched": stretched(lift, jnp)}
    return found


@runtime.sparing_jit
def _solve(basis: Any, targets: Array) -> Array:
    factor = jax.lax.linalg.cholesky(gram(basis) + _PENALTY * jnp.eye(len(targets)), symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), targets * basis["real"][:, None])


def _profile(scores: Any, xp: Any) -> Any:
    """The second stage's features: the scores above zero, at unit length."""
    scores = xp.maximum(scores, 0)
    return scores / xp.sqrt((scores * scores).sum(axis=1, keepdims=True) + 1e-12)
