"""The state of an `auto` model that 0.1.0 saved, as the state of a stack of experts."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mvml_jax.models.auto.experts.member import members_of

if TYPE_CHECKING:
    from mvml_jax.models.auto.method import Auto

_KERNELS = {"plain": "kernel", "relevant": "weighted_kernel"}


def from_first_revision(state: Any, method: "Auto") -> dict[str, Any]:
    """That state had kernel stages and members only, and its combiner knew the clues by their positions."""
    old, without, names = state["stack"], method.without.split("+"), []
    experts = {}
    for stage, own in sorted(old["stages"].items()):
        seconds = {at: second | {"head": _head(second["head"])} for at, second in own["seconds"].items()}
        experts[_KERNELS[stage]] = own | {"seconds": seconds}
        clues = ["first", "first_stretched"]
        for at in sorted(seconds):
            clues += [f"second{at}", f"second{at}_stretched"] * ("second" not in without)
            clues += [f"{part}{at}" for part in ("head", "votes") if part not in without]
            if "second" in without:
                del seconds[at]["coefficients"]
        names += [f"{_KERNELS[stage]}.{clue}" for clue in clues]
        if stage == "plain":
            names += ["kernel.row_top", "kernel.row_total", "views"]
            names += ["kernel.markers", "kernel.lift", "kernel.lift_stretched"] * ("markers" not in without)
    names.append("prior")
    for name, member in sorted(members_of("+".join(set(method.members.split("+")))).items()):
        experts[name] = member.method.upgrade(old[name], 1)
        names.append(f"{name}.logit")
    return {
        "experts": experts,
        "combiner": _combiner(state["combiner"], names, len(old["prior"])),
        "correction": state["correction"],
        "given_rates": np.exp(old["prior"]),
        "rates": old["stages"]["plain"]["mean"],
    }


def _head(old: Any) -> dict[str, Any]:
    first, last = {"kernel": old["first"], "bias": old["first_bias"]}, {"kernel": old["last"], "bias": old["bias"]}
    return {"weights": {"first": first, "last": last}, "prior": old["prior"]}


def _combiner(old: Any, names: list[str], labels: int) -> dict[str, Any]:
    limits = np.stack([old["limits"][name] for name in ("mean", "factor", "low", "high")], axis=1)
    weights, order = old["weights"], np.argsort(names)
    return {
        "limits": dict(zip(names, limits, strict=True)),
        "weights": {
            "first": {"kernel": weights["first"][order], "bias": weights["first_bias"]},
            "second": {"kernel": weights["second"], "bias": weights["second_bias"]},
            "last": {"kernel": weights["last"][:, None]},
            "direct": {"kernel": weights["direct"][order, None], "bias": np.reshape(weights["bias"], 1)},
            "own": {"embedding": np.zeros((labels, len(names) + 1), np.float32)},
        },
    }
