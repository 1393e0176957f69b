"""Text, images and very wide matrices as views that a method can take, fitted on training rows only."""

from mvml_jax.encoders.encoding import Encoding, by_split, check, fit

__all__ = ["Encoding", "by_split", "check", "fit"]
