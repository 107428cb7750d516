"""Export a model, build it, and call it: through `example`, or as a shared library."""

import ctypes
import platform
import shutil
import subprocess
from ctypes import POINTER, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import onnx
import pytest

from tilewright.export.folder import export_model
from tilewright.settings import Settings

TARGET = "cpu:x86-64-v3" if platform.machine() == "x86_64" else "cpu"  # valgrind has no AVX-512.
VALGRIND = "valgrind -q --fair-sched=yes --leak-check=full --errors-for-leak-kinds=all --error-exitcode=9"
STRICT = "-O0 -std=c11 -Wall -Wextra -Wpedantic -Werror"
OK, BAD_ARGUMENT, BAD_SIZE, BAD_INDEX, OUT_OF_MEMORY, UNREADABLE, TRUNCATED, FOREIGN, _, DEVICE_FAILED = (
    range(10)
)


def needs(*programs):
    missing = [each for each in programs if not shutil.which(each)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def command(*arguments, cwd, status=0):
    result = subprocess.run(list(map(str, arguments)), cwd=cwd, capture_output=True, errors="replace")
    assert result.returncode == status, result.stderr
    return result


class Input(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t))


class Output(ctypes.Structure):
    _fields_ = (*Input._fields_, ("rank", c_int), ("shape", POINTER(c_int64)))


class Failure(Exception):
    """Its arguments are the status and the message."""


class Export:
    def __init__(self, model, folder, target="cpu", name="model", **settings):
        folder.mkdir(exist_ok=True)
        source = model if isinstance(model, Path) else folder / "source.onnx"
        if source is not model:
            onnx.save(model, source)
        self.model, _ = export_model(source, Settings(target, **settings), folder, name)
        self.folder, self.name = folder, self.model.name

    def make(self, *variables):
        command("make", f"CFLAGS={STRICT}", *variables, cwd=self.folder)
        return self

    def example(self, inputs, *options, under=(), status=0):
        """The outputs, flat, or after a failure the message."""
        names = [f"in{n}.bin" for n in range(len(inputs))]
        for name, array in zip(names, inputs, strict=True):
            array.tofile(self.folder / name)
        types = {f"out{n}.bin": type.dtype.numpy for n, (_, type) in enumerate(self.model.outputs)}
        result = command(
            *under, self.folder / "example", *options, *names, *types, cwd=self.folder, status=status
        )
        return result.stderr if status else [np.fromfile(self.folder / n, t) for n, t in types.items()]

    def link(self, *flags):
        sources = f"{self.name}_runtime.c", f"{self.name}.o"
        shared = "-shared", "-fPIC", "-pthread", "-lm", "-o", "model.so"
        command("cc", *STRICT.split(), *sources, *flags, *shared, cwd=self.folder)
        self.library = ctypes.CDLL(self.folder / "model.so")
        self.function("error").restype = ctypes.c_char_p
        return self

    def function(self, name):
        return getattr(self.library, f"tw_{self.name}_{name}")

    def call(self, name, *arguments):
        if status := self.function(name)(*arguments):
            raise Failure(status, self.function("error")().decode())

    def create(self, number=2, weights=None):
        return Instance(self, bytes(weights or self.folder / f"{self.name}.weights"), number)


class Instance:
    prefix = ""

    def __init__(self, export, weights, number):
        self.export, self.handle = export, c_void_p()
        self.symbols, self.outputs = export.model.symbols, export.model.outputs
        export.call(f"{self.prefix}create", ctypes.byref(self.handle), weights, number)

    def session(self, threads=2):
        return Session(self, threads)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.export.function(f"{self.prefix}destroy")(self.handle)

    def __call__(self, *arrays, **sizes):
        """The outputs are views of the instance's memory."""
        values = (c_int64 * len(sizes))(*(sizes[symbol.name] for symbol in self.symbols))
        inputs = (Input * len(arrays))(*((array.ctypes.data, array.nbytes) for array in arrays))
        outputs = (Output * len(self.outputs))()
        self.export.call(f"{self.prefix}run", self.handle, values, inputs, outputs)
        return [
            np.ndarray(o.shape[: o.rank], type.dtype.numpy, (ctypes.c_char * o.bytes).from_address(o.data))
            for o, (_, type) in zip(outputs, self.outputs, strict=True)
        ]

    def failure(self, *arrays, **sizes):
        with pytest.raises(Failure) as raised:
            self(*arrays, **sizes)
        return raised.value.args


class Session(Instance):
    prefix = "session_"

    def __init__(self, instance, threads):
        super().__init__(instance.export, instance.handle, threads)
        model = instance.export.model
        self.symbols, self.outputs = model.session_symbols, list(model.session_outputs.values())

    @property
    def length(self):
        return self.export.function("session_length")(self.handle)

    def rewind(self, length):
        self.export.call("session_rewind", self.handle, c_int64(length))

    def reset(self):
        self.export.function("session_reset")(self.handle)
