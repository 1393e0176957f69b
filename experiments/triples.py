"""REHC-PML's orders and gate, on generated data in which only triples tell true candidates from false ones.

python experiments/triples.py --out=results/triples
"""

import argparse

import numpy as np

import mvml_jax
from mvml_jax.models import registry

ROWS, TOPICS, GROUP, FEATURES = 2000, 3, 5, 64
FALSE_RATE, SIGNAL = 0.1, 2.0
VARIANTS: dict[str, dict[str, float]] = {
    "order 3": {},
    # With every set open there are more votes, so that variant also gets larger quorums.
    **{f"order 3, no gate, quorum {quorum}": {"gate": False, "quorum": quorum} for quorum in (6, 9, 12)},
    "order 2": {"max_order": 2},
    "order 1": {"max_order": 1},
    "no pseudo-labels": {"pseudo_weight": 0.0},
}


def generate(rows: int = ROWS, seed: int = 0) -> mvml_jax.Dataset:
    """Each row has a topic and four true labels, one from each of four groups.

    Within a topic any two of the four are independent, and fix the other two. The first group serves all topics.
    Every other label is a false candidate with one probability. The features show the topic clearly, and show
    true and false candidates equally faintly, in directions of their own.
    """
    random = np.random.default_rng(seed)
    topic, (first, second) = random.integers(TOPICS, size=rows), random.integers(GROUP, size=(2, rows))
    chosen = np.column_stack([first, second, first + second, first + 2 * second]) % GROUP
    groups = np.column_stack([np.zeros(rows, int), 3 * topic[:, None] + [1, 2, 3]])
    truth = np.zeros((rows, GROUP * (1 + 3 * TOPICS)), bool)
    np.put_along_axis(truth, GROUP * groups + chosen, True, axis=1)
    false = ~truth & (random.random(truth.shape) < FALSE_RATE)
    causes = np.hstack([SIGNAL * truth, SIGNAL * false, 4 * np.eye(TOPICS)[topic]])
    directions = random.standard_normal((causes.shape[1], FEATURES)) / np.sqrt(FEATURES)
    features = causes @ directions + random.standard_normal((rows, FEATURES))
    return mvml_jax.Dataset.from_arrays(features, truth | false, truth=truth, candidates=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", metavar="DIR", help="keep the results, for `mvml report`")
    parser.add_argument("--seed", type=int, default=0, help="the data's seed")
    flags = parser.parse_args()
    methods = {name: registry.create("rehc", settings) for name, settings in VARIANTS.items()}
    print(mvml_jax.evaluate(generate(seed=flags.seed), methods, out=flags.out))


if __name__ == "__main__":
    main()
