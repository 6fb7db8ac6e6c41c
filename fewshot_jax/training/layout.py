"""How a training batch is divided among the devices: by episode, or by picture."""

from fewshot_jax.runtime.devices import Layout as Layout
from fewshot_jax.runtime.devices import training_layout as training_layout
