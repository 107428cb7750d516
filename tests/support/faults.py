"""Many small cases in one model, each with its operands as inputs, as constants, and mixed."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
import pytest
from onnx import helper
from support import graphs
from support.onnx_models import i64, make_model
from support.sampling import EVERYTHING, SEED

import tilewright as tw

TARGETS = ["cpu", *graphs.GPU_TARGETS]
SMALL, LARGE = 5, 131
"""Within one vector and written in the IR; or over several vectors, with a tail, and kept as a weight."""
FORMS = ("inputs", "constants", "mixed")
"""In the mixed form, only the first array is an input."""


@dataclass
class Op:
    """An ONNX op's name or a JAX function. An operand is an `Op`, an array, or integers that stay fixed."""

    function: object
    operands: tuple
    attributes: dict = field(default_factory=dict)


def op(function, *operands, **attributes):
    """For ONNX, `output` picks a result other than the first, and the outermost op may give an `opset`."""
    return Op(function, operands, attributes)


@dataclass
class Case:
    name: str
    formula: Op
    right: object
    """It is rounded to `dtype`, which by default is that of the formula's first array."""
    dtype: object = None
    tolerance: float = 0

    def fault(self, actual):
        first = self.formula
        while isinstance(first, Op):
            first = first.operands[0]
        with np.errstate(over="ignore"):
            right = np.asarray(self.right).astype(self.dtype or first.dtype)
        if (actual.dtype, actual.shape) != (right.dtype, right.shape):
            return f"is {actual.dtype}{actual.shape}, not {right.dtype}{right.shape}"
        wrong = actual != right
        if right.dtype.kind not in "biu":
            wrong = ~np.isclose(actual.astype("f8"), right.astype("f8"), self.tolerance, self.tolerance, True)
        return f"gives {actual[wrong][:4]} for {right[wrong][:4]}" if wrong.any() else None


def _is_input(form, earlier):
    return form == "inputs" or (form == "mixed" and not earlier)


def _onnx_model(runs, opset):
    nodes, inputs, constants = [], {}, {}

    def add(term, form, arrays):
        if term is None:
            return ""
        if isinstance(term, Op):
            operands = [add(operand, form, arrays) for operand in term.operands]
            attributes = {key: value for key, value in term.attributes.items() if key != "opset"}
            wanted = attributes.pop("output", 0)
            count = 2 if term.function == "TopK" else wanted + 1
            results = [f"y{len(nodes)}_{number}" for number in range(count)]
            nodes.append(helper.make_node(term.function, operands, results, **attributes))
            return results[wanted]
        name = f"x{len(inputs) + len(constants)}"
        if isinstance(term, np.ndarray):
            (inputs if _is_input(form, arrays) else constants)[name] = term
            arrays.append(term)
        else:
            constants[name] = i64(term)
        return name

    outputs = [add(case.formula, form, []) for case, form in runs]
    return make_model(nodes, inputs, constants, outputs=outputs, opset=opset), list(inputs.values())


def _jax_model(runs):
    import jax

    def operands(case, form):
        return [(x, _is_input(form, number)) for number, x in enumerate(case.formula.operands)]

    def main(*arguments):
        given = iter(arguments)
        return [
            case.formula.function(
                *(next(given) if is_input else jax.numpy.asarray(x) for x, is_input in operands(case, form)),
                **case.formula.attributes,
            )
            for case, form in runs
        ]

    inputs = [x for run in runs for x, is_input in operands(*run) if is_input]
    return jax.export.export(jax.jit(main))(*inputs), inputs


def check_cases(cases, target, forms=FORMS):
    """The failure lists every case that is wrong."""
    by_opset, faults = defaultdict(list), []
    for case, form in product(cases, forms):
        is_onnx = isinstance(case.formula.function, str)
        by_opset[case.formula.attributes.get("opset", 24) if is_onnx else None].append((case, form))
    for opset, runs in by_opset.items():
        source, inputs = _onnx_model(runs, opset) if opset else _jax_model(runs)
        results = tw.compile(source, target, device=graphs.device_for(target))(*inputs)
        for (case, form), actual in zip(runs, results, strict=True):
            if fault := case.fault(actual):
                faults.append(f"{case.name} ({form}) {fault}")
    assert by_opset
    assert not faults, "\n".join(faults)


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def neighbours(kinds):
    """Parametrises a test. Each case costs a compile, so by default the CPU and CUDA take turns at the kinds.

    TILEWRIGHT_SLOW_TESTS=1 runs every kind on every device, in both sizes and all forms.
    """
    every = product(kinds, TARGETS, (SMALL, LARGE), [FORMS])
    some = ((kind, TARGETS[(number + SEED) % 2], LARGE, FORMS[1:]) for number, kind in enumerate(kinds))
    runs = [
        pytest.param(partial(kind, size), target, forms, id=f"{target}-{kind.__name__}-{size}")
        for kind, target, size, forms in (every if EVERYTHING else some)
    ]
    return pytest.mark.parametrize(("cases", "target", "forms"), runs)
