"""Tell whether a weight has changed, without reading it at every call.

A tensor's version counter misses writes through `.data`. So its storage is also marked
copy-on-write, a mark which PyTorch takes off before it hands out a writable pointer. The lazy clone that
sets the mark is dropped at once, so nothing is ever copied.
"""

import ctypes
import hashlib
from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

import torch

_digests: WeakKeyDictionary[Any, tuple[int, bytes]] = WeakKeyDictionary()
"""For each marked storage, its version and digest. All graphs share them, as they share the marks."""


def can_watch(tensor: Any) -> bool:
    """Memory that NumPy, a mapped file or another process shares may change without PyTorch's knowing."""
    storage = tensor.untyped_storage()
    return bool(storage.resizable() and not storage.is_shared())


def fingerprint(tensor: Any) -> Hashable:
    """Equal for tensors of equal contents and layout."""
    storage, version = tensor.untyped_storage(), 0 if tensor.is_inference() else tensor._version
    seen, digest = _digests.get(storage, (None, b""))
    if seen != version or not torch._C._is_cow_tensor(tensor):
        contents = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
        digest = hashlib.sha256(contents).digest()
        _digests[storage] = version, digest
        torch._lazy_clone(tensor.detach())
    return digest, tensor.storage_offset(), tensor.shape, tensor.stride()
