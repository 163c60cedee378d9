"""Random operators whose stages all go over one tensor, as norms and statistics do.

Such stages fuse, which those of `operators.py` seldom can. Every value is whole, and so exact.
"""

import random

SIZES = {"i": "A", "j": "B", "k": "C"}
SHIFTS = (
    "{n} - 1 - {i}",
    "max({i} - 1, 0)",
    "min({i} + 2, {n} - 1)",
    "({i} + shift) % {n}",
    "abs({i} - 1) % {n}",
    "min(abs({i} - 2), {n} - 1)",
    "{i} // 2",
    "{i} - 1 if {i} > 0 else 0",
    "0",
)


def reference(name, indices):
    return f"{name}[{', '.join(indices)}]" if indices else name


class Siblings:
    def __init__(self, rng):
        self.rng, self.indices = rng, "ijk"[: rng.choice([2, 2, 3])]
        self.dtype = rng.choice(["float32", "float32", "float32", "float64", "int16", "int8"])
        self.result = self.dtype if "float" in self.dtype else "int64"
        self.lines, self.outputs, self.locals = [], {}, {}
        # Only small values are summed, so that no sum outgrows a float32's whole numbers.
        self.small, self.large = [], []

    def read(self):
        subscripts = list(self.indices)
        if self.rng.random() < 0.25:
            at = self.rng.randrange(len(subscripts))
            subscripts[at] = self.rng.choice(SHIFTS).format(
                i=subscripts[at], n=SIZES[subscripts[at]]
            )
        return reference("x", subscripts)

    def term(self, earlier):
        own = self.rng.choice(["{}", "{}", "abs({})", "-{}"]).format(self.read())
        if not earlier or self.rng.random() < 0.3:
            return own
        form = self.rng.choice(["{} - {}", "{} + {}", "max({}, {})", "(1 if {} >= {} else 0)"])
        return form.format(own, self.rng.choice(earlier[-2:]))

    def assign(self, indices, value, dtype, others=""):
        name, shape = f"t{len(self.lines)}", [SIZES[index] for index in indices]
        self.lines.append(f"{reference(name, indices)}{others} = {value}")
        if self.rng.random() < 0.6:
            self.outputs[name] = [*shape, dtype]
        elif shape:
            self.locals[name] = shape
        return reference(name, indices)

    def add_map(self):
        self.small.append(self.assign(self.indices, self.term(self.small), self.result))

    def add_reduction(self):
        order = self.indices if self.rng.random() < 0.7 else self.indices[::-1]
        kept = sorted(order[: self.rng.randrange(len(order))])
        reduced = [index for index in self.indices if index not in kept]
        clauses = " ".join(f"for {index} in {SIZES[index]}" for index in reduced)
        clauses += f" if {self.read()} > 0" * (self.rng.random() < 0.15)
        reducer = self.rng.choice(["sum", "sum", "max", "min", "argmax"])
        term = self.term(self.small if reducer == "sum" else self.large + self.small)
        if reducer == "argmax":
            self.assign(kept, f"argmax(({reduced[-1]}, {term}) {clauses})", "int64", ", _")
        else:
            made = self.assign(kept, f"{reducer}({term} {clauses})", self.result)
            is_small = reducer != "sum" and not any(name in term for name in self.large)
            (self.small if is_small else self.large).append(made)

    def add_reduction_of_reductions(self):
        inner, outer = self.rng.sample(self.indices, 2)
        reducer = self.rng.choice(["sum", "max", "min"])
        term = f"{reducer}({self.term(self.small)} for {inner} in {SIZES[inner]})"
        if self.rng.random() < 0.5:
            term = self.assign(self.indices.replace(inner, ""), term, self.result)
            self.large.append(term)
        kept = self.indices.replace(inner, "").replace(outer, "")
        clause = f"for {outer} in {SIZES[outer]}"
        if (reducer := self.rng.choice(["sum", "max", "argmin"])) == "argmin":
            self.assign(kept, f"argmin(({outer}, {term}) {clause})", "int64", ", _")
        else:
            self.large.append(self.assign(kept, f"{reducer}({term} {clause})", self.result))


def random_siblings(seed):
    """In the notation of idioms.yaml."""
    rng = random.Random(seed)
    stages = Siblings(rng)
    kinds = [stages.add_map, stages.add_reduction, stages.add_reduction_of_reductions]
    for add in rng.choices(kinds, [1, 2, 1], k=rng.randint(2, 4)):
        add()
    shape = [SIZES[index] for index in stages.indices]
    if not stages.outputs or rng.random() < 0.5:
        last = stages.term(stages.small + stages.large)
        stages.lines.append(f"{reference('y', stages.indices)} = {last}")
        stages.outputs["y"] = [*shape, stages.result]
    return {
        "inputs": {"x": [*shape, stages.dtype]},
        "outputs": stages.outputs,
        "locals": stages.locals,
        "compute": "\n".join(stages.lines),
        "most": [[9, 20, 70], [3, 300, 20]] if len(shape) == 3 else [[70, 300, 1], [3, 30000, 1]],
    }
