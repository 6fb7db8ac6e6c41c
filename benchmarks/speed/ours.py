"""The worker that runs this project's VAT, on one device."""

import functools
import gc
import timeit
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from benchmarks.speed import inputs, pipe, programs
from fewshot_jax.models import methods, model_folder
from fewshot_jax.protocols import Batch, Variables
from fewshot_jax.runtime import devices
from vat_jax import memory


class Ours:
    def __init__(
        self,
        config: str | None,
        dtype: str,
        precision: str,
        batch: int,
        shots: int = 1,
        zoom: float = 1,
        kernels: str = "auto",
    ) -> None:
        jax.config.update("jax_default_matmul_precision", precision)
        devices.keep_compiled_programs()
        self.config = programs.configure(config, dtype, precision, batch, zoom, kernels)
        self.method, self.from_recipe = methods.build(self.config), config is None
        self.device, self.batches = jax.local_devices()[0], {}
        self.built: dict[str, tuple[Any, list[Any]]] = {}
        for mask in inputs.MASKS:
            episodes = inputs.episodes(self.config.image_size, batch, shots, mask)
            pictures, masks, valid = jax.device_put((*episodes, np.ones((batch, shots + 1), bool)))
            self.batches[mask] = Batch(pictures, masks, valid, shots)

    def _weights(self) -> Variables:
        """Makes a copy for each program, since the training step consumes its own."""
        return programs.weights(self.method, self.config, self.from_recipe)

    def _run(self, job: str, mask: str) -> Any:
        compiled, arguments = self.built[job]
        if job != "predict":
            arguments[1] = self.batches[mask]
        result = jax.block_until_ready(compiled(*arguments))
        if job == "train":
            arguments[0] = result[0]
        return result

    def describe(self) -> dict[str, Any]:
        return {
            "platform": jax.default_backend(),
            "text": f"JAX {jax.__version__} on {self.device.device_kind}",
            "size": self.config.image_size,
            "grid": max(self.config["model.grids"]),
            "capacity": memory.capacity(),
        }

    def product_rate(self) -> float:
        """Returns FLOP/s, with sums in float32."""
        side = 4096 if self.device.platform == "cpu" else 8192
        x = jax.random.normal(jax.random.key(0), (side, side), self.config.dtype)
        product = jax.jit(functools.partial(jnp.matmul, preferred_element_type=jnp.float32))
        return 2 * side**3 / min(timeit.repeat(lambda: product(x, x).block_until_ready(), number=1))

    def prepare(self, job: str) -> int:
        """Compiles, and returns the compiler's bytes for inputs, outputs and temporaries."""
        if job not in self.built:
            given = self.method, self.config, self._weights(), self.batches["recipe"]
            self.built[job] = programs.build(job, *given)
        sizes = self.built[job][0].memory_analysis()
        held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return held + sizes.temp_size_in_bytes

    def work(self, job: str) -> tuple[float, float]:
        """Returns the compiler's FLOPs and bytes moved. It counts a loop's body once."""
        cost = self.built[job][0].cost_analysis()
        return cost["flops"], cost["bytes accessed"]

    def run(self, job: str, mask: str = "recipe") -> None:
        self._run(job, mask)

    def save_logits(self, path: str) -> None:
        np.save(path, np.asarray(self._run("forward", "recipe")[0, 0], np.float32))

    def peak_bytes(self) -> int:
        stats = self.device.memory_stats()
        return stats["peak_bytes_in_use"] if stats else pipe.peak_resident_bytes()

    def warm_up(self, folder: str, supports: list[tuple[str, str]]) -> None:
        from fewshot_jax import Segmenter  # Late, so that the other jobs do not load its readers.

        card = model_folder.ModelCard(self.config, [], "synthetic", None)
        model_folder.save(Path(folder, "model"), card, self._weights())
        self.segmenter = Segmenter.load(Path(folder, "model"))
        self.condition(supports)
        self.task.predict(supports[0][0])

    def condition(self, supports: list[tuple[str, str]]) -> None:
        self.task = self.segmenter.condition([(picture, mask) for picture, mask in supports])
        jax.block_until_ready(jax.live_arrays())  # Or it would go on in the other side's time.

    def segment(self, query: str, out: str) -> None:
        Image.fromarray(self.task.predict(query).labels).save(out)


if __name__ == "__main__":
    gc.set_threshold(20_000)  # As the training command does.
    pipe.serve(Ours)
