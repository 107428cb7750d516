"""Steps for random ONNX models with the fused layers of `com.microsoft`, and the trees of `ai.onnx.ml`."""

import numpy as np
from support.ml_models import MODES, trees
from support.random_onnx import STEPS, Recipe, divisors, is_filled, need, window


def _add(model, op, *operands, **options):
    return model.add(f"com.microsoft.{op}", *operands, exact=False, **options)


def _maybe(chance, operand):
    return chance.choice([None, operand])


def _project(model, x, width):
    return model.add("MatMul", x, model.random(x, x.shape[-1], width, scale=x.shape[-1] ** -0.5), exact=False)


def _tokens(model, x):
    """As `[batch, tokens, width]`."""
    need(x.is_float and is_filled(x) and x.shape[-1] and x.rank < 5 and x.scale < 30)
    if x.rank == 4:
        return model.add("Reshape", x, [0, -1, x.shape[-1]])
    return model.add("Unsqueeze", x, list(range(3 - x.rank))) if x.rank < 3 else x


def _activation(model, x, chance):
    x = _tokens(model, x)
    op = chance.choice(["BiasGelu", "FastGelu", "Gelu", "QuickGelu"])
    return _add(model, op, x, *[model.random(x, x.shape[-1])] * (op in ("BiasGelu", "FastGelu")))


def _skip(model, x, chance):
    x = _tokens(model, x)
    vectors = [
        model.random(x, x.shape[-1]),
        *(_maybe(chance, model.random(x, x.shape[-1])) for _ in range(2)),
    ]
    op, count = chance.choice([("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)])
    skip, chosen = _project(model, x, x.shape[-1]), chance.choice([0, 0, 3])
    return _add(model, op, x, skip, *vectors[:count], epsilon=0.1, outputs=4, chosen=chosen)


def _product(model, x, chance):
    need(x.is_float and is_filled(x) and x.rank > 1)
    first = chance.randint(0, 1)
    inside = int(x.rank > 2 and chance.random() < 0.3)
    options = {"transA": first, "transB": 1 - first, "transBatchA": inside, "transBatchB": inside}
    return _add(model, "FusedMatMul", x, x, alpha=0.1, **options)


def _convolution(model, x, chance):
    need(x.is_float)
    options, group = window(x, chance), chance.choice([1, *divisors(x.shape[1])])
    count = group * chance.choice([1, 2, 17])
    weights = model.random(x, count, x.shape[1] // group, *options["kernel_shape"], scale=0.3)
    name, values = chance.choice(
        [("Relu", []), ("Tanh", []), ("Clip", [-1.0, 0.5]), ("HardSigmoid", [0.3, 0.4])]
    )
    options |= {"activation": name} | ({"activation_params": values} if values else {})
    return _add(
        model, "FusedConv", x, weights, _maybe(chance, model.random(x, count)), group=group, **options
    )


def _lengths(model, x, less):
    """For each row of the batch, its number of tokens less so many, but at least 1. As i32."""
    count = model.add("Max", model.add("Sub", model.add("Shape", x, start=1, end=2), [less]), [1])
    return model.add("Cast", model.add("Expand", count, model.add("Shape", x, end=1)), to=6)


def _attention(model, x, chance):
    x, heads, size = _tokens(model, x), chance.randint(1, 3), chance.choice([1, 7, 8, 16, 24, 64])
    options = {"num_heads": heads, "unidirectional": chance.randint(0, 1), "scale": chance.choice([0.0, 0.1])}
    bias, mask = model.random(x, 3 * heads * size), _maybe(chance, _lengths(model, x, chance.randint(0, 3)))
    if chance.random() < 0.5:
        weights = model.random(x, x.shape[-1], 3 * heads * size, scale=x.shape[-1] ** -0.5)
        return _add(model, "Attention", x, weights, bias, mask, **options)
    projections = (_project(model, x, heads * size) for _ in range(3))
    return _add(model, "MultiHeadAttention", *projections, _maybe(chance, bias), mask, **options)


def _grouped_attention(model, x, chance):
    """A prompt, and perhaps a further call that reads its cache."""
    x, shared, size = _tokens(model, x), chance.randint(1, 2), chance.choice([16, 32, 64])
    heads, angles = shared * chance.randint(1, 3), model.random(x, 512, chance.choice([8, size // 2]))
    options = {"num_heads": heads, "kv_num_heads": shared, "do_rotary": chance.randint(0, 1)}
    options |= {"rotary_interleaved": chance.randint(0, 1), "softcap": chance.choice([0.0, 0.0, 2.0])}
    options |= {"local_window_size": chance.choice([-1, -1, 1, 3, 9]), "smooth_softmax": chance.randint(0, 1)}

    def call(tokens, past, total, chosen):
        projections = [_project(model, tokens, n * size) for n in (heads, shared, shared)]
        last = model.add("Expand", model.add("Sub", total, [1]), model.add("Shape", x, end=1))
        counts = [model.add("Cast", each, to=6) for each in (last, model.add("Squeeze", total, [0]))]
        operands = *projections, *past, *counts, np.cos(angles), np.sin(angles)
        return _add(model, "GroupQueryAttention", *operands, outputs=3, chosen=chosen, **options)

    total = model.add("Shape", x, start=1, end=2)
    if chance.random() < 0.6:
        return call(x, [None, None], total, chance.choice([0, 0, 0, 1, 2]))
    past = [call(x, [None, None], total, n) for n in (1, 2)]
    return call(
        model.add("Slice", x, [0], [1], [1]), past, model.add("Add", total, [1]), chance.choice([0, 0, 1])
    )


def _rotary(model, x, chance):
    x, heads, size = _tokens(model, x), chance.randint(1, 3), chance.choice([2, 8, 24, 64])
    angles = model.random(x, 512, turned := chance.randint(1, size // 2))
    options = {"interleaved": chance.randint(0, 1), "num_heads": heads, "rotary_embedding_dim": 2 * turned}
    operands = _project(model, x, heads * size), [chance.randint(0, 9)], np.cos(angles), np.sin(angles)
    return _add(model, "RotaryEmbedding", *operands, **options)


def _forest(model, x, chance):
    need(x.is_float and x.is_exact and is_filled(x) and x.shape[-1])
    x, targets = model.add("Flatten", x, axis=-1), chance.choice([1, 2, 3, 5, 17])
    splits = [0, *np.random.default_rng(0).choice(x.arrays[0].ravel(), 20)]
    is_regressor, form = targets < 2 or chance.random() < 0.5, chance.randrange(3)

    def targets_of(tree, leaf):
        return [range(targets), [tree % targets], [leaf % targets]][form]

    count, depth = chance.choice([1, 2, 15, 16, 17, 40]), chance.choice([1, 2, 4, 7])
    options = {
        "modes": chance.choice([MODES[:1], MODES[1:2], MODES]),
        "features": x.shape[-1],
        "splits": splits,
    }
    options = trees("target" if is_regressor else "class", count, depth, targets_of, **options)
    options["post_transform"] = chance.choice(["NONE", "NONE", "SOFTMAX", "LOGISTIC"])
    options |= chance.choice([{}, {"base_values": model.random(x, targets).tolist()}])
    if is_regressor:
        options |= {
            "n_targets": targets,
            "aggregate_function": chance.choice(["SUM", "AVERAGE", "MIN", "MAX"]),
        }
        return model.add("ai.onnx.ml.TreeEnsembleRegressor", x, exact=False, **options)
    options["classlabels_int64s"] = chance.sample(range(99), targets)
    return model.add("ai.onnx.ml.TreeEnsembleClassifier", x, exact=False, outputs=2, **options)


FUSED = Recipe(
    "fused",
    [
        *STEPS,
        *[_activation, _skip, _product, _convolution, _attention, _grouped_attention, _rotary, _forest] * 4,
    ],
)
