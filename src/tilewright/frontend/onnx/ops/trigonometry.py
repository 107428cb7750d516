"""The circular and hyperbolic functions, and their inverses."""

from tilewright.frontend.onnx.registry import onnx_op
from tilewright.ir.composites import mathematics

for _name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"):
    onnx_op(_name, since=7)(getattr(mathematics, _name.lower()))
for _name in ("Sinh", "Cosh", "Asinh", "Acosh", "Atanh"):
    onnx_op(_name, since=9)(getattr(mathematics, _name.lower()))
