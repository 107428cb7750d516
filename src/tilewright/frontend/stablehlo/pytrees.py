"""How the arguments and the results of an exported JAX function are nested."""

from collections.abc import Container, Iterator
from itertools import count
from keyword import iskeyword
from typing import Any

from jax import tree_util

from tilewright.base.signature import TreeNode, jax_key
from tilewright.ir.primitives import check

MAX_DEPTH = 64


def tree_nodes(tree: Any, kept: Container[int] | None = None) -> tuple[TreeNode, ...]:
    """Of a `PyTreeDef`. `kept` has the numbers of the leaves that the program reads."""
    numbers = count()

    def nodes(part: Any, depth: int) -> Iterator[TreeNode]:
        check(depth <= MAX_DEPTH, f"the function's arguments or results nest more than {MAX_DEPTH} deep")
        if part.node_data() is None:
            yield TreeNode("array" if kept is None or next(numbers) in kept else "unused")
            return
        yield _container(part)
        for child in part.children():
            yield from nodes(child, depth + 1)

    return tuple(nodes(tree, 0))


def _container(tree: Any) -> TreeNode:
    kind, size = tree.node_data()[0], len(tree.children())
    if kind is type(None):
        return TreeNode("none")
    if kind in (list, tuple):
        return TreeNode(kind.__name__, tuple(map(str, range(size))))
    if issubclass(kind, tuple) and len(getattr(kind, "_fields", [None] * (size + 1))) == size:
        keys, are_fields = kind._fields, True
    else:
        # A class tells its keys only of an instance. JAX too makes such ones, with placeholders for leaves.
        instance = tree.unflatten([object() for _ in range(tree.num_leaves)])
        entries = [entry for entry, _ in tree_util.flatten_one_level_with_keys(instance)[0]]
        keys = list(map(jax_key, entries))
        if entries and all(
            isinstance(e, tree_util.FlattenedIndexKey | tree_util.SequenceKey) for e in entries
        ):
            return TreeNode("tuple", tuple(map(str, keys)))
        are_fields = bool(entries) and all(isinstance(entry, tree_util.GetAttrKey) for entry in entries)
    texts = tuple(map(str, keys))
    if are_fields and all(map(_is_field_name, texts)):
        return TreeNode("fields", texts, kind.__name__ if _is_field_name(kind.__name__) else "Fields")
    return TreeNode("numbered" if all(type(key) is int for key in keys) else "dict", texts)


def _is_field_name(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name) and not name.startswith("_")
