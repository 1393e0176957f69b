"""The studies of the REHC-PML paper: candidate labels, some of them false.

python experiments/rehc_studies.py --data_dir=DATA --out=results/rehc --study=all
"""

import sys
from typing import Any

import frequency_gap
from runner import Paper, Study, Variant, main

REAL = ("mirflickr", "music_emotion", "music_style", "YeastBP", "YeastCC", "YeastMF")
SYNTHETIC = ("bibtex", "bookmarks", "bow-train", "computers", "delicious", "enron", "entertainment", "nuswide")
AS_GIVEN: dict[str, dict[str, int]] = {"": {}}
NOISE = {f"noise{percent}": {"noise": percent} for percent in (50, 100, 150)}
MOST_NOISE = {"noise150": NOISE["noise150"]}

BASELINES = ("particle", "pml_ni", "pml_md", "plain", "schirn", "mlp", "linear", "prior")
COMPARED = [Variant(name) for name in ("rehc_paper", "rehc", *BASELINES, "auto")]
ABLATIONS = [
    Variant("rehc"),
    Variant("rehc", {"max_order": 1}, "no high orders"),
    Variant("rehc", {"attention": False}, "mean in place of attention"),
    Variant("rehc", {"gate": False}, "no gate"),
    Variant("rehc", {"boost": 0.0}, "no boost"),
    Variant("rehc", {"additive": True}, "additive boost"),
    Variant("rehc", {"inside": False}, "votes from all sets"),
    Variant("rehc", {"through": True}, "straight-through threshold"),
    Variant("rehc", {"pseudo_weight": 0.0}, "no pseudo-labels"),
]
ORDERS = [Variant("rehc", {"max_order": order}) for order in (1, 2, 3)]
LAMBDAS = [Variant("rehc", {"pseudo_weight": weight}) for weight in (0.01, 0.1, 1.0, 10.0, 100.0)]


def on_the_same_rows(protocols: dict[str, dict[str, int]]) -> dict[str, dict[str, Any]]:
    """Protocols in which no method may learn from the validation rows, as `auto` otherwise would."""
    return {word: options | {"reserve_validation": True} for word, options in protocols.items()}


def on_both(name: str, title: str, claim: str, variants: list[Variant], measure: Any = None) -> dict[str, Study]:
    """A study on the real sets, as in the paper, and its twin on the synthetic ones at the most noise."""
    return {
        f"{name}{suffix}": Study(f"REHC-PML: {title}, {kind}", claim, sets, protocols, variants, measure=measure)
        for suffix, kind, sets, protocols in [
            ("", "real candidates", REAL, AS_GIVEN),
            ("_synthetic", "150% noise", SYNTHETIC, MOST_NOISE),
        ]
    }


PAPER = Paper(
    studies={
        "real": Study(
            "REHC-PML: real candidates",
            "REHC-PML has the best average precision on nearly every set.",
            REAL,
            on_the_same_rows(AS_GIVEN),
            COMPARED,
            open=True,
        ),
        "synthetic": Study(
            "REHC-PML: synthetic candidates",
            "REHC-PML has the best average precision on every set.",
            SYNTHETIC,
            on_the_same_rows(NOISE),
            COMPARED,
            open=True,
        ),
        **on_both("ablation", "ablations", "High orders help most; attention and the gate help too.", ABLATIONS),
        **on_both("order", "the largest order", "The scores rise with the order, from 1 to 3.", ORDERS),
        **on_both("lambda", "the pseudo-labels' weight", "The scores are stable, and best near 1.", LAMBDAS),
        **on_both(
            "gap",
            "the frequency gap",
            "The relative gap between the frequencies of true and false sets grows with the order.",
            [Variant("rehc")],
            measure=frequency_gap.gap,
        ),
    },
    files={name: [name] for name in REAL + SYNTHETIC} | {"mirflickr": ["mirflickr", "mirflickr5k"]},
    caveats={"mirflickr5k": "This mirflickr has 5,000 of the paper's 10,433 rows."},
    empty_rows="skip",
)

if __name__ == "__main__":
    sys.exit(main(PAPER, __doc__, sys.argv[1:]))
