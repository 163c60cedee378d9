"""Two models to export from PyTorch, with seeded weights and dynamic sizes."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.attention_norm, self.feed_norm = RMSNorm(width), RMSNorm(width)
        self.q, self.k, self.v, self.o = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def rotate(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        half = self.head_width // 2
        return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor) -> Tensor:
        normal, shape = self.attention_norm(x), (*x.shape[:2], self.heads, self.head_width)
        q, k, v = (f(normal).view(shape).transpose(1, 2) for f in (self.q, self.k, self.v))
        scores = self.rotate(q, cos, sin) @ self.rotate(k, cos, sin).transpose(2, 3)
        mixed = torch.softmax(scores / self.head_width**0.5 + mask, -1) @ v
        x = x + self.o(mixed.transpose(1, 2).reshape(x.shape))
        normal = self.feed_norm(x)
        return x + self.down(functional.silu(self.gate(normal)) * self.up(normal))


class Decoder(nn.Module):
    """RMS norm, rotary embedding and SwiGLU, as in Llama."""

    def __init__(self, width: int, layers: int = 4, heads: int = 4) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(1000, width), RMSNorm(width)
        self.layers = nn.ModuleList(DecoderLayer(width, heads) for _ in range(layers))
        self.rates = 1e4 ** -torch.linspace(0, 1, width // heads // 2).repeat(2)

    def forward(self, tokens: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1]).float()
        angles, x = positions[:, None] * self.rates, self.embed(tokens)
        cos, sin = angles.cos(), angles.sin()
        mask = torch.where(positions[None] > positions[:, None], -1e9, 0.0)
        for layer in self.layers:
            x = layer(x, cos, sin, mask)
        return self.norm(x)


class Postprocess(nn.Module):
    """A detector's last step: decode and clip the boxes, score them, and keep the best."""

    def forward(self, offsets: Tensor, anchors: Tensor, logits: Tensor) -> tuple[Tensor, ...]:
        width, height = (anchors[:, k + 2] - anchors[:, k] for k in (0, 1))
        x = offsets[:, 0] / 10 * width + anchors[:, 0] + width / 2
        y = offsets[:, 1] / 10 * height + anchors[:, 1] + height / 2
        w = (offsets[:, 2] / 5).clamp(max=4.0).exp() * width / 2
        h = (offsets[:, 3] / 5).clamp(max=4.0).exp() * height / 2
        boxes = torch.stack([x - w, y - h, x + w, y + h], 1).clamp(0, 1)
        scores, best = logits.sigmoid().amax(1).topk(100)
        return boxes[best], scores


def feed(name: str, size: int) -> dict[str, np.ndarray]:
    """`size` is the number of tokens, or of boxes in hundreds."""
    random = np.random.default_rng(size)
    if name == "decoder":
        return {"tokens": random.integers(0, 1000, (1, size))}
    widths = {"offsets": 4, "anchors": 4, "logits": 20}
    return {key: random.standard_normal((size * 100, n), np.float32) for key, n in widths.items()}


def export(name: str, path: Path, *, dynamo: bool = False) -> None:
    torch.manual_seed(0)
    module, axes = {
        "decoder": (lambda: Decoder(256), {0: "batch", 1: "length"}),
        "postprocess": (Postprocess, {0: "boxes"}),
    }[name]
    example = {key: torch.from_numpy(np.concatenate([a, a])) for key, a in feed(name, 32).items()}
    sizes = (
        {"dynamic_shapes": [axes] * len(example)}
        if dynamo
        else {"dynamic_axes": dict.fromkeys(example, axes)}
    )
    arguments = tuple(example.values())
    torch.onnx.export(
        module().eval(),
        arguments,
        path,
        input_names=list(example),
        dynamo=dynamo,
        verbose=False,
        **sizes,
    )
