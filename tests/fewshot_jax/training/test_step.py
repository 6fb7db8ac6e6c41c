import functools
import types

import jax
import optax
import pytest

from fewshot_jax.config.settings import Train
from fewshot_jax.errors import InputError
from fewshot_jax.training.layout import training_layout
from fewshot_jax.training.step import TrainState, train_step
from tests import tiny


def test_accumulation_takes_the_same_step_with_dropout_on():
    method, variables = tiny.build(tiny.config("demo", tiny.VAT))
    optimizer = optax.trace(0)  # Its state is the last gradient.
    state = TrainState(*variables, optimizer.init(variables.params))
    whole, split = (
        jax.jit(functools.partial(train_step, method, optimizer, passes=passes))
        for passes in (1, 2)
    )
    inputs = (state, tiny.batch(4), jax.random.key(0))
    (a, a_logs), (b, b_logs), (later, _) = whole(*inputs, 3), split(*inputs, 3), whole(*inputs, 4)
    assert tiny.distance(b.optimizer, a.optimizer) < 1e-5
    assert tiny.distance(b_logs, a_logs) < 1e-6
    assert tiny.distance(later.optimizer, a.optimizer) > 1e-2  # Another step drops other channels.


def layout(batch_size, micro_batch, trains_statistics=False):
    method = types.SimpleNamespace(trains_statistics=trains_statistics)
    train = Train(batch_size=batch_size, micro_batch=micro_batch)
    return training_layout(method, train, jax.sharding.AbstractMesh((4,), ("data",)))


@pytest.mark.parametrize(
    ("batch_size", "micro_batch", "passes"),
    [(16, None, 4), (16, 4, 1), (16, 2, 2), (16, 3, 2), (20, 2, 5), (4, 8, 1)],
)
def test_passes_keep_each_device_within_its_micro_batch(batch_size, micro_batch, passes):
    assert layout(batch_size, micro_batch).passes == passes


def test_a_batch_must_divide_unless_its_pictures_can_spread():
    with pytest.raises(InputError, match="batch_size=6 does not divide over 4 devices"):
        layout(6, None)
    assert layout(1, None, trains_statistics=True).picture_multiple == 4


def test_accumulation_is_refused_where_batch_norm_trains():
    with pytest.raises(InputError, match="would change this method's BatchNorm"):
        layout(8, 1, trains_statistics=True)
    assert layout(8, None, trains_statistics=True).passes == 1


def test_accumulation_does_not_drop_a_changed_state_in_silence():
    def loss(params, state, batch, keys):
        return params, (state + 1, {})

    method, optimizer = types.SimpleNamespace(loss=loss), optax.sgd(1.0)
    state = TrainState(jax.numpy.zeros(()), jax.numpy.zeros(()), optimizer.init(0.0))
    inputs = state, tiny.batch(2), jax.random.key(0), 0
    jax.eval_shape(functools.partial(train_step, method, optimizer, passes=1), *inputs)
    with pytest.raises(InputError, match="loss changes its state"):
        jax.eval_shape(functools.partial(train_step, method, optimizer, passes=2), *inputs)
