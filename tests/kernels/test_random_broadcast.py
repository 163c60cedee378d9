"""The random operators with `broadcast: true`, on inputs that are stretched along random axes."""

import numpy as np
import pytest
import yaml
from kernels import trials
from kernels.operators import compiled, random_operator
from support import seeds

import npugen
from npugen.build import build


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds("0:5"))
def test_a_random_operator_that_broadcasts_agrees_with_the_reference(seed, tmp_path, monkeypatch):
    def stretched(values, format, rng, dense):
        if format or not values.size:
            return usual(values, format, rng, dense)
        part = values[(*(slice(1 if rng.random() < 0.35 else None) for _ in values.shape), ...)]
        return np.broadcast_to(usual(part.copy(), format, rng, dense), values.shape)

    usual, drawn = trials.draw_argument, random_operator(seed)
    monkeypatch.setattr(trials, "draw_argument", stretched)
    spec = yaml.safe_load(drawn.text)
    for entry in spec["inputs"].values():
        entry["broadcast"] = "format" not in entry
    print(text := yaml.safe_dump(spec, sort_keys=False))
    specs, program = compiled(text)
    build(specs, tmp_path / "generated")
    trials.check_calls(drawn, npugen.load(tmp_path / "generated").drawn, program, seed, trials=24)
