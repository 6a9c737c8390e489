import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from leakgauge_proto import calls
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.tensors import MalformedTensor, decode, encode


@given(arrays(st.sampled_from(["<f4", ">f4"]), array_shapes(max_dims=4)))
def test_any_layout_survives_the_wire(array):
    np.testing.assert_array_equal(decode(encode(array.T), wire.DTYPE_FLOAT32, "x"), array.T)


def test_bytes_are_little_endian():
    assert encode(np.array([1.0])).data == b"\x00\x00\x80\x3f"


@given(
    st.integers(0, 3),
    st.lists(st.integers(-2, 3) | st.integers(-(2**63), 2**63 - 1), max_size=10),
    st.integers(0, 40),
)
def test_a_tensor_decodes_exactly_when_it_is_consistent(dtype, shape, size):
    tensor = wire.Tensor(dtype=dtype, shape=shape, data=bytes(size))
    if dtype == 1 and 0 < len(shape) <= 8 and min(shape) > 0 and 4 * math.prod(shape) == size:
        assert decode(tensor, wire.DTYPE_FLOAT32, "x").shape == tuple(shape)
    else:
        with pytest.raises(MalformedTensor):
            decode(tensor, wire.DTYPE_FLOAT32, "x")


@pytest.mark.parametrize(
    ("address", "loopback"),
    [("127.0.0.1:1", True), ("[::1]:1", True), ("LocalHost:1", True), ("0.0.0.0:1", False)],
)
def test_loopback_is_recognised(address, loopback):
    assert calls.is_loopback(address) == loopback
