"""A compiled model with its inputs, the result that it should give, and the same work in PyTorch."""

import tempfile
from pathlib import Path

import torch

import tilewright as tw


class Forward:
    """A model without state. Its inputs and its output stay on the device."""

    def __init__(self, case, place, target, source, module, inputs, peers=None, flops=None):
        """`peers` maps names to functions of the inputs. By default the peer is the module."""
        self.place, self.flops = place, flops
        held = {name: place.tensor(x) for name, x in inputs.items()}
        module = module.to(place.torch_device).eval()
        self.expected = module(*(_floats_as(torch.float32, x) for x, _ in held.values()))
        self.model = tw.compile(source, target, precision=case.precision, device=place.device)
        dtype = torch.float32 if case.is_network else case.dtype
        self.output, self.lent_output = place.tensor(torch.empty(self.expected.shape, dtype=dtype))
        self.inputs = {name: lent for name, (_, lent) in held.items()}

        theirs = [_floats_as(case.dtype, x) for x, _ in held.values()]
        module.to(case.dtype)
        if any(isinstance(layer, torch.nn.Conv2d) for layer in module.modules()):
            module.to(memory_format=torch.channels_last)
            theirs = [x.contiguous(memory_format=torch.channels_last) for x in theirs]
        self.peers = {name: _bound(peer, theirs) for name, peer in (peers or {"eager": module}).items()}

    def call(self):
        self.model.run(self.inputs, out=[self.lent_output])

    def result_of(self, run):
        self.output.fill_(torch.nan)
        self.place.synchronize()
        run()
        return self.output

    def as_user(self, run):
        run()
        self.place.synchronize()


class Decoding:
    """A token after a prompt, through a session. The logits go to the host.

    Calls move on through `STEPS` positions, as in real decoding. PyTorch is spared that: it stays at the
    first, and so needs no mask.
    """

    STEPS, flops = 32, None

    def __init__(self, case, place, target, module, prompt):
        self.place, self.start = place, prompt.shape[1] - 1
        with tempfile.TemporaryDirectory() as folder:
            module.to(case.dtype).save(Path(folder))
            self.model = tw.compile(folder, target, precision=case.precision, device=place.device)
        self.session, self.token = self.model.session(), prompt[:, -1:].numpy()
        self.session(prompt[:, :-1].numpy())

        module, prompt = module.to(place.torch_device, torch.float32), prompt.to(place.torch_device)
        self.expected = module(prompt, 0)
        module.to(case.dtype)
        self.peers = {"eager": _bound(module, [prompt[:, -1:].clone(), self.start])}

    def call(self):
        if self.session.length == self.start + self.STEPS:
            self.session.rewind(self.start)
        return self.session(self.token)

    def result_of(self, run):
        """Only a call fetches the logits, so one follows."""
        run()
        self.session.rewind(self.start)
        return torch.from_numpy(self.call()[0])

    def as_user(self, run):
        result = run()
        self.place.synchronize()
        result.cpu()


def _bound(function, arguments):
    return lambda: function(*arguments)


def _floats_as(dtype, x):
    return x.to(dtype) if x.is_floating_point() else x
