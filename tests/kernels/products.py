"""Random contractions in the notation of idioms.yaml: any index order, window, mask and reader."""

import random

PROFILES = [(70, 70, 70), (600, 40, 70), (20, 530, 70), (140, 20, 530), (3, 300, 300)]
PROLOGUES = ["{}"] * 6 + ["({} + 1)", "max({}, 0)", "({} * scale)"]


class Product:
    """`z` is the sum over `k` of `x` times `w`. `i` is an axis of `x` alone, and `j` of `w`."""

    def __init__(self, rng):
        self.rng = rng
        self.sizes = dict(zip("ijk", rng.sample("ABC", 3), strict=True))
        self.x, self.w, self.depth, self.own = ["i", "k"], ["j", "k"], ["k"], ["i", "j"]
        for index, homes in (("g", "xwo"), ("m", "xo"), ("n", "wo"), ("r", "xwd")):
            if self.chance(0.22):
                self.add_axis(index, homes)
        self.places, self.filters = {"x": {}, "w": {}}, []
        self.twist()
        for axes in (self.x, self.w, self.depth, self.own):
            rng.shuffle(axes)

    def chance(self, share):
        return self.rng.random() < share

    def add_axis(self, index, homes):
        self.sizes[index] = self.rng.choice([2, 3])
        lists = {"x": self.x, "w": self.w, "o": self.own, "d": self.depth}
        for home in homes:
            lists[home].append(index)

    def twist(self):
        size, kind = self.sizes["i"], self.rng.randrange(12)
        if kind < 5:
            self.add_axis("s", "wd")
            step = self.rng.choice(["stride", "2", "3"])
            at = self.rng.choice([f"i * {step} + s - 1", f"i + s * {step} + shift", "i - s + 1"])
            if kind < 2:
                at = f"(i + shift - s) // {step}"
                self.filters.append(f"(i + shift - s) % {step} == 0")
            self.places["x"]["i"] = at
            self.filters.append(f"0 <= {at} < {size}")
        elif kind == 5:
            self.filters.append(self.rng.choice(["k <= i", "k % 3 > 0", "k > j - 9"]))
        elif kind == 6:
            self.places["w"]["k"] = f"{self.sizes['k']} - 1 - k"
        elif kind == 7 and "m" in self.x:
            self.add_axis("h", "w")
            self.places["w"]["h"] = "m // 2"

    def read(self, name, prologues):
        place = ", ".join(self.places[name].get(x, x) for x in getattr(self, name))
        return self.rng.choice(prologues).format(f"{name}[{place}]")

    def sum(self, prologues):
        factors = [self.read("x", prologues), self.read("w", prologues)]
        factors += [self.rng.choice(["2", self.read("x", ["{}"])])] * self.chance(0.15)
        term = " * ".join(self.rng.sample(factors, len(factors)))
        clauses = [f"for {x} in {self.sizes[x]}" for x in self.depth]
        guard = " and ".join(self.filters)
        if guard:
            as_choice = self.chance(0.3)
            term = f"({term} if {guard} else 0)" if as_choice else term
            clauses[-1] += "" if as_choice else f" if {guard}"
        while len(clauses) > 1 and self.chance(0.3):
            term = f"sum({term} {clauses.pop()})"
        return f"sum({term} {' '.join(clauses)})"

    def shape(self, axes):
        return [self.sizes[x] for x in axes]


def reader(product, is_float):
    """Lines that make `y` from `z`, the axes of `y`, and how far it may be from the reference."""
    rng, size = product.rng, product.sizes["j"]
    z, rest = f"z[{', '.join(product.own)}]", [x for x in product.own if x != "j"]
    row, kind = ", ".join(rest), rng.randrange(10 if is_float else 5)
    if kind < 3:
        order = rng.sample(product.own, len(product.own))
        value = rng.choice([z, f"max({z}, 0) + v[j, 0]"])
        return [f"y[{', '.join(order)}] = {value}"], order, 0
    if kind < 5:
        fold = rng.choice(["max", "min", "sum"]) + f"(clip({z}, -99, 99) for j in {size})"
        return [f"y[{row}] = {fold}"], rest, 0
    product.sizes["e"] = 17
    if kind == 5:
        total = f"sum(clip({z}, 0, 99) * v[j, e] for j in {size})"
        return [f"y[{row}, e] = {total}"], [*rest, "e"], 0
    mask = rng.choice(["", "", "j <= i", "j <= i + shift", "i - 40 < j <= i", "j % 3 > 0"])
    lines = [
        f"t{z[1:]} = clip({z}, -99, 99) / 8" + f" if {mask} else -inf" * bool(mask),
        f"peak[{row}] = max(t{z[1:]} for j in {size})",
        f"p{z[1:]} = exp(t{z[1:]} - peak[{row}])",
        f"total[{row}] = sum(p{z[1:]} for j in {size})",
    ]
    if kind == 6:
        return [*lines, f"y[{row}] = peak[{row}] + log(total[{row}])"], rest, 1e-5
    term = f"p{z[1:]} * v[j, e]"
    value = rng.choice(["sum({} for j in {}) / total[{}]", "sum({0} / total[{2}] for j in {1})"])
    return [*lines, f"y[{row}, e] = {value.format(term, size, row)}"], [*rest, "e"], 1e-4


def random_product(seed):
    rng = random.Random(f"product {seed}")
    product, is_float = Product(rng), rng.random() < 0.8
    kinds = (
        ["float32"] * 6 + ["float16", "float64"] if is_float else ["int8", "uint8"] * 2 + ["int16"]
    )
    x, w = rng.choice(kinds), rng.choice(kinds)
    total = product.sum(PROLOGUES if is_float else PROLOGUES[:-1])
    lines, axes, error = reader(product, is_float)
    z = f"z[{', '.join(product.own)}]"
    lines.insert(0, f"{z} = {total}")
    if not product.places["x"] and not product.filters and is_float and rng.random() < 0.2:
        lines[0] = f"{z} = 1\n{z} += {product.read('x', ['{}'])} * {product.read('w', ['{}'])}"
    wide = "float32" if is_float else "int32"
    return {
        "most": [rng.sample(rng.choice(PROFILES), 3)],
        "inputs": {
            "x": [*product.shape(product.x), x],
            "w": [*product.shape(product.w), w],
            "v": [product.sizes["j"], 17, wide],
        },
        "outputs": {"y": [*product.shape(axes), wide]},
        "locals": {name: product.shape(product.own) for name in "ztp"[: 3 if error else 1]},
        "compute": "\n".join(lines),
        "error": error,
    }
