"""The one way from a model to its answers, for benchmarks and for users' own pictures alike."""

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Shaped, UInt8

from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import require
from fewshot_jax.models import limits, methods, model_folder
from fewshot_jax.models.programs import Programs
from fewshot_jax.protocols import Masks, Method, Pictures, Tree, Valid, Variables
from fewshot_jax.runtime import devices, hosts, traces
from fewshot_jax.runtime.files import Location

Run = Callable[..., Tree]  # From a jitted step and its arguments to its result.
# Arrays on the host, or only their shapes.
Squares: TypeAlias = UInt8[Any, "batch _n s s 3"]
SquareMasks: TypeAlias = Bool[Any, "batch shots s s"]
Counted: TypeAlias = Bool[Any, "batch shots"]


class Predictor:
    """Calls a method's three steps from the host, on pictures squashed to `size`.

    Each step compiles once for each number of pictures, and covers all the `scales`. No call waits
    for the devices, where the results stay. On a `mesh`, each host gives its own share of a batch.
    """

    def __init__(
        self,
        method: Method,
        variables: Variables | None,
        size: int,
        precision: str,
        scales: Sequence[float] = (1.0,),
        mesh: Mesh | None = None,
    ) -> None:
        self.size, self.takes_negatives = size, getattr(method, "takes_negatives", False)
        self._variables, self._precision, self._mesh = jax.device_put(variables), precision, mesh
        self._run: Run = _together(mesh) if mesh else operator.call
        self._check: Run = limits.check_memory
        self._checked: set[int] = set()
        self._encode, self._condition, self._predict = _jit_steps(method, scales, mesh)

    @classmethod
    def load(cls, folder: Location, task: str = "segmentation") -> Self:
        settings = model_folder.read_card(folder).settings
        methods.check_task(settings, task, folder)
        method = methods.build(settings)
        variables = model_folder.read_variables(folder, method, settings)
        model = cls(method, variables, settings.image_size, settings.precision)
        if traces.are_kept():
            programs = Programs(settings.select())
            model._run, model._check = programs.run, programs.check
        return model

    @classmethod
    def spread(cls, method: Method, settings: Settings, mesh: Mesh) -> Self:
        """Returns an evaluation's predictor, which divides episodes over `mesh`. See `using`."""
        scales = settings.eval.scales
        return cls(method, None, settings.image_size, settings.precision, scales, mesh)

    def using(self, variables: Variables) -> Self:
        """Returns a copy with these weights, which compiles nothing again."""
        hosts.gather(None)  # `device_put` compares the hosts' copies, in a collective.
        everywhere = self._mesh and devices.replicated(self._mesh)
        return self.through(self._run, jax.device_put(variables, everywhere))

    def through(self, run: Run, variables: Tree) -> Self:
        """Returns a copy that hands its steps to `run`, which may work on shapes alone."""
        other = copy.copy(self)
        other._run, other._variables = run, variables
        return other

    def wrapped(self, around: Callable[[Run], Run]) -> Self:
        """Returns a copy that runs its steps with what `around` makes of this one's way to."""
        return self.through(around(self._run), self._variables)

    def encoded_shapes(self, pictures: Squares) -> Tree:
        return self.through(self._check, self._variables).encode(pictures)

    def encode(self, pictures: Squares) -> Tree:
        return self._call(self._encode, pictures)

    def condition(self, features: Sequence[Tree], masks: SquareMasks, valid: Counted) -> Tree:
        """Takes the results of any number of `encode`s, which together hold the shots."""
        return self._call(self._condition, features, masks, valid)

    def predict(self, supports: Tree, features: Tree) -> Tree:
        """Returns a list of what `Method.predict` gives at each scale, in float32."""
        return self._call(self._predict, supports, features)

    def answer(self, shots: Squares, masks: SquareMasks, valid: Counted, queries: Squares) -> Tree:
        """Returns what `predict` does, for whole episodes."""
        supports = self.condition([self.encode(shots)], masks, valid)
        return self.predict(supports, self.encode(queries))

    def check_memory(self, shots: int) -> None:
        """Compiles all three steps for one picture at a time, before any of them runs."""
        if shots in self._checked:
            return
        dry = self.through(self._check, self._variables)
        features = dry.encode(input_shapes(self.size, 1, 1)[0])
        _, masks, valid = input_shapes(self.size, 1, shots)
        dry.predict(dry.condition([features] * shots, masks, valid), features)
        self._checked.add(shots)

    def _call(self, step: jax.stages.Wrapped, *inputs: Tree) -> Tree:
        with jax.default_matmul_precision(self._precision):
            return self._run(step, self._variables, *inputs)


def input_shapes(size: int, episodes: int, pictures: int) -> tuple[Any, Any, Any]:
    """Returns the shapes of a batch's pictures, masks and `valid`."""
    valid = jax.ShapeDtypeStruct((episodes, pictures), bool)
    masks = valid.update(shape=(episodes, pictures, size, size))
    return masks.update(shape=(*masks.shape, 3), dtype=np.uint8), masks, valid


def finite(scores: Tree) -> Tree:
    require(
        all(np.isfinite(x).all() for x in jax.tree.leaves(scores)),
        "The model's output is not finite. Check its weights, and try it with dtype=float32.",
    )
    return scores


def _jit_steps(method: Method, scales: Sequence[float], mesh: Mesh | None) -> list[Any]:
    """Features, supports and scores are lists, with an entry for each scale."""

    def encode(variables: Variables, pictures: Pictures) -> Tree:
        return [method.encode(variables, _rescale(pictures, scale)) for scale in scales]

    def condition(variables: Variables, parts: Sequence[Tree], masks: Masks, valid: Valid) -> Tree:
        joined = jax.tree.map(lambda *each: jnp.concatenate(each, axis=1), *parts)
        pairs = zip(joined, (_rescale(masks, scale) for scale in scales), strict=True)
        return [method.condition(variables, *pair, valid) for pair in pairs]

    def predict(variables: Variables, supports: Tree, features: Tree) -> Tree:
        pairs = zip(supports, features, strict=True)
        return [method.predict(variables, *pair).astype(jnp.float32) for pair in pairs]

    if mesh is None:
        return [jax.jit(encode), jax.jit(condition), jax.jit(predict)]
    whole, split = devices.replicated(mesh), devices.by_episode(mesh)
    # Weights that a step has no use for still take memory, and must be counted.
    jit = functools.partial(jax.jit, keep_unused=True)
    return [  # A method's supports may have any shape, so the compiler lays those out.
        jit(encode, in_shardings=(whole, split), out_shardings=split),
        jit(condition, in_shardings=(whole, split, split, split)),
        jit(predict, in_shardings=(whole, None, split), out_shardings=split),
    ]


def _together(mesh: Mesh) -> Run:
    """Runs steps on all hosts. Each program is checked before its first run."""
    programs: dict[Any, Callable[..., Tree]] = {}
    place = functools.partial(devices.from_shares, sharding=devices.by_episode(mesh))

    def run(step: jax.stages.Wrapped, variables: Variables, *inputs: Tree) -> Tree:
        inputs = tuple(place(x) if isinstance(x, np.ndarray) else x for x in inputs)
        key = step, *(x.shape for x in jax.tree.leaves(inputs))
        if key not in programs:
            limits.check_memory(step, variables, *inputs)
            programs[key] = devices.in_step(step)
        return programs[key](variables, *inputs)

    return run


def _rescale(x: Shaped[Array, "..."], scale: float) -> Shaped[Array, "..."]:
    """Takes pictures or masks."""
    if scale == 1:
        return x
    shape = (*x.shape[:2], *(int(side * scale) for side in x.shape[2:4]), *x.shape[4:])
    if x.dtype == bool:
        return jax.image.resize(x, shape, "nearest")
    return jax.image.resize(x.astype(jnp.float32), shape, "linear", antialias=False)
