"""Random windows, products, gathers and cells. A step that does not suit its value gives None."""

import numpy as np
from graphs import OnnxDrawer


class Layers(OnnxDrawer):
    def layers(self):
        moves = [self.pad, self.resize, self.tile, self.pick_or_put, self.top_k, self.cumulate]
        windows = [self.convolve, self.convolve, self.convolve_transposed, self.pool, self.sample]
        return [*moves, *windows, self.product, self.attend, self.recur, self.quantise, self.norm]

    def weight(self, *shape):
        return self.constant(self.random.normal(size=shape) / 2, np.float32)

    def draw(self, low, high, count):
        return self.random.integers(low, high + 1, count).tolist()

    def as_image(self, x, shape):
        """With a static number of channels on the second axis, and perhaps None."""
        static = [k for k, size in enumerate(shape) if isinstance(size, int)]
        if len(shape) < 3 or not static:
            return None, None
        perm = [k for k in range(len(shape)) if k != static[-1]]
        perm.insert(1, static[-1])
        return self.node("Transpose", [x], [shape[k] for k in perm], perm=perm)[0]

    def size(self, text, *sizes):
        text = text.format(*(f"({size})" for size in sizes))
        return text if "A" in text or "B" in text else eval(text)

    def window(self, image, dilates=True):
        """Attributes under which even an image of one pixel has a result, and its sizes."""
        taps, strides = self.draw(1, 3, len(image)), self.draw(1, 2, len(image))
        dilations = self.draw(1, 1 + dilates, len(image))
        reach = [(n - 1) * d for n, d in zip(taps, dilations, strict=True)]
        before = [int(self.random.integers(n + 1)) for n in reach]
        pads = before + [n - first for n, first in zip(reach, before, strict=True)]
        attrs = {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": pads}
        return attrs, [
            self.size("({} - 1) // {} + 1", *pair) for pair in zip(image, strides, strict=True)
        ]

    def convolve(self, x, shape):
        x, shape = self.as_image(x, shape)
        if x is None:
            return None
        attrs, image = self.window(shape[2:])
        group = self.pick([n for n in (1, 1, 2, shape[1]) if shape[1] % n == 0])
        filters = group * self.pick([1, 3])
        weights = [
            self.weight(filters, shape[1] // group, *attrs["kernel_shape"]),
            self.weight(filters),
        ]
        inputs = [x, *weights[: self.pick([1, 2])]]
        return self.node("Conv", inputs, [shape[0], filters, *image], group=group, **attrs)

    def convolve_transposed(self, x, shape):
        x, shape = self.as_image(x, shape)
        if x is None:
            return None
        attrs, _ = self.window(shape[2:])
        group = self.pick([n for n in (1, 2) if shape[1] % n == 0])
        extra = [int(self.random.integers(n)) for n in attrs["strides"]]
        axes = zip(shape[2:], attrs["strides"], extra, strict=True)
        made = [shape[0], 2 * group, *(self.size("({} - 1) * {} + 1 + {}", *axis) for axis in axes)]
        inputs = [x, self.weight(shape[1], 2, *attrs["kernel_shape"])]
        return self.node("ConvTranspose", inputs, made, group=group, output_padding=extra, **attrs)

    def pool(self, x, shape):
        if len(shape) not in (3, 4, 5):
            return None
        attrs, image = self.window(shape[2:], dilates=False)
        kind, more = self.pick(
            [
                ("MaxPool", {}),
                ("LpPool", {}),
                *(("AveragePool", {"count_include_pad": n}) for n in (0, 1)),
            ]
        )
        return self.node(kind, [x], [*shape[:2], *image], **attrs, **more)

    def pad(self, x, shape):
        axis, widths = int(self.random.integers(len(shape) or 1)), self.draw(0, 2, 2)
        inputs = [x, self.constant(widths), self.constant(0.5, np.float32), self.constant([axis])]
        made = [
            self.size("{} + {}", n, sum(widths)) if k == axis else n for k, n in enumerate(shape)
        ]
        return shape and self.node("Pad", inputs, made, mode=self.pick(["constant", "edge"]))

    def resize(self, x, shape):
        if len(shape) != 4:
            return None
        scales = [1, 1, *self.draw(1, 2, 2)]
        attrs = {
            "mode": self.pick(["nearest", "linear", "cubic"]),
            "coordinate_transformation_mode": self.pick(["half_pixel", "asymmetric"]),
        }
        made = [self.size("{} * {}", *pair) for pair in zip(shape, scales, strict=True)]
        return self.node("Resize", [x, "", self.constant(scales, np.float32)], made, **attrs)

    def tile(self, x, shape):
        repeats = [self.pick([1, 1, 2]) for _ in shape]
        made = [self.size("{} * {}", *pair) for pair in zip(shape, repeats, strict=True)]
        return shape and self.node("Tile", [x, self.constant(repeats)], made)

    def sample(self, x, shape):
        if len(shape) != 4:
            return None
        points, _ = self.input([shape[0], 3, 2, 2])
        attrs = {"padding_mode": self.pick(["zeros", "border"]), "align_corners": self.pick([0, 1])}
        return self.node("GridSample", [x, points], [*shape[:2], 3, 2], **attrs)

    def pick_or_put(self, x, shape):
        if not shape:
            return None
        axis = int(self.random.integers(len(shape)))
        ((at, one),) = self.node(
            "ArgMax",
            [self.input(shape)[0]],
            [1 if k == axis else n for k, n in enumerate(shape)],
            axis=axis,
        )
        if self.random.random() < 0.5:
            return self.node("GatherElements", [x, at], one, axis=axis)
        inputs, reduction = [x, at, self.input(one)[0]], self.pick(["none", "add", "mul", "max"])
        return self.node("ScatterElements", inputs, shape, axis=axis, reduction=reduction)

    def top_k(self, x, shape):
        if not shape:
            return None
        count = min(2, shape[-1]) if isinstance(shape[-1], int) else 1
        made, largest = [*shape[:-1], count], self.pick([0, 1])
        return self.node("TopK", [x, self.constant([count])], made, made, largest=largest)[:1]

    def cumulate(self, x, shape):
        attrs = {"exclusive": self.pick([0, 1]), "reverse": self.pick([0, 1])}
        axis = self.constant(self.random.integers(len(shape) or 1))
        return shape and self.node("CumSum", [x, axis], shape, **attrs)

    def product(self, x, shape):
        if not shape or not isinstance(shape[-1], int):
            return None
        inputs, made = [x, self.weight(shape[-1], 4)], [*shape[:-1], 4]
        if self.random.random() < 0.5:
            return self.node("MatMul", inputs, made)
        return self.node("Einsum", inputs, made, equation="...k,kn->...n")

    def attend(self, x, shape):
        if len(shape) != 4 or not all(isinstance(shape[k], int) for k in (1, 3)):
            return None
        inputs = [x, *(self.input(shape)[0] for _ in "kv")]
        return self.node("Attention", inputs, shape, is_causal=self.pick([0, 1]))

    def recur(self, x, shape):
        if len(shape) != 3 or not isinstance(shape[2], int):
            return None
        (kind, gates), ways = self.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)]), self.pick([1, 2])
        weights = [self.weight(ways, gates * 3, n) for n in (shape[2], 3)]
        direction = self.pick(["forward", "reverse"]) if ways == 1 else "bidirectional"
        attrs = {"linear_before_reset": self.pick([0, 1])} if kind == "GRU" else {}
        made = [shape[0], ways, shape[1], 3], [ways, shape[1], 3]
        inputs = [x, *weights, self.weight(ways, gates * 6)]
        return self.node(kind, inputs, *made, hidden_size=3, direction=direction, **attrs)

    def quantise(self, x, shape):
        """Of an input, as a value that was rounded otherwise might fall on the next step."""
        steps = [
            self.constant(0.03125, np.float32),
            self.constant(3, self.pick([np.int8, np.uint8])),
        ]
        ((held, _),) = self.node("QuantizeLinear", [self.input(shape)[0], *steps], shape)
        ((restored, _),) = self.node("DequantizeLinear", [held, *steps], shape)
        return self.node("Add", [x, restored], shape)

    def norm(self, x, shape):
        x, shape = self.as_image(x, shape)
        if x is None or shape[1] % 2:
            return None
        inputs = [x, self.weight(shape[1]), self.weight(shape[1])]
        return self.node("GroupNormalization", inputs, shape, num_groups=2, epsilon=0.1)
