"""All that the training loop and the predictor know about a method and its episodes."""

from typing import Any, NamedTuple, Protocol, TypeAlias

import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Key, Real, UInt8

Tree = Any
Logs = dict[str, Float[Array, ""]]
Row = dict[str, Any]  # One query's counts, as JSON.
Pictures: TypeAlias = Real[Array, "batch n h w 3"]
Masks: TypeAlias = Bool[Array, "batch shots h w"]
Valid: TypeAlias = Bool[Array, "batch shots"]
Keys: TypeAlias = Key[Array, " batch"] | None  # One for each episode. None turns dropout off.
Loss: TypeAlias = tuple[Float[Array, ""], tuple[Tree, Logs]]


class Variables(NamedTuple):
    params: Tree  # What the optimiser updates.
    state: Tree  # What it does not: frozen weights, running statistics.


class Keypoints(NamedTuple):
    """Of pictures that are to be matched. The same index is the same part in each of them."""

    xy: Float[Array | np.ndarray, "*batch n points 2"]  # In the pixels of the model's input.
    valid: Bool[Array | np.ndarray, "*batch n points"]  # False for padding.


@struct.dataclass
class Batch:
    """Episodes. Along `n` lie the supports, then the queries, then any padding."""

    pictures: UInt8[Array, "batch n h w 3"]
    masks: Bool[Array, "batch n h w"]
    valid: Bool[Array, "batch n"]
    shots: int = struct.field(pytree_node=False)
    features: Tree = None  # With `train.cache_features`: what `encode` gives, in float16.
    keypoints: Keypoints | None = None  # In matching, whose masks are all true.
    void: Bool[Array, "batch n h w"] | None = None  # Only in training on one's own data.

    @property
    def labelled(self) -> Bool[Array, "batch n h w"]:
        """The pixels that a loss should count. In the others, `masks` is merely false."""
        return jnp.ones(self.masks.shape, bool) if self.void is None else ~self.void


class Method(Protocol):
    """A few-shot method as pure functions. Pictures are RGB, from 0 to 255."""

    @property
    def trains_statistics(self) -> bool:
        """Whether BatchNorm trains: a step is then one pass, and may spread by picture.

        A method that would gain nothing from that sets `spreads_by_picture = False`. One whose
        `encode` stays fixed all the same sets `frozen_backbone = True`, and may cache its features.
        """

    @property
    def takes_negatives(self) -> bool:
        """Whether a support with an empty mask helps. Its own vote, if any, is not counted."""

    def init(self, key: Key[Array, ""], backbone: Tree) -> Variables:
        """Returns fresh variables around the backbone's own."""

    def optimizer(self, steps: int) -> optax.GradientTransformation: ...

    def loss(self, params: Tree, state: Tree, batch: Batch, keys: Key[Array, " batch"]) -> Loss:
        """Returns the mean loss and (new state, logs). Each episode has its own random key."""

    def encode(self, variables: Variables, pictures: Pictures) -> Tree:
        """Returns features with leading axes (batch, n). Runs once for each picture."""

    def condition(self, variables: Variables, features: Tree, masks: Masks, valid: Valid) -> Tree:
        """Returns what `predict` needs of the supports. Runs once for each task."""

    def predict(
        self, variables: Variables, supports: Tree, features: Tree
    ) -> Float[Array, "batch queries votes h w 2"]:
        """Returns logits at any resolution, background first.

        A method that pools its shots casts one vote; one that does not casts a vote for each shot.
        A matching method returns flow instead: (x, y) from query to support, in its grid's cells.
        """


class Example(NamedTuple):
    """One episode on the host: what the model sees of it, and what scoring needs besides."""

    pictures: UInt8[np.ndarray, "n h w 3"]
    masks: Bool[np.ndarray, "n h w"]
    truth: Any
    absent: int = 0  # Supports that this episode lacks. A batch pads them, as not valid.
    features: Tree = None
    keypoints: Keypoints | None = None
    void: Bool[np.ndarray, "n h w"] | None = None  # What training leaves out of the loss.


class Examples(Protocol):
    """Episodes by index. The same index always gives the same example."""

    @property
    def shots(self) -> int: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Example: ...
