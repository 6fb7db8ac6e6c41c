import numpy as np

from fewshot_jax.reading.fitting import nearest


def test_nearest_takes_the_pixel_under_each_centre_and_the_later_on_a_border():
    for old, new in np.random.default_rng(0).integers(1, 9000, (200, 2)).tolist():
        layers = np.arange(2 * old).reshape(1, old, 2)
        expected = layers[:, (2 * np.arange(new) + 1) * old // (2 * new)]
        np.testing.assert_array_equal(nearest(layers, (1, new)), expected, strict=True)
