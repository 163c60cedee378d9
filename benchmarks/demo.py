"""Reduces an image to 16 colours by k-means, with `nearest_centroid` and with NumPy.

Usage: demo.py BUILD. It writes the image before and after into that folder.
"""

import struct
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import npugen

HEIGHT, WIDTH, COLOURS, ROUNDS = 720, 1280, 16, 12

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]
Search = Callable[[Floats, Floats], Labels]


def paint_landscape(random: np.random.Generator) -> Floats:
    """A sunset over hills, with a sensor's noise. Values run from 0 to 1."""
    y, x = np.mgrid[0 : 1 : HEIGHT * 1j, 0 : 1 : WIDTH * 1j][..., None]
    image = (1 - y) * [0.1, 0.2, 0.6] + y * [1.5, 0.7, 0.2]
    image += np.exp(-(((x - 0.7) * 1.8) ** 2 + (y - 0.45) ** 2) * 60) * [0.8, 0.8, 0.5]
    for depth in (0.55, 0.68, 0.82):
        ridge = depth + sum(np.sin(x * 4 * k + random.uniform(0, 6)) / (25 * k) for k in (1, 2, 5))
        image = np.where(y > ridge, (1.1 - y) * [1 - depth, 0.7, 1.3 - depth], image)
    return np.clip(image + random.normal(0, 0.01, image.shape), 0, 1).astype(np.float32)


def numpy_search(count: int) -> Search:
    """The usual fast way: a matrix product gives the distances, up to a constant for each pixel."""
    # These are reused as npugen's results are, or else NumPy would be timed on page faults.
    scores, labels = np.empty((count, COLOURS), np.float32), np.empty(count, np.int64)

    def search(pixels: Floats, palette: Floats) -> Labels:
        np.matmul(pixels, -2 * palette.T, out=scores)
        np.add(scores, (palette**2).sum(axis=1), out=scores)
        return scores.argmin(axis=1, out=labels)

    return search


def k_means(pixels: Floats, palette: Floats, search: Search) -> tuple[Floats, Labels, float]:
    """The palette, each pixel's entry in it, and the median seconds of one search."""
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        labels = search(pixels, palette)
        seconds.append(time.perf_counter() - start)
        counts = np.bincount(labels, minlength=COLOURS)[:, None]
        sums = np.stack([np.bincount(labels, channel, COLOURS) for channel in pixels.T], axis=1)
        palette = np.where(counts, sums / np.maximum(counts, 1), palette).astype(np.float32)
    return palette, labels, float(np.median(seconds))


def write_png(path: Path, image: Floats) -> None:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = np.pad((image * 255).round().astype(np.uint8).reshape(HEIGHT, -1), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
    parts = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))


def main(folder: Path) -> int:
    lib = npugen.load(folder)
    random = np.random.default_rng(0)
    image = paint_landscape(random)
    pixels = image.reshape(-1, 3)
    start = random.choice(pixels, COLOURS, replace=False)

    palette, labels, ours = k_means(pixels, start, lambda p, c: lib.nearest_centroid(p, c)[0])
    their_palette, their_labels, theirs = k_means(pixels, start, numpy_search(len(pixels)))
    agreement = np.mean(labels == their_labels)
    write_png(folder / "before.png", image)
    write_png(folder / "after.png", palette[labels])

    print(f"\nk-means: {len(pixels):,} pixels, {COLOURS} colours, {ROUNDS} rounds")
    print(f"  NumPy   {theirs * 1e3:7.2f} ms a search")
    print(f"  npugen  {ours * 1e3:7.2f} ms a search, {theirs / ours:.1f}x as fast")
    print(f"  They agree on {agreement:.3%} of the pixels, and on the palette to", end=" ")
    print(f"{np.abs(palette - their_palette).max():.0e}.")
    print(f"  The images are {folder / 'before.png'} and {folder / 'after.png'}.")
    return 0 if agreement > 0.999 else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
