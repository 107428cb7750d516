"""The only way to the driver API, so that no return code goes unchecked."""

from collections.abc import Callable
from typing import Any

from tilewright.base.errors import Error
from tilewright.runtime.drivers.cuda_hip.api import CallError

_SIMULATE = "or run on the device 'cuda-sim'"
_ADVICE = {
    "CUDA_ERROR_NO_DEVICE": f"fit an NVIDIA GPU, check CUDA_VISIBLE_DEVICES, {_SIMULATE}",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not survive fork, so start processes with the 'spawn' method",
    "CUDA_ERROR_OUT_OF_MEMORY": "use smaller inputs, or free some memory on the GPU",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "the code is too new for the NVIDIA driver, so upgrade that",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "restart the machine, or install the NVIDIA driver again",
    "CUDA_ERROR_ILLEGAL_ADDRESS": "this process cannot use the GPU again, so restart it",
    "CUDA_ERROR_MISALIGNED_ADDRESS": "this process cannot use the GPU again, so restart it",
}


class Api:
    """`api.cuMemAlloc(8)` gives the call's result or raises. Structs and enums are in `api.module`."""

    def __init__(self, module: Any) -> None:
        self.module = module
        try:
            status, version = module.cuDriverGetVersion()
        except RuntimeError as failure:  # Without the driver's library there is no return code.
            raise Error(f"no usable NVIDIA driver was found ({failure}): install one, {_SIMULATE}") from None
        if status:
            raise self._failure("cuDriverGetVersion", status)
        self.version: int = version
        """1000 times the major version, plus 10 times the minor."""

    @property
    def release(self) -> str:
        return f"{self.version // 1000}.{self.version % 1000 // 10}"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        function = getattr(self.module, name)

        def checked(*arguments: Any) -> Any:
            try:
                status, *results = function(*arguments)
            except RuntimeError as failure:
                raise Error(
                    f"cannot call {name} in the CUDA {self.release} driver ({failure}): "
                    "upgrade the driver, or install the version of cuda-bindings that matches it"
                ) from failure
            if status:
                raise self._failure(name, status)
            return results[0] if results else None

        setattr(self, name, checked)
        return checked

    def native(self, name: str, version: int, prototype: Callable[[int], Any]) -> Callable[..., None]:
        """The C function of that version of CUDA, for a call that the bindings cannot make rightly."""
        if not (address := int(self.cuGetProcAddress(name.encode(), version, 0))):
            raise Error(f"the CUDA {self.release} driver has no {name}: upgrade the driver")
        function = prototype(address)

        def checked(*arguments: int) -> None:
            if status := function(*arguments):
                raise self._failure(name, self.module.CUresult(status))

        return checked

    def _failure(self, call: str, status: Any) -> CallError:
        unknown, text = self.module.cuGetErrorString(status)
        reason = "" if unknown else f" ({text.decode(errors='replace')})"
        advice = f": {_ADVICE[status.name]}" if status.name in _ADVICE else ""
        return CallError(f"{call} failed with {status.name}{reason}{advice}", int(status))
