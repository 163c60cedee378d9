"""Time `npugen validate` on 100 and on 1,000 spec files, start-up aside."""

import tempfile
import time
from pathlib import Path

from npugen.resources import OPS
from npugen.workflows.validate import validate

# Each copy has its own name, and its own reducer whose laws are tested.
_SEEDS = {
    "softmax.yaml": ["softmax"],
    "depthwise_conv.yaml": ["depthwise_conv"],
    "nearest_centroid.toml": ["nearest_centroid"],
    "first_max.yaml": ["first_max", "row_best"],
}


def seconds(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            file, names = list(_SEEDS.items())[number % len(_SEEDS)]
            text = (OPS / file).read_text()
            for name in names:
                text = text.replace(name, f"{name}_{count}_{number}")
            Path(folder, f"{number}_{file}").write_text(text)
        start = time.perf_counter()
        validate([folder]).checked()
        return time.perf_counter() - start


if __name__ == "__main__":
    seconds(4)
    few, many = seconds(100), seconds(1000)
    print(f"100 files: {few:.2f} s; 1,000 files: {many:.2f} s; ratio {many / few:.1f}")
