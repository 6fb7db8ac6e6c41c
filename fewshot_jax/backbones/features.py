"""What every backbone gives."""

from jaxtyping import Array, Float

# The outputs of a backbone's blocks, in named groups.
Features = dict[str, tuple[Float[Array, "*_batch _h _w _dim"], ...]]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
