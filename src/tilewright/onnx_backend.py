"""Tilewright behind ONNX's standard backend interface. The module itself serves as the backend too."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tilewright import api
from tilewright.base.errors import Error
from tilewright.frontend.onnx.model_file import NEWEST_OPSETS
from tilewright.runtime.drivers import open_device
from tilewright.runtime.model import Model


class PreparedModel(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", [info.name for info in model.outputs])

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the model's order, a mapping by name, or the only input."""
        if isinstance(inputs, Mapping):
            results = self.model.run(inputs)
        else:
            results = self.model(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        return self._outputs(*results)


class Backend(base.Backend):
    """A device is "CPU", "CUDA" or "CUDA:1"."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """Takes the options of `tilewright.compile`, and passes over the tolerances that ONNX's tests add."""
        own = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
        name = device.lower()
        return PreparedModel(api.compile(model, **{"target": name.partition(":")[0], "device": name, **own}))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise Error(f"the node has {len(names)} inputs, but {len(inputs)} were given")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", options.pop("opset_version", NEWEST_OPSETS[""]))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            open_device(device.lower(), None)
        except Error:
            return False
        return True


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
is_compatible = Backend.is_compatible
