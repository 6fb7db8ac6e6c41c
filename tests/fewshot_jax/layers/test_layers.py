import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import erf

from fewshot_jax import layers
from fewshot_jax.layers import transformer, windows


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(1, 80), st.integers(1, 80))
def test_interpolation_is_linear_with_aligned_corners(old, new):
    values = np.random.RandomState(0).normal(size=old)
    expected = np.interp(np.linspace(0, old - 1, new), np.arange(old), values)
    np.testing.assert_allclose(layers.interpolation_matrix(old, new) @ values, expected, atol=1e-4)


def test_resize_keeps_the_corners_and_the_channels():
    x = np.array([[0.0, 2.0], [4.0, 6.0]])[..., None] * [1, -1]
    expected = np.array([[0, 1, 2], [2, 3, 4], [4, 5, 6]])[..., None] * [1, -1]
    np.testing.assert_allclose(layers.resize(np.float32(x), (3, 3)), expected)


def test_cross_entropy_has_the_background_first():
    logits = np.log([[[1.0, 3.0]]], dtype="f4")
    losses = layers.cross_entropy(logits, np.array([[True, False]]))
    np.testing.assert_allclose(losses, -np.log([[0.75, 0.25]]), rtol=1e-6)


def test_convolutions_start_within_the_inverse_root_of_their_fan_in():
    values = layers.fan_in_uniform(25)(jax.random.key(0), (1000,))
    assert (values.min(), values.max()) == pytest.approx((-0.2, 0.2), abs=0.005)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.integers(1, 3))
def test_merge_undoes_partition(counts, window):
    shape = tuple(window * count for count in counts)
    x = np.arange(4 * np.prod(shape)).reshape(2, *shape, 2)
    np.testing.assert_array_equal(windows.merge(windows.partition(x, window), window, shape), x)


def test_gelu_is_the_exact_one():
    x = np.linspace(-8, 8, 101)
    found = transformer.gelu(jax.numpy.asarray(x))
    np.testing.assert_allclose(found, x * (1 + erf(x / 2**0.5)) / 2, atol=2e-6)
