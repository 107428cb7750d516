import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from support.runtime_kernels import TABLE, N, add_program, identity_program, lookup_program, program

from tilewright.base.dtypes import DType
from tilewright.base.errors import Error
from tilewright.base.signature import Requirement, TensorType
from tilewright.base.symbolic import symbol
from tilewright.runtime.instance import CACHED_PLANS
from tilewright.runtime.model import Model, time_commands

A, B = np.arange(6), np.arange(6) * 100


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDlpack:
    def __init__(self, array):
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


def refused(message):
    return pytest.raises(Error, match=re.escape(message))


def taking(*shapes, outputs=(), **options):
    inputs = {name: TensorType(DType.f64, shape) for name, shape in zip("abc", shapes, strict=False)}
    return Model(program(inputs, {"y": TensorType(DType.f64, outputs)}, [], **options))


@pytest.fixture(scope="module")
def add():
    return Model(add_program())


@pytest.fixture(scope="module")
def lookup():
    return Model(lookup_program())


def test_inputs_by_name_or_position(add):
    for result in (add(A, B), add(A, b=B), add(b=B, a=A), add.run({"a": A, "b": B})):
        np.testing.assert_array_equal(result[0], A + B)


def test_an_input_may_be_named_self():
    identity = identity_program(DType.i64, (N,))
    model = Model(replace(identity, inputs={"self": identity.inputs["x"]}))
    np.testing.assert_array_equal(model(self=A)[0], A)


def test_outputs_by_name_or_position(lookup):
    found, flipped = result = lookup(np.array([3, 0]))
    assert (found.tolist(), flipped.tolist()) == ([13, 10], [11, 14])
    assert result["found"] is result[0] is found and result[-1] is dict(result)["flipped"] is flipped
    assert len(result) == 2 and "found" in result and "lost" not in result
    with refused("no output 'lost': it gives 'found', 'flipped'"):
        result["lost"]


def test_the_signature_spells_symbols_without_bounds():
    past, length = symbol("past", 0, 9), symbol("my length", 1)
    model = taking((2, past), (length,), outputs=(past + 1,))
    assert [(i.name, i.dtype, i.shape) for i in model.inputs + model.outputs] == [
        ("a", np.float64, (2, "past")),
        ("b", np.float64, ("my length",)),
        ("y", np.float64, ("past + 1",)),
    ]


def test_the_caller_owns_the_outputs(lookup):
    first = lookup(A)[0]
    lookup(A[::-1])
    np.testing.assert_array_equal(first, TABLE[A])
    assert first.flags.owndata and first.flags.writeable


@pytest.mark.parametrize("dtype", DType)
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5)])
def test_every_type_and_scalars_and_empty_tensors(dtype, shape):
    x = np.random.default_rng(0).integers(1, 100, shape).astype(dtype.numpy)
    (y,) = Model(identity_program(dtype, shape))(x[()])
    np.testing.assert_array_equal(y, x, strict=True)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda x: x.astype(">i8"),
        lambda x: x.astype(">i4"),
        lambda x: x.astype(np.uint8),
        lambda x: OnlyDlpack(np.asfortranarray(x)),
        OldDlpack,
    ],
)
def test_inputs_as_users_have_them(disguise):
    x = np.arange(12).reshape(3, 4)
    np.testing.assert_array_equal(Model(identity_program(DType.i64, (N, 4)))(disguise(x))[0], x, strict=True)


def test_torch_tensors_in_and_out():
    torch = pytest.importorskip("torch")
    model = Model(identity_program(DType.bf16, (N, 2)))
    x, y = torch.randn(2, 5).bfloat16().T, torch.zeros(5, 2, dtype=torch.bfloat16)
    model.run({"x": x}, out=[y])
    assert torch.equal(x, y)
    np.testing.assert_array_equal(model(OldDlpack(x))[0].astype(np.float32), x.float().numpy())
    np.testing.assert_array_equal(model(x.requires_grad_())[0].astype(np.float32), y.float().numpy())
    with refused("cannot read input 'x' through DLPack"):
        model(x.detach().to_sparse())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m(), "inputs 'a', 'b' are missing"),
        (lambda m: m(A), "input 'b' is missing: the model takes 'a', 'b'"),
        (lambda m: m(A, A, A), "too many inputs: got 3, but the model takes 'a', 'b'"),
        (lambda m: m(A, c=A), "no input 'c': it takes 'a', 'b'"),
        (lambda m: m(A, a=A), "input 'a' is given twice"),
        (lambda m: m(A, A / 2), "input 'b' has type float64, but the model takes int64"),
        (lambda m: m(A, A.astype(np.uint64)), "input 'b' has type uint64"),
        (lambda m: m(A, A > 0), "input 'b' has type bool"),
        (lambda m: m(A, None), "input 'b' must be a NumPy array or have __dlpack__, but it is a NoneType"),
        (lambda m: m(A, A[None]), "input 'b' has shape (1, 6), but the model takes (n,)"),
        (lambda m: m(A, A[:4]), "input 'b' has shape (4,), but 'a' set n to 6"),
        (lambda m: m(A, np.broadcast_to(1, 2**59)), "not enough memory"),
        (lambda m: m.run([A, A]), "run takes a mapping"),
    ],
)
def test_bad_inputs(add, call, message):
    with refused(message):
        call(add)


@pytest.mark.parametrize(
    ("model", "good", "bad", "message"),
    [
        (lambda: taking((3,)), [3], [4], "has shape (4,), but the model takes (3,)"),
        (lambda: taking((symbol("n", 2, 5),)), [2], [1], "n must be at least 2"),
        (lambda: taking((symbol("n", 2, 5),)), [5], [6], "n must be at most 5"),
        (lambda: taking((symbol("m", 0, N),), (N,)), [3, 3], [4, 3], "m must be at most 3"),
        (lambda: taking((N + 1,), (N,)), [4, 3], [3, 3], "axis 0 must be n + 1, which is 4"),
        (lambda: taking((N,), outputs=(N - 3,)), [3], [2], "would have a size of -1, because n is 2"),
        (
            lambda: taking((N,), requirements=(Requirement(N % 2, 0, "node 'pair' reshapes"),)),
            [4],
            [5],
            "(node 'pair' reshapes): (n % 2) must equal 0, but n is 5",
        ),
        (lambda: taking((N,), outputs=(N,) * 4), [2], [10**5], "cannot allocate"),
        (lambda: taking((N,), arena_bytes=N * N * N * N), [2], [10**5], "cannot allocate"),
    ],
)
def test_sizes_are_checked(model, good, bad, message):
    model = model()
    with refused(message):
        model(*map(np.zeros, bad))
    assert len(model(*map(np.zeros, good))) == 1


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"threads": "2"}, {"device": "tpu"}])
def test_bad_options(options):
    with pytest.raises(Error, match=next(iter(options))):
        Model(add_program(), **options)


def test_the_device_is_opened_at_the_first_call():
    model = Model(add_program(), device="cpu:3")
    with refused("no device 'cpu:3'"):
        model(A, B)


def test_a_bad_index_names_the_nodes_and_the_model_recovers(lookup):
    with refused("out of range in nodes 'embed/Gather', 'embed/Cast'"):
        lookup(np.array([1, -1]))
    assert lookup(np.array([1]))[0] == 11


@pytest.mark.parametrize("target", [np.full(6, -1), np.full(12, -1)[::2], np.full(6, -1, ">i8")])
def test_out_is_written(lookup, target):
    result = lookup.run({"ids": A}, out={"flipped": target})
    assert result["flipped"] is target
    np.testing.assert_array_equal(target, TABLE[A][::-1] + 1)
    np.testing.assert_array_equal(result["found"], TABLE[A])


def test_out_may_overlap_an_input(add):
    memory = np.arange(7)
    add.run({"a": memory[:6], "b": B}, out=[memory[1:]])
    np.testing.assert_array_equal(memory[1:], A + B)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"lost": A.copy()}, "no output 'lost'"),
        ([A.copy()], "list an array for each of 'found', 'flipped'"),
        ({"found": np.zeros(5, np.int64)}, "is int64 (5,), but it must be int64 (6,)"),
        ({"found": np.zeros(6)}, "is float64 (6,), but it must be int64 (6,)"),
        ({"found": np.broadcast_to(A, 6)}, "read-only"),
        ([A.copy()] * 2, "overlaps the one for 'found'"),
    ],
)
def test_bad_out(lookup, out, message):
    with refused(message):
        lookup.run({"ids": A}, out=out)


def test_threads_share_a_model_at_more_sizes_than_it_caches(lookup):
    def check(count):
        ids = np.random.default_rng(count).integers(0, 10, count * 53)
        np.testing.assert_array_equal(lookup(ids)["flipped"], TABLE[ids][::-1] + 1)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(check, list(range(CACHED_PLANS + 50)) * 2))


def test_commands_are_timed(lookup):
    ((_, sizes, spans),) = time_commands(lookup, {"ids": A}).submissions
    assert len(spans) == len(lookup.program.commands) and sizes[8 * N] == 48
