"""Flax layers that the networks share. Leading axes index independent copies, so one product serves them all."""

from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mvml_jax.products import product
from mvml_jax.training.inputs import Inputs

_KERNEL = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Linear(nn.Module):
    """A dense layer with its own weights for each index of the axes before (rows, width)."""

    drawn_on_host: ClassVar[bool] = True
    width: int

    @nn.compact
    def __call__(self, values: Float[Array, "*copies rows inputs"]) -> Float[Array, "*copies rows width"]:
        *copies, _, inputs = values.shape
        kernel = self.param("kernel", _KERNEL, (*copies, inputs, self.width))
        if len(copies) > 1:
            # With several leading axes, XLA on a GPU transposes the kernel in every step.
            flat = product(jax.lax.collapse(values, 0, -2), jax.lax.collapse(kernel, 0, -2))
            outputs = flat.reshape(*copies, -1, self.width)
        else:
            outputs = product(values, kernel)
        return outputs + self.param("bias", nn.initializers.zeros, (*copies, 1, self.width))


def dropped(
    module: nn.Module, values: Float[Array, "*copies rows width"], dropout: ArrayLike | None
) -> Float[Array, "*copies rows width"]:
    """Dropout, if the module was given a "dropout" key. Its rate may be traced, and is rounded to 1/256."""
    if dropout is None or not module.has_rng("dropout"):
        return values
    *copies, rows, width = values.shape
    # Four draws come from each hash. With the rows first, a row's draws do not depend on the padding after it.
    words = jax.random.bits(module.make_rng("dropout"), (rows, *copies, -(-width // 4)), jnp.uint32)
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).reshape(rows, *copies, -1)[..., :width]
    cut = jnp.minimum(jnp.round(jnp.asarray(dropout) * 256), 255)
    return jnp.where(jnp.moveaxis(draws, 0, -2) >= cut, values * (256 / (256 - cut)), 0)


class Activation(nn.Module):
    """Layer norm, GELU and dropout, with its own weights for each index of the axes before (rows, width)."""

    drawn_on_host: ClassVar[bool] = True

    @nn.compact
    def __call__(
        self, values: Float[Array, "*copies rows width"], dropout: ArrayLike | None = None
    ) -> Float[Array, "*copies rows width"]:
        *copies, _, width = values.shape
        scale = self.param("scale", nn.initializers.ones, (*copies, 1, width))
        bias = self.param("bias", nn.initializers.zeros, (*copies, 1, width))
        values = nn.gelu(jax.nn.standardize(values, variance=values.var(axis=-1, keepdims=True)) * scale + bias)
        return dropped(self, values, dropout)


class Perceptron(nn.Module):
    """An MLP with one hidden layer."""

    hidden: int
    width: int

    @nn.compact
    def __call__(
        self, values: Float[Array, "*copies rows inputs"], dropout: ArrayLike | None = None
    ) -> Float[Array, "*copies rows width"]:
        return Linear(self.width, name="output")(
            Activation(name="activation")(Linear(self.hidden, name="input")(values), dropout)
        )


class ViewLinear(nn.Module):
    """A dense layer for each view, on its slots."""

    width: int

    @nn.compact
    def __call__(self, inputs: Inputs) -> Float[Array, "views slots width"]:
        return jnp.stack([Linear(self.width, name=f"view{at}")(view) for at, view in enumerate(inputs.views)])


class JoinedPerceptron(nn.Module):
    """An MLP on all views side by side, with zeros for the missing ones."""

    hidden: int
    width: int

    @nn.compact
    def __call__(self, inputs: Inputs, dropout: ArrayLike | None = None) -> Float[Array, "rows width"]:
        joined = inputs.unpack(ViewLinear(self.hidden, name="input")(inputs)).sum(axis=1)
        return Linear(self.width, name="output")(Activation(name="activation")(joined, dropout))


class ViewAutoencoders(nn.Module):
    """The backbone of DCL, DICNet and MTD: encoders and a decoder for each view. Subclasses add their heads."""

    hidden: int
    embedding: int
    labels: int

    @nn.nowrap
    def encoded(
        self, inputs: Inputs, channels: Sequence[str], dropout: ArrayLike | None
    ) -> Float[Array, "channels views slots embedding"]:
        """Each view's code in each named channel."""
        hidden = jnp.stack([ViewLinear(self.hidden, name=name)(inputs) for name in channels])
        return Linear(self.embedding, name="encoders")(Activation(name="encoding")(hidden, dropout))

    @nn.nowrap
    def decoded(
        self, codes: Float[Array, "views slots embedding"], inputs: Inputs
    ) -> list[Float[Array, "slots _width"]]:
        """Each view, rebuilt from its code."""
        hidden = Activation(name="decoding")(Linear(self.hidden, name="decoders")(codes))
        return [Linear(view.shape[1], name=f"decoder{at}")(hidden[at]) for at, view in enumerate(inputs.views)]
