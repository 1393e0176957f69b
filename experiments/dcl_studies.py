"""The studies of the DCL paper: missing views and missing labels.

python experiments/dcl_studies.py --data_dir=DATA --out=results/dcl --study=all
"""

import itertools
import sys
from pathlib import Path
from typing import Any

import channels
from runner import Paper, Study, Variant, main

from mvml_jax.study.study_file import read_published

IMAGE_SETS = ("corel5k", "pascal07", "espgame", "iaprtc12", "mirflickr")
# The paper does not use emotions. It is here as a small set that anyone can obtain.
SETS = (*IMAGE_SETS, "emotions")
HALF = {"missing_views": 0.5, "missing_labels": 0.5}
RATES = (0.0, 0.3, 0.5, 0.7)
WEIGHTS = (1e-4, 1e-3, 1e-2, 0.1, 1.0)
LOSSES = {"alpha": "instance", "beta": "label", "gamma": "reconstruction"}
NO_ADDITIONS = {"view_share": 0.0, "impute": False}

BASELINES = ("naim3l", "cdmm", "dicnet", "lmvcat", "mtd", "scsd", "mlp", "linear", "prior")
COMPARED = [Variant(name) for name in ("dcl_paper", "dcl", *BASELINES, "auto")]
# The file holds 1-HL and 1-RL turned back into losses.
PUBLISHED = read_published(
    Path(__file__).with_name("dcl_published.csv"),
    "Table 1 of the DCL paper: six views, and the authors' own folds. The field's public code fits its scalers on "
    "all rows, and MTD's counts validation rows among its test rows; ours does neither.",
)


def ablations(method: str, backbone: str = "backbone", **settings: Any) -> list[Variant]:
    """A method without view heads or teacher, with each subset of the three extra losses. All three come first."""
    subsets = (kept for size in range(len(LOSSES) + 1) for kept in itertools.combinations(LOSSES, size))
    variants = [
        Variant(
            method,
            NO_ADDITIONS | settings | {weight: 0.0 for weight in LOSSES if weight not in kept},
            " + ".join([backbone, *(LOSSES[weight] for weight in kept)]),
        )
        for kept in subsets
    ]
    return [variants[-1], *variants[:-1]]


PAPER = Paper(
    studies={
        "main": Study(
            "DCL: half the views and half the labels missing",
            "DCL beats the earlier methods on every set and metric.",
            SETS,
            {"": HALF},
            COMPARED,
            open=True,
            published=PUBLISHED,
        ),
        "complete": Study(
            "DCL: complete data",
            "DCL also leads when nothing is missing.",
            SETS,
            {"": {"split": "holdout", "reserve_validation": True}},
            COMPARED,
            open=True,
        ),
        "missing_views": Study(
            "DCL: the share of missing views",
            "More missing views lower the scores, and by more than missing labels do.",
            ["corel5k"],
            {f"views{rate}": HALF | {"missing_views": rate} for rate in RATES},
            [Variant("dcl")],
            open=True,
        ),
        "missing_labels": Study(
            "DCL: the share of missing labels",
            "More missing labels lower the scores.",
            ["corel5k"],
            {f"labels{rate}": HALF | {"missing_labels": rate} for rate in RATES},
            [Variant("dcl")],
            open=True,
        ),
        "ablation": Study(
            "DCL: the three extra losses, on and off",
            "Each loss helps, and the two contrasts help most.",
            ["corel5k", "mirflickr", "emotions"],
            {"": HALF},
            [
                *ablations("dcl"),
                Variant("dcl", dict.fromkeys(LOSSES, 0.0) | {"impute": False}, "view heads"),
                Variant("dcl", {"impute": False}, "view heads + all three"),
                Variant("dcl", {}, "view heads + all three + teacher"),
            ],
        ),
        "ablation_paper": Study(
            "DCL: the three extra losses, without our regularisation",
            "Each loss helps, and the two contrasts help most.",
            ["corel5k", "mirflickr", "emotions"],
            {"": HALF},
            [*ablations("dcl_paper", "z-scores"), *ablations("dcl_paper", "roots", roots=True)],
        ),
        "sensitivity": Study(
            "DCL: the weights of the two contrasts",
            "Any alpha and beta from 0.0001 to 1 will do.",
            ["corel5k", "pascal07"],
            {"": HALF},
            [Variant("dcl", NO_ADDITIONS | {"alpha": a, "beta": b}) for a, b in itertools.product(WEIGHTS, WEIGHTS)],
        ),
        "gamma": Study(
            "DCL: the weight of the reconstruction",
            "The scores hardly depend on gamma.",
            ["corel5k", "pascal07"],
            {"": HALF},
            [Variant("dcl", NO_ADDITIONS | {"gamma": weight}) for weight in WEIGHTS],
        ),
        "channels": Study(
            "DCL: similarity of the channels",
            "The shared channels start apart, and grow alike in training.",
            ["corel5k"],
            {"": HALF},
            [Variant("dcl", NO_ADDITIONS, "dcl, no view heads or teacher")],
            measure=channels.heat_maps,
        ),
    },
    files={name: [f"{name}_six_view"] for name in IMAGE_SETS}
    | {"corel5k": ["corel5k_six_view", "corel5k_four_view"], "emotions": ["emotions"]},
    caveats={"corel5k_four_view": "This Corel5k has four of the paper's six views: it lacks GIST and HSV."},
    empty_rows="count",
)

if __name__ == "__main__":
    sys.exit(main(PAPER, __doc__, sys.argv[1:]))
