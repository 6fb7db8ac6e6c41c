import itertools

import jax
import numpy as np
import pytest
from scipy.special import erf, softmax

from fewshot_jax.layers import windows
from tests.tiny import random_like
from vat_jax import swin
from vat_jax.kernels.attention import FastBlock


def dense_block(params, x, heads, window, shift):
    """Attention over all pairs of positions in float64, with no roll and no partition."""
    p = jax.tree.map(np.float64, params["layer"])
    *shape, dim = x.shape
    x = np.float64(x).reshape(-1, dim)

    def linear(name, y):
        return y @ p[name]["kernel"] + p[name]["bias"]

    def norm(name, y):
        y = (y - y.mean(-1, keepdims=True)) / np.sqrt(y.var(-1, keepdims=True) + 1e-5)
        return y * p[name]["scale"] + p[name]["bias"]

    q, k, v = linear("qkv", norm("norm1", x)).reshape(len(x), 3, heads, -1).transpose(1, 2, 0, 3)
    table = np.float64(params["bias_table"]).reshape(*[2 * window - 1] * len(shape), heads)
    positions = np.array(list(itertools.product(*map(range, shape))))
    cells = (positions - shift) // window  # A shifted grid of windows, cut off at the edges.
    logits = np.full((heads, len(x), len(x)), -np.inf)
    for i, j in zip(*np.nonzero((cells[:, None] == cells).all(-1)), strict=True):
        bias = table[tuple(positions[i] - positions[j] + window - 1)]
        logits[:, i, j] = (q[:, i] * k[:, j]).sum(-1) / np.sqrt(dim // heads) + bias
    x = x + linear("proj", (softmax(logits, -1) @ v).transpose(1, 0, 2).reshape(-1, dim))
    y = linear("fc1", norm("norm2", x))
    return (x + linear("fc2", y * (1 + erf(y / np.sqrt(2))) / 2)).reshape(*shape, dim)


def block_of(window, shift, chunk=None):
    return (
        FastBlock(2, window, shift, tokens=chunk) if chunk else windows.SwinBlock(2, window, shift)
    )


def example(module, shape):
    x = np.random.RandomState(0).normal(size=(2, *shape, 8)).astype("f4")
    return random_like(jax.eval_shape(module.init, jax.random.key(0), x)), x


@pytest.mark.parametrize(
    ("shape", "window", "shift", "chunk"),
    [
        ((12,), 4, 2, None),
        ((8, 12), 4, 0, None),
        ((8, 12), 4, 2, 32),
        ((6, 3, 6), 3, 1, None),
        ((4, 6, 4, 4), 2, 0, 64),
        ((4, 6, 4, 4), 2, 1, 64),
    ],
)
def test_window_attention_equals_dense_attention(shape, window, shift, chunk):
    block = block_of(window, shift, chunk)
    variables, x = example(block, shape)
    expected = [dense_block(variables["params"], one, 2, window, shift) for one in x]
    np.testing.assert_allclose(jax.jit(block.apply)(variables, x), expected, atol=2e-5)


@pytest.mark.parametrize(("shape", "window", "shifts"), [((8, 8), 4, (0, 2)), ((2, 6), 2, (0, 0))])
def test_odd_blocks_shift_unless_the_window_had_to_shrink(shape, window, shifts):
    stack = swin.Swin(depth=2, heads=2, window=4)
    variables, x = example(stack, shape)
    expected = x[0]
    for i, shift in enumerate(shifts):
        expected = dense_block(variables["params"][f"block{i}"], expected, 2, window, shift)
    np.testing.assert_allclose(jax.jit(stack.apply)(variables, x)[0], expected, atol=5e-5)


def test_chunks_change_no_gradient_and_save_memory():
    variables, x = example(block_of(4, 2), (8, 8, 8, 8))

    def gradient(chunk):
        block = block_of(4, 2, chunk)
        grad = jax.grad(lambda *inputs: (block.apply(*inputs) ** 2).mean(), (0, 1))
        compiled = jax.jit(grad).lower(variables, x).compile()
        return compiled(variables, x), compiled.memory_analysis().temp_size_in_bytes

    (whole, whole_bytes), (chunked, chunked_bytes) = gradient(None), gradient(256)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-6), whole, chunked
    )
    assert chunked_bytes < whole_bytes / 3


def test_attention_maps_can_be_asked_for():
    block = block_of(4, 2, chunk=16)
    variables, x = example(block, (8, 8))
    _, sown = jax.jit(lambda v, x: block.apply(v, x, mutable="attention"))(variables, x)
    (weights,) = sown["attention"]["layer"]["weights"]
    assert weights.shape == (2, 4, 2, 16, 16)
    # The last window holds four wrapped corners of four tokens each.
    assert ((weights[:, -1] > 1e-20).sum(-1) == 4).all()
