"""Random formulas whose results can be checked closely.

Floats start as small whole numbers, on which sums and products are exact in any order. Each float
expression carries bounds on its size and on its rounding error, and only an exact one may reach a
comparison, a rounding or an integer. So most results must equal the reference's exactly.
"""

import math
from contextlib import contextmanager
from dataclasses import dataclass, field

FLOATS = ("float32",) * 6 + ("float16", "bfloat16", "float64")
INTEGERS = ("int8", "int16", *["int32"] * 3, *["int64"] * 2, "uint8", "uint16", "uint32")
LARGEST_INPUT = 4
EXACT_BELOW = 2**22
ROUNDING = 2.0**-21
MOST_WORK = 1_500_000
BATCH = "..."

REDUCERS = """
reducer: horner
state: [total]
identity: total = 1
combine: total = a.total * 3 + b.total
---
reducer: compose
state: [scale, shift]
identity: scale, shift = 1, 0
combine: scale, shift = a.scale * b.scale, a.shift * b.scale + b.shift
laws: [associative]
---
reducer: extremes
state: [low, high]
identity: low, high = highest, lowest
combine: low, high = min(a.low, b.low), max(a.high, b.high)
laws: [associative, commutative]
"""


@dataclass(frozen=True)
class Value:
    """`kind` is float, int or bool. A finite float is within `bound`, give or take `error`."""

    text: str
    kind: str
    bound: float = 0
    error: float = 0

    def __format__(self, _):
        return self.text


def real(text, bound, error=0.0):
    rounds = error > 0 or bound >= EXACT_BELOW
    return Value(text, "float", bound, error + bound * ROUNDING * rounds)


@dataclass
class Tensor:
    """`shape` starts with BATCH where the tensor has batch axes."""

    element: Value
    shape: tuple[str, ...]
    dtype: str | None = None
    reads: int = 0
    keys: dict = field(default_factory=dict)


class Formula:
    """Draws expressions over the indices in `scope`, and invents the inputs that they read.

    `sizes` has the largest value of each size that a shape or a range may use.
    """

    def __init__(self, rng, sizes, symbols):
        self.rng, self.sizes, self.symbols = rng, sizes, symbols
        self.inputs, self.computed = {}, {}
        self.scope, self.reduced = {}, []
        # How rarely a subscript is more than a plain index. Tidy formulas take the fast paths.
        self.tidiness = rng.choice([0.75, 0.9, 0.98])

    def pick(self, **weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def chance(self, probability):
        return self.rng.random() < probability

    @property
    def indices(self):
        return [index for index in self.scope if index != BATCH]

    @property
    def room(self):
        """How many times more the innermost expression may be evaluated."""
        return MOST_WORK // math.prod(self.sizes[size] for size in self.scope.values())

    def value(self, kind, depth):
        return {"float": self.number, "int": self.integer, "bool": self.condition}[kind](depth)

    # Subscripts and reads

    def position(self):
        """An integer expression that may lie outside any axis."""
        i, j = (self.rng.choice(self.indices or ["1"]) for _ in range(2))
        c, size = self.rng.randint(1, 3), self.rng.choice(self.symbols)
        forms = [f"{i} + {c}", f"{i} - {c}", f"{i} + {j}", f"{i} + {j} - 1", f"{i} - {j}", i]
        forms += [f"{c} * {i}", f"2 * {i} + 1", f"{i} // {c + 1}", f"{i} % {c + 1}", f"{i} + shift"]
        forms += [f"{i} * stride + {j}", f"{size} - {i}", f"{i} // stride", f"{i} ^ 1"]
        return self.rng.choice(forms) if self.chance(0.8) else f"int64({self.integer(0)})"

    def subscript(self, size, guards, taken):
        if size == BATCH:
            return BATCH
        fitting = [index for index in self.indices if self.scope[index] == size]
        if fitting and self.chance(self.tidiness):
            index = self.rng.choice([index for index in fitting if index not in taken] or fitting)
            return index if self.chance(self.tidiness**0.5) else f"({size}) - 1 - {index}"
        if size.isdigit() and self.chance(0.6):
            return str(self.rng.randrange(int(size)))
        at = self.position()
        how = self.pick(guard=6, wrap=2, clip=2, risk=0.15)
        if how == "guard":
            guards.append(self.rng.choice([f"0 <= {at} < {size}", f"{at} >= 0 and {size} > {at}"]))
        return {"wrap": f"({at}) % ({size})", "clip": f"clip({at}, 0, {size} - 1)"}.get(how, at)

    def new_input(self, kind):
        plain = [*self.symbols, "2", "3", "4"]
        shape = [self.scope[i] for i in self.indices if self.chance(0.85)]
        shape = [
            size if size in plain or size.isdigit() else self.rng.choice(plain) for size in shape
        ]
        if self.chance(0.3):
            self.rng.shuffle(shape)
        if self.chance(0.15) and self.room > 4:
            shape.append(self.rng.choice(["2", "3", "4"]))
        shape = [BATCH] * (BATCH in self.scope and self.chance(0.8)) + shape[-4:]
        while math.prod(self.sizes[size] for size in shape) > MOST_WORK:
            shape.pop()
        dtype = self.rng.choice({"float": FLOATS, "int": INTEGERS, "bool": ["bool"]}[kind])
        name = f"x{len(self.inputs)}"
        self.inputs[name] = Tensor(Value(name, kind, LARGEST_INPUT), tuple(shape), dtype)
        return self.inputs[name]

    def read(self, kind, exact=False):
        def usable(tensors):
            return [
                tensor
                for tensor in tensors.values()
                if tensor.element.kind == kind
                and not (exact and tensor.element.error)
                and (BATCH in self.scope or BATCH not in tensor.shape)
                and not (tidy and self.lacking(tensor))
            ]

        tidy = self.chance(self.tidiness)
        computed, inputs = usable(self.computed), usable(self.inputs)
        if computed and self.chance(0.65):
            return self.element_of(self.rng.choice(computed))
        if inputs and self.chance(len(self.inputs) / 6):
            return self.element_of(self.rng.choice(inputs))
        return self.element_of(self.new_input(kind))

    def lacking(self, tensor):
        """The tensor's sizes that no index in scope runs over."""
        return [s for s in tensor.shape if s not in self.scope.values() and not s.isdigit()]

    def element_of(self, tensor):
        tensor.reads += 1
        guards, subscripts = [], []
        for size in tensor.shape:
            subscripts.append(self.subscript(size, guards, subscripts))
        element = tensor.element
        text = f"{element}[{', '.join(subscripts)}]" if subscripts else element.text
        if guards and element.kind == "bool":
            text = f"({' and '.join(guards)} and {text})"
        elif guards and self.chance(0.3):
            text = f"(1 if not ({' and '.join(guards)}) else {text})"
        elif guards:
            text = f"({text} if {' and '.join(guards)} else 0)"
        return Value(text, element.kind, max(element.bound, 1), element.error)

    # Reductions

    @contextmanager
    def generator(self, depth, over=None):
        """Brings new indices into scope. Gives their clauses, and the most steps that they take."""
        outer, clauses, steps = dict(self.scope), [], 1
        for _ in range(self.rng.choice([1, 1, 1, 1, 2])):
            sizes = [over] if over and not clauses else [*self.symbols * 3, "2", "3", "5", "17"]
            size = self.rng.choice([s for s in sizes if self.sizes[s] <= self.room] or ["2"])
            index = f"k{len(self.reduced)}"
            clauses.append(f"for {index} in {self.range_over(size)}")
            self.reduced.append(index)
            self.scope[index] = size
            steps *= self.sizes[size]
        if self.chance(0.2):
            clauses.append(f"if {self.condition(min(depth, 1))}")
        yield " ".join(clauses), steps
        self.scope = outer

    def range_over(self, size):
        limit = f"clip({self.position()}, 0, {size})"
        ranges = [f"range({limit})", f"range({limit}, {size})", f"range(1, {size})"]
        return self.rng.choice([f"range({size})"] * 7 + ranges)

    def tuple_reduction(self, depth):
        """A reduction's text, and what each of its two components is."""
        how = self.pick(argmax=3, argmin=2, compose=1, extremes=1)
        with self.generator(depth) as (clauses, _):
            if how == "compose":
                first, second = (f"int64({self.integer(depth)})" for _ in range(2))
                return f"compose(({first} | 1, {second}) {clauses})", *[Value("", "int")] * 2
            value = self.number(depth, exact=True) if self.chance(0.6) else self.integer(depth)
            if how == "extremes":
                return f"extremes(({value}, {value}) {clauses})", value, value
            label = self.reduced[-1] if self.reduced[-1] in self.scope else self.indices[-1]
            label = label if self.chance(0.8) else self.integer(0)
            return f"{how}((int64({label}), {value}) {clauses})", Value("", "int"), value

    def use_of(self, tensor, depth):
        """A value that reads the tensor, and perhaps reduces an axis that is not in scope."""
        kind, lacking = tensor.element.kind, self.lacking(tensor)

        def term():
            a, b = self.element_of(tensor), self.value(kind, depth)
            text = f"({a} {'^' if kind == 'bool' else '+'} {b})"
            return (
                real(text, a.bound + b.bound, a.error + b.error)
                if kind == "float"
                else Value(text, kind)
            )

        if not lacking and self.chance(0.75):
            return term()
        with self.generator(depth, *lacking[:1]) as (clauses, steps):
            a = term()
        if kind == "float":
            return self.float_fold(a, clauses, steps)
        return Value(
            f"any({a} {clauses})" if kind == "bool" else f"int64(sum({a} {clauses}))", kind
        )

    # Expressions

    def number(self, depth, exact=False):
        value = self.any_number(depth, exact)
        return self.read("float", exact) if exact and value.error else value

    def any_number(self, depth, exact):
        if depth <= 0:
            return self.float_leaf(exact)
        how = self.pick(
            leaf=2, add=4, mul=3, order=1.5, select=2, unary=2, reduce=4, rough=3 * (not exact)
        )
        if how == "leaf":
            return self.float_leaf(exact)
        if how == "reduce":
            return self.float_reduction(depth - 1, exact)
        if how == "rough":
            return self.rough(self.number(depth - 1))
        if how == "unary":
            a = self.number(depth - 1, exact=True)
            forms = ["(-{})", "abs({})", "floor({} / 3)", "round({} * 0.5)", "ceil({} / scale)"]
            forms += ["({} % 3)", "({} // 2)", "float16({})", "bfloat16({})", "clip({}, -2, 3)"]
            return real(self.rng.choice(forms).format(a), a.bound * 1.01 + 3)
        a, b = (self.number(self.rng.randrange(depth), exact) for _ in range(2))
        if how == "add":
            return real(f"({a} {self.rng.choice('+-')} {b})", a.bound + b.bound, a.error + b.error)
        if how == "mul":
            b = a if self.chance(0.15) else b
            error = a.error * b.bound + b.error * a.bound + a.error * b.error
            return real(f"({a} * {b})", a.bound * b.bound, error) if a.bound * b.bound < 1e9 else a
        text = f"{self.pick(min=1, max=1)}({a}, {b})"
        text = text if how == "order" else f"({a} if {self.condition(depth - 1)} else {b})"
        return real(text, max(a.bound, b.bound), max(a.error, b.error))

    def float_leaf(self, exact):
        how = self.pick(read=12, constant=1, index=1, integer=1, flag=0.5)
        if how == "constant":
            return real(self.rng.choice(["2.0", "3.0", "scale", "weights[1]"]), LARGEST_INPUT)
        if how == "index" and self.indices:
            return real(f"float32({self.rng.choice(self.indices)} % 5)", 4)
        if how == "integer":
            return real(f"float32({self.integer(0)} % 7)", 6)
        return (
            real(f"float32({self.condition(0)})", 1) if how == "flag" else self.read("float", exact)
        )

    def float_reduction(self, depth, exact):
        with self.generator(depth) as (clauses, steps):
            a = self.number(depth, exact)
        return self.float_fold(a, clauses, steps)

    def float_fold(self, a, clauses, steps):
        how = self.pick(sum=6, max=2, min=1, prod=0.5 * (not a.error))
        if how == "prod":
            return real(f"prod(clip({a}, -1, 1) {clauses})", 1)
        if how != "sum":
            return real(f"{how}({a} {clauses})", a.bound, a.error)
        rounds = a.error > 0 or a.bound * steps >= EXACT_BELOW
        error = steps * (a.error + rounds * a.bound * ROUNDING * 8)
        return real(f"sum({a} {clauses})", a.bound * steps, error)

    def rough(self, a):
        """A function of `a` that rounds. None is steeper than 1.2, so errors hardly grow."""
        bounded = ["tanh({})", "sigmoid({})", "erf({})", "sin({})", "cos({})", "exp(-abs({}))"]
        bounded += [
            "exp2(min({}, 0))",
            "expm1(-abs({}))",
            "rsqrt(abs({}) + 1)",
            "(1 / (abs({}) + 1))",
        ]
        growing = ["({} / 3)", "({} / scale)", "({} * 0.3)", "log1p(abs({}))", "sqrt(abs({}) + 1)"]
        growing += ["log(abs({}) + 1)", "log2(abs({}) + 2)", "((abs({}) + 1) ** 0.7)"]
        form = self.rng.choice(bounded + growing)
        bound = 1 if form in bounded else a.bound + 2
        return real(form.format(a), bound, 1.2 * a.error + bound * ROUNDING)

    def integer(self, depth):
        """Integers wrap, so they are always exact. A uint64 mixes to float, so stays in a cast."""

        def operand():
            return self.integer(self.rng.randrange(depth))

        deep = depth > 0
        how = self.pick(read=3, weak=0.6, binary=5 * deep, other=4 * deep, reduce=3 * deep)
        if how == "read":
            return self.read("int")
        if how == "weak":
            text = self.rng.choice([*self.indices * 2, *self.symbols, "3", "7", "stride"])
        elif how == "binary":
            op = self.rng.choice(["+", "+", "-", "*", "*", "//", "%", "&", "|", "^", "<<", ">>"])
            right = operand() if self.chance(0.7) else self.rng.choice([1, 2, 3, 8, "stride"])
            wide = self.chance(0.1)
            text = (
                f"int64(uint64({operand()}) {op} uint64({right}))"
                if wide
                else f"({operand()} {op} {right})"
            )
        elif how == "other":
            text = self.other_integer(operand, depth - 1)
        elif (name := self.pick(sum=4, max=2, min=1, prod=1, horner=1, tuple=2)) == "tuple":
            text = self.tuple_reduction(depth - 1)[0]
            text = f"int64({text}[{self.rng.randrange(2)}])"
        else:
            with self.generator(depth - 1) as (clauses, _):
                text = f"int64({name}({self.integer(depth - 1)} {clauses}))"
        return Value(text, "int")

    def other_integer(self, operand, depth):
        dtype = self.rng.choice(INTEGERS)
        forms = [
            lambda: f"{dtype}({operand()})",
            lambda: f"{dtype}({self.number(depth, exact=True)} * 37.5)",
            lambda: f"{dtype}({self.condition(depth)})",
            lambda: f"{self.pick(min=1, max=1)}({operand()}, {operand()})",
            lambda: f"({operand()} if {self.condition(depth)} else {operand()})",
            lambda: f"{self.rng.choice(['abs', '-', '~'])}({dtype}({operand()}))",
            lambda: f"({dtype}({operand()}) ** ({operand()} % 4))",
        ]
        return f"({self.rng.choice(forms)()})"

    def condition(self, depth):
        deep, op = depth > 0, self.rng.choice(["<", "<=", ">", ">=", "==", "!="])
        how = self.pick(read=1, index=3, float=3, int=2, nan=0.3, logic=3 * deep, reduce=deep)
        if how == "read":
            return self.read("bool")
        if how == "index":
            right = self.rng.choice([*self.indices, *self.symbols, "2", "stride"])
            text = f"({self.position()}) {op} {right}"
        elif how == "float":
            right = self.number(0, exact=True) if self.chance(0.5) else 0
            text = f"{self.number(depth - 1, exact=True)} {op} {right}"
        elif how == "int":
            text = f"{self.integer(depth - 1)} {op} {self.integer(0)}"
        elif how == "nan":
            text = f"isnan({self.number(0, exact=True)})"
        elif how == "logic":
            op = self.rng.choice(["and", "or", "and not", "^", "&", "|", "=="])
            text = f"{self.condition(depth - 1)} {op} {self.condition(depth - 1)}"
        else:
            with self.generator(depth - 1) as (clauses, _):
                text = f"{self.pick(any=1, all=1)}({self.condition(depth - 1)} {clauses})"
        return Value(f"({text})", "bool")
