"""The layers of tests/nn/layer_cases.h, forward and backward, against PyTorch's."""

import json
import subprocess
import sys
import unittest
from pathlib import Path

from common import main, need

need("torch")

import torch  # noqa: E402
from torch.nn import functional as F  # noqa: E402


def channels_last(layer):
    return lambda x, *rest: layer(x.permute(0, 3, 1, 2), *rest).permute(0, 2, 3, 1)


def attention(x):
    parts = [part.unflatten(2, (2, -1)).transpose(1, 2) for part in x.chunk(3, 2)]
    return F.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2)


def attend(queries, keys, values, causal=True):
    parts = [part.transpose(1, 2) for part in (queries, keys, values)]
    return F.scaled_dot_product_attention(*parts, is_causal=causal, enable_gqa=True).transpose(1, 2)


def rotary(x):
    angles = torch.arange(7.0, dtype=x.dtype)[:, None, None] * 50 ** (-torch.arange(3.0) / 3)
    turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], -1)


def on_both(name):
    function = getattr(F, name, None) or getattr(torch, name)
    return lambda x, w: function(x) + function(w)


FUNCTIONS = ["neg", "exp", "abs", "sin", "cos", "tanh", "erf", "relu", "silu", "gelu", "sigmoid"]

# Each takes the input, and then the weight and the bias if it has them.
LAYERS = {
    "convolution": channels_last(lambda x, w, b: F.conv2d(x, w, b, padding=1)),
    "strided convolution": channels_last(lambda x, w: F.conv2d(x, w, stride=3, padding=2)),
    "convolution of one pixel": channels_last(lambda x, w, b: F.conv2d(x, w, b, stride=2)),
    "pooled convolution": channels_last(
        lambda x, w, b: F.max_pool2d(F.conv2d(x, w, b, padding=1), 4).relu()
    ),
    "max pooling": channels_last(lambda x: F.max_pool2d(x, 2)),
    "overlapping max pooling": channels_last(lambda x: F.max_pool2d(x, 3, 2)),
    "average pooling": channels_last(lambda x: F.avg_pool2d(x, 3, 2)),
    "pooling with gaps": channels_last(lambda x: F.avg_pool2d(x, 2, 3)),
    "flatten": lambda x: x.permute(0, 3, 1, 2).flatten(1),
    "embedding": lambda x, w: F.embedding(x.long(), w),
    "positions": lambda x, w: x + w[: x.shape[1]],
    "tied weights": lambda x, w: F.linear(F.embedding(x.long(), w).tanh(), w),
    "attention": attention,
    "softmax": lambda x: x.softmax(-1),
    "gelu with tanh": lambda x: F.gelu(x, approximate="tanh"),
    "linear without bias": F.linear,
    "layer norm without bias": lambda x, w: F.layer_norm(x, w.shape, w),
    "rms norm": lambda x, w: F.rms_norm(x, w.shape, w, 1e-5),
    **{name: on_both(name) for name in FUNCTIONS},
    "log and sqrt": lambda x: (x * x + 1).log() * (x * x + 2).sqrt(),
    "broadcasting": lambda x, w, b: (b - x) * w / (3 + b * x * x * b),
    "broadcast samples": lambda x, w: x[:, :, None] * x[:, None] - w,
    "where": lambda x, w: torch.where(x < w, x * (x >= -1), w),
    "views": lambda x, w: x.mT[:, 1::2].flatten(1)[:, 6:] * w.T.flatten(),
    "concatenate": lambda x, w, b: torch.cat([x, x[:, 1:], x * x], 1) * torch.cat([w, b]),
    "reductions": lambda x, w: x.sum(1) * x.amax(1) + (x - x.amin(2, True)).mean(1) * w.mean(0),
    "softmax of columns": lambda x, w: x.softmax(1) * w.softmax(0),
    "product with a weight": lambda x, w, b: x @ (w @ b),
    "product of stacks": lambda x, w: w @ (x @ x.mT),
    "product of rows": lambda x, w: x @ w.T,
    "class token": lambda x, w: (
        torch.cat([w.expand(3, 1, 4), x.clamp(min=0.5)[:, :-1], x.minimum(w)], 1) * x[:, -1:]
    ),
    "rotary": rotary,
    "positions of tokens": lambda x: x * torch.arange(7),
    "grouped attention": lambda x: attend(*x.split([6, 2, 2], 2)),
    "long attention": lambda x: attend(*x.split([2, 1, 1], 2)),
    "cross attention": lambda x: attend(x[:, :4], x[:, 4:], x[:, 4:, :, :3], causal=False),
}


def our_cases():
    program = Path(sys.argv[1]).parents[1] / "tests/print_layer_cases"
    printed = json.loads(subprocess.check_output([program], timeout=120))
    return {
        case: {
            name: torch.tensor(array["values"], dtype=torch.float64).view(array["shape"])
            for name, array in arrays.items()
        }
        for case, arrays in printed.items()
    }


class Layers(unittest.TestCase):
    def assert_close(self, ours, exact):
        torch.testing.assert_close(ours, exact, rtol=1e-5, atol=1e-5)

    def test_outputs_and_gradients_are_those_in_double_precision(self):
        cases = our_cases()
        product = cases.pop("matmul")
        self.assert_close(product["y"], product["a"] @ product["b"])
        self.assertEqual(set(cases), set(LAYERS))
        for case, ours in cases.items():
            with self.subTest(case):
                names = [name for name in ("0.weight", "0.bias") if name in ours]
                x, *parameters = (ours[name].requires_grad_() for name in ["x", *names])
                y = LAYERS[case](x, *parameters)
                self.assert_close(ours["y"], y)
                y.backward(ours["dy"])
                self.assert_close(ours["dx"], torch.zeros_like(x) if x.grad is None else x.grad)
                for name in names:
                    self.assert_close(ours[f"d {name}"], ours[name].grad)


main()
