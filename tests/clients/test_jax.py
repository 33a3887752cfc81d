"""JAX's arrays in kernels."""

import numpy as np
import pytest

import kdsl

jax = pytest.importorskip("jax")
jnp = jax.numpy


@kdsl.kernel
def twice(x):
    return x + x


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "complex64"])
def test_arrays_go_in_and_come_out(dtype):
    result = twice(jnp.arange(6).astype(dtype))
    assert isinstance(result, jax.Array) and result.dtype == dtype and result.tolist() == [0, 2, 4, 6, 8, 10]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_nothing_is_copied(dtype):
    x = jnp.ones((64, 64), dtype)
    assert kdsl.kernel(lambda x: x[:32])(x).unsafe_buffer_pointer() == x.unsafe_buffer_pointer()


def test_views_that_jax_cannot_take_are_copied():
    assert kdsl.kernel(lambda x: x[::-2])(jnp.arange(5, dtype="bfloat16")).tolist() == [4, 2, 0]


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_an_array_is_never_written(dtype, target):
    @kdsl.kernel(target=target)
    def clear(x):
        x[1:] = 0

    x = jnp.ones(4, dtype)
    with pytest.raises(ValueError, match="read-only"):
        clear(x)
    assert x.tolist() == [1, 1, 1, 1]


def test_results_keep_their_64_bits():
    assert kdsl.kernel(lambda x: x.astype(np.int64) << 40)(jnp.arange(3)).tolist() == [0, 1 << 40, 2 << 40]


def test_under_jit_a_kernel_goes_through_a_callback():
    x = jnp.arange(3.0)
    with pytest.raises(TypeError, match=r"argument 'x'.*jax\.pure_callback"):
        jax.jit(twice)(x)
    assert jax.jit(lambda x: jax.pure_callback(twice, x, x))(x).tolist() == [0, 2, 4]
