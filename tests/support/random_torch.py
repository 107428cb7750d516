"""Random PyTorch programs, as text. Eager mode runs each new line, and one that it refuses is left out."""

import re
from random import Random

import pytest
from support.properties import CPUS, draw_estimate, draw_target, patching

import tilewright as tw

SIZES = [1, 2, 3, 4, 5, 7, 8, 13, 16, 17, 33]
MOVES = """
x.transpose(A, A); x.movedim(A, A).contiguous(); x.flatten(A); x.unsqueeze(A); x.squeeze(A); x.flip(A)
x.unflatten(A, (N, -1)); x.reshape(-1, x.shape[A]); x[I:]; x[..., :I]; x[:, N::N]; x[..., I, None]
x.select(A, I); x.roll(I, A); x.repeat_interleave(N, A); x.tile(N, 1); x.expand(N, *x.shape)
x.chunk(N, A)[-1]; x.unfold(A, N, N); x.diagonal(I, A, A); x.tril(I); x.triu(I); torch.cat([x, y], A)
torch.stack([y, x], A); x.diag_embed(I); F.pad(x, (I, N), value=2)
F.pad(x, (N, 1), mode=<'reflect'|'replicate'|'circular'>); F.pixel_shuffle(x, 2); x.index_select(A, picks(N))
x[picks(N), ..., picks(1)]; x[:, picks(N)]; x.index_fill(A, picks(1), 3); x.neg(); x.abs(); x.relu()
x.double(); x.float(); x.clone().narrow(A, 0, 1).fill_(1); F.max_pool2d(x, N, N, ceil_mode=B)
written(x, (..., slice(N, None, N)), I); written(x, I, y[0]); F.interpolate(x, scale_factor=<2|3|0.5>)
F.unfold(x, N)
"""
"""`x` and `y` are earlier values, A is an axis, N is 1 to 3, I is -2 to 2, B a flag, and <|> a choice."""
DECISIONS = """
x > y; x == y; x.sign(); x.floor(); x.round(); x.long(); x.int() % 3
x.div(I, rounding_mode=<'floor'|'trunc'>); torch.where(x > 0, x, y); x.masked_fill(y < 0, I); x.maximum(y)
x.clamp(-1, 0.5); x.amax(A, B); x.argmin(A, B); x.min(A, B)[<0|1>]
x.sort(dim=A, descending=B, stable=True)[<0|1>]; x.cummax(A)[<0|1>]; x.any(A); x.bool() ^ y.bool()
x.gather(-1, x.argsort(dim=-1, stable=True)); x.count_nonzero(A); x.detach().topk(N, A, B)[0]
x.detach().median(A)[0]
"""
"""They would turn a difference in rounding into a large one, so they only get exact values."""
ARITHMETIC = """
x + y; x * y; x.sub(y, alpha=N); x * I + 1; x / (y * y + 1); x.lerp(y, 0.3); x * x.shape[A] / 8
x.clone().add_(y); x.<tanh|sigmoid|sin|erf|atan|square>()
F.<gelu|silu|softplus|mish|logsigmoid|softsign|elu>(x); F.glu(x, A); x.<sum|mean|logsumexp>(A, B)
x.sum((A, A)); x.var(A, correction=0); x.<softmax|log_softmax|cumsum>(A); x.diff(dim=A); x @ y.mT; x.mT @ y
F.linear(x, weight(x, <3|17|64>, x.shape[-1])); torch.einsum('...ij,...kj->...ki', x, y)
x.index_add(0, picks(N), x[:1].expand(3, *x.shape[1:])); x.scatter_add(-1, torch.zeros_like(x).long(), y)
F.layer_norm(x, x.shape[-N:], eps=0.1); F.rms_norm(x, x.shape[-1:], weight(x, x.shape[-1]), 0.1)
F.group_norm(x, N, weight(x, x.shape[1]), eps=0.1)
F.batch_norm(x.contiguous(), None, None, training=True, eps=0.1)
F.conv1d(x, weight(x, <6|18>, x.shape[1], N), None, N, N, N)
F.conv2d(x, weight(x, 17, x.shape[1], N, N), None, N, 1, N)
F.conv2d(x, weight(x, x.shape[1] * N, 1, 3, N), None, N, 1, groups=x.shape[1])
F.conv1d(x, weight(x, 6, x.shape[1] // 2, N), padding='same', dilation=N, groups=2)
F.conv_transpose1d(x, weight(x, x.shape[1], N, N), None, N, <0|1>, <0|1>, N, N)
F.conv_transpose2d(x, weight(x, x.shape[1], 5, N, 3), None, N, <0|1>, <0|1>, <1|2>, N)
F.avg_pool2d(x, N, N, <0|1>, B, B); F.adaptive_avg_pool2d(x, (N, <1|5>))
F.interpolate(x, (N, 7), mode=<'bilinear'|'bicubic'>, align_corners=B, antialias=B)
F.scaled_dot_product_attention(x, y, y, is_causal=B)
F.scaled_dot_product_attention(x, x, y, weight(x, 1, x.shape[-2]))
torch.view_as_real(torch.fft.<fft|rfft|ifft>(x, <None|6|37|64>, A)); torch.fft.irfft(x, <5|16>, A)
F.cross_entropy(x, y.softmax(1), reduction='none'); F.huber_loss(x, x.flip(A), reduction='none')
"""
"""PyTorch's own trace of `batch_norm` gives a permuted input's result other strides than eager mode."""
HELPERS = """
import torch
import torch.nn.functional as F

def weight(x, *shape):
    count = 1
    for size in shape:
        count = count * size
    return ((torch.arange(count) * 37 % 19 - 9) / 16).reshape(shape).to(x.dtype)

def picks(count):
    return torch.tensor([2, 1, 0]).clamp(max=count - 1)

def written(x, place, value):
    x = x.clone()
    x[place] = value
    return x
"""


def _forms(text):
    return [(form.strip(), text) for form in re.split("[;\n]", text.strip())]


FORMS = _forms(MOVES) + _forms(DECISIONS) + 2 * _forms(ARITHMETIC)


def _filled(form, chance, rank, x, y):
    options = {
        "x": [x],
        "y": [y],
        "A": range(-rank, rank),
        "N": [1, 2, 3],
        "I": range(-2, 3),
        "B": [False, True],
    }
    form = re.sub(r"<([^ <>]*\|[^ <>]*)>", lambda found: chance.choice(found[1].split("|")), form)
    return re.sub(r"\b[xyANIB]\b", lambda found: str(chance.choice(options[found[0]])), form)


def _program(chance, runs, may_write):
    """Its text, and the largest magnitude in it. Each of `runs` maps names to values, and gains more."""
    lines, names, exact, scale = [], ["a", "b"], {"a", "b"}, 1
    length = chance.randint(3, 12)
    for _ in range(100):
        x, y = chance.choice(names[-2:]), chance.choice(names)
        form, kind = chance.choice(FORMS)
        is_exact = {x, *[y] * bool(re.search(r"\by\b", form))} <= exact
        if len(lines) == length or (kind is DECISIONS and not is_exact):
            continue
        if "conv" in form and len({run[x].shape[1:2] for run in runs}) > 1:  # Filters need static sizes.
            continue
        line = _filled(form, chance, runs[0][x].dim(), x, y)
        try:
            results = [eval(line, run) for run in runs]
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError):
            continue
        if all(each.dim() in range(1, 6) and 0 < each.numel() < 30000 for each in results):
            largest = [each.double().abs().max().item() for each in results]
            if all(each < 1e3 for each in largest):
                names.append(name := f"v{len(lines)}")
                lines.append(f"{name} = {line}")
                exact |= {name} if is_exact and kind is not ARITHMETIC else set()
                scale = max(scale, *largest)
                for run, result in zip(runs, results, strict=True):
                    run[name] = result
    if may_write and chance.random() < 0.3:  # It also changes whatever is a view of that input.
        lines.append(chance.choice(["b[..., ::2] += 1", "a.transpose(0, -1)[0] = 2", "a.copy_(b)"]))
    outputs = [*(name for name in names[2:-1] if chance.random() < 0.2), names[-1]]
    return "\n    ".join(["def program(a, b):", *lines, f"return [{', '.join(outputs)}]"]), scale


@patching
def check_torch(seed, patches):
    torch = pytest.importorskip("torch", reason="needs the extra [torch]")
    from support.torch_compile import LEFT_TO_PYTORCH, assert_agrees, compiled
    from support.torch_export import Function

    chance, scope = Random(f"torch {seed}"), {}
    exec(HELPERS, scope)
    torch.manual_seed(seed)
    rank, road = chance.choice([1, 2, 3, 3, 4, 4]), chance.choice(["export", "compile", "train"])
    options = SIZES[: {3: -1, 4: 7}.get(rank)]
    sizes = [
        chance.sample(options[1:], 2) if chance.random() < 0.2 else [chance.choice(options)] * 2
        for _ in range(rank)
    ]
    shapes, order = list(dict.fromkeys(zip(*sizes, strict=True))), chance.sample(range(rank), rank)
    calls = [[torch.randn(shape), torch.empty_permuted(shape, order).normal_()] for shape in shapes]
    text, scale = _program(chance, [scope | {"a": a, "b": b} for a, b in calls], road == "compile")
    target = draw_target(chance, patches, CPUS)
    print(f"torch {seed}: {road} for {target}, {shapes}, {order=}\n{text}", flush=True)
    exec(text, scope)
    draw_estimate(chance, patches)
    program, tolerance = scope["program"], 2e-5 * scale
    if road == "export":
        axes = {axis: torch.export.Dim.AUTO for axis, (m, n) in enumerate(sizes) if m != n}
        exported = torch.export.export(Function(program), tuple(calls[0]), dynamic_shapes=((axes, axes),))
        model = tw.compile(exported, target)
        for inputs in calls:
            try:
                exported.module()(*inputs)
            except (RuntimeError, AssertionError):  # The trace holds only for some sizes.
                continue
            actual = list(map(torch.from_numpy, model(*inputs)))
            torch.testing.assert_close(actual, program(*inputs), rtol=1e-5, atol=tolerance)
        return
    torch.compiler.reset()
    LEFT_TO_PYTORCH.clear()
    fast = compiled(program, options={"target": target})
    for inputs in calls:
        assert_agrees(
            fast, program, *(x.requires_grad_(road == "train") for x in inputs), tolerance=tolerance
        )
