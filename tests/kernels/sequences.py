"""Random operators in which order matters: recurrences, updates, loops, sorts and calls.

Whatever a later turn reads again is an integer, or a float that is clipped to stay exact.
"""

import math
from contextlib import contextmanager
from dataclasses import replace

from kernels.formulas import BATCH, EXACT_BELOW, LARGEST_INPUT, ROUNDING, Tensor, Value, real
from kernels.operators import Stages

PROFILES = [(20, 12, 6), (40, 35, 9), (70, 33, 4), (300, 20, 3), (130, 66, 2)]
# The reference takes each turn in Python.
MOST_TURNS, MOST_UPDATES = 700, 3000
CLIPPED = 8


class Sequences(Stages):
    profiles, most_lines = PROFILES, 10

    def __init__(self, rng):
        super().__init__(rng)
        self.counters, self.indent, self.functions, self.ended = {}, "", [], {}
        self.serial = 0

    def line(self, text):
        self.lines.append(self.indent + text)

    @contextmanager
    def block(self, head):
        """The locals that are made inside end with it."""
        self.line(f"{head}:")
        outer, known = self.indent, dict(self.computed)
        self.indent += "    "
        yield
        self.ended |= {name: x for name, x in self.computed.items() if name not in known}
        self.indent, self.computed = outer, known

    def enter(self, shape):
        """Brings an index for each axis into scope, beside the counters of the loops."""
        own = {BATCH if size == BATCH else "hijlm"[at]: size for at, size in enumerate(shape)}
        self.scope = self.counters | own
        return list(own)

    def turns(self, *sizes):
        return math.prod(self.sizes[size] for size in (*self.counters.values(), *sizes))

    def small_shape(self):
        shape = list(self.shape())
        while self.turns(*shape) > 100_000:
            shape.pop()
        return tuple(shape)

    def new_name(self, is_output):
        self.serial += 1
        return f"{'y' if is_output else 't'}{self.serial}"

    def locals(self):
        return super().locals() | {name: x for name, x in self.ended.items() if x.shape}

    def state(self, kind, shape, is_output):
        """A tensor that may be assigned again and again."""
        name = self.new_name(is_output)
        tensor = self.computed[name] = Tensor(Value(name, kind, CLIPPED), shape)
        if is_output:
            dtypes = {"float": ["float32", "float32", "float64", "bfloat16"], "bool": ["bool"]}
            tensor.dtype = self.rng.choice(dtypes.get(kind, ["int8", "uint16", "int32", "int64"]))
            self.outputs[name] = tensor
        return tensor

    def tame(self, kind, depth, *others):
        """A value for a state, made of `others` too."""
        own = self.number(depth, exact=True) if kind == "float" else self.value(kind, depth)
        text = own.text
        for other in others:
            if kind == "bool":
                text = f"({other} {self.rng.choice(['^', 'and', 'or not'])} {text})"
            elif self.chance(0.25):
                text = f"{self.pick(min=1, max=1)}({other}, {text})"
            else:
                text = f"({other} {self.rng.choice('++-*' if own.bound < 1e3 else '+-')} {text})"
        return f"clip({text}, -{CLIPPED}.0, {CLIPPED})" if kind == "float" else text

    def kind(self):
        return self.pick(float=5, int=4, bool=0.7)

    # Expressions

    def range_over(self, size):
        along = [index for index in self.indices if self.scope[index] == size]
        if along and self.chance(0.5):
            index = self.rng.choice(along)
            if index not in self.counters and len(self.indices) > 1 and self.chance(0.8):
                del self.scope[index]  # A term that does not mention it makes a prefix.
            return self.rng.choice(
                [f"range({index} + 1)", f"range({index})", f"range({index}, {size})"]
            )
        others = [
            f"range(0, {size}, 2)",
            f"range({size} - 1, -1, -stride)",
            f"reversed(range({size}))",
        ]
        return self.rng.choice(others) if self.chance(0.1) else super().range_over(size)

    def ranked(self, kind, depth):
        """A sort's value and label."""
        size = self.rng.choice(
            [s for s in (*self.symbols, "3", "5", "17") if self.sizes[s] <= self.room] or ["2"]
        )
        rank = self.rng.choice(
            [f"({self.position()}) % {size}", "0", f"{size} // 2", f"{size} - 1"]
        )
        outer, index = dict(self.scope), f"k{len(self.reduced)}"
        self.reduced.append(index)
        if self.indices and self.chance(0.6):
            self.scope.pop(self.indices[-1])
        self.scope[index] = size
        value = self.number(depth, exact=True) if kind == "float" else self.integer(depth)
        clauses, guard = f"for {index} in {size}", f"{size} > 0"
        if self.chance(0.2):
            clauses += f" if {self.condition(0)}"
            guard = f"sum(1 {clauses}) > ({rank})"
        self.scope, reverse = outer, ", reverse=True" * self.chance(0.4)
        item = f"sorted(({value} {clauses}){reverse})[{rank}]"
        label = f"argsort((({index}, {value}) {clauses}){reverse})[{rank}][0]"
        return replace(value, text=f"({item} if {guard} else 1)"), f"({label} if {guard} else -1)"

    def any_number(self, depth, exact):
        how = self.pick(usual=12, sort=depth > 0, call=bool(self.functions), function=depth > 0)
        if how == "sort":
            value = self.ranked("float", depth - 1)[0]
            return replace(value, bound=max(value.bound, 1))
        if how == "call":
            name, result = self.rng.choice(self.functions)
            a = self.number(depth - 1, exact=True)
            return real(f"{name}({self.position()}, {a})", result.bound + a.bound, result.error)
        if how == "function":
            a = self.number(depth - 1, exact=True)
            forms = ["sign({})", "relu({})", "trunc({} / 3)", "fmod({}, 3)", "fma({}, 1, 2)"]
            forms += ["float32(isfinite({}))", "floor(3 * random(shift, int64({})))"]
            return real(self.rng.choice(forms).format(a), a.bound + 3)
        return super().any_number(depth, exact)

    def float_fold(self, a, clauses, steps):
        if self.chance(0.9):
            return super().float_fold(a, clauses, steps)
        error = a.error + (a.bound + 16) * ROUNDING * 16 + steps * ROUNDING
        return real(f"{self.pick(mean=1, logsumexp=1)}({a} {clauses})", a.bound + 16, error)

    def rough(self, a):
        if self.chance(0.7):
            return super().rough(a)
        form = self.rng.choice(
            ["softplus({})", "atan({})", "asinh({})", "erfc({})", "log10(abs({}) + 1)"]
        )
        return real(form.format(a), a.bound + 2, 1.2 * a.error + (a.bound + 2) * ROUNDING)

    def other_integer(self, operand, depth):
        how = self.pick(usual=8, value=1, label=1.5, count=0.5)
        if how == "count":
            return f"popcount({operand()})"
        if how == "usual":
            return super().other_integer(operand, depth)
        value, label = self.ranked("int" if how == "value" else self.pick(float=1, int=1), depth)
        return f"int64({value})" if how == "value" else label

    # Statements

    def add_stage(self, is_output):
        how = self.pick(usual=2, recurrence=3, update=3, loop=3, call=0.7)
        if not self.functions and self.chance(0.2):
            self.add_function()
        if how == "usual" or not getattr(self, f"add_{how}")(is_output):
            super().add_stage(is_output)

    def add_function(self):
        size = self.rng.choice(self.symbols)
        self.scope = {"p": size}
        with self.block("def f(at, a)"):
            self.line(f"p = at % max({size}, 1)")
            result = self.number(0)
            self.line(f"return a + ({result} if {size} > 0 else 0)")
        self.functions.append(("f", result))

    def add_call(self, is_output):
        known = [
            x
            for x in self.computed.values()
            if x.element.kind == "int" and x.shape[-1:] not in ((), (BATCH,))
        ]
        if not (known := [x for x in known if self.turns(*x.shape, x.shape[-1]) < 1e6]):
            return False
        source = self.rng.choice(known)
        wide, indices = self.state("int", source.shape, False), self.enter(source.shape)
        source.reads += 1
        self.line(f"{_at(wide, indices)} = int64({_at(source, indices)})")
        wide.reads += 1
        self.line(f"{self.state('int', source.shape, is_output).element} = cumsum({wide.element})")
        return True

    def add_recurrence(self, is_output):
        shape, kind = self.small_shape(), self.kind()
        indices = self.enter(shape)
        along = [x for x in indices if x != BATCH]
        along = self.rng.sample(along, min(len(along), self.rng.choice([1, 1, 2])))
        if not along or self.turns(*map(self.scope.get, along)) > MOST_TURNS:
            return False
        tensor = self.state(kind, shape, is_output)
        del self.computed[tensor.element.text]
        signs = {index: self.rng.choice("--+") for index in along}
        earlier = [self.earlier(tensor, indices, signs) for _ in range(self.rng.randint(1, 3))]
        self.line(f"{_at(tensor, indices)} = {self.tame(kind, self.rng.randint(0, 2), *earlier)}")
        self.computed[tensor.element.text], self.loops[tensor.element.text] = (
            tensor,
            indices[BATCH in shape :],
        )
        return True

    def earlier(self, tensor, indices, signs):
        """A read of what a recurrence has made, which runs against the sign of each index."""
        first, *rest = list(signs)[self.rng.randrange(len(signs)) :]
        if self.chance(0.15) and self.room >= self.sizes[size := self.scope[first]]:
            span = f"range({first})" if signs[first] == "-" else f"range({first} + 1, {size})"
            fold = "any" if tensor.element.kind == "bool" else self.pick(sum=1, max=1)
            term = _at(tensor, ["k" if x == first else x for x in indices])
            return f"{fold}({term} for k in {span})"
        moved = {first: f"{first} {signs[first]} {self.rng.choice([1, 1, 1, 2, 3, 'stride'])}"}
        moved |= {x: f"{x} {self.rng.choice('+-')} 1" for x in rest if self.chance(0.5)}
        guard = " and ".join(f"0 <= {at} < {self.scope[x]}" for x, at in moved.items())
        other = "False" if tensor.element.kind == "bool" else "1"
        return f"({_at(tensor, [moved.get(x, x) for x in indices])} if {guard} else {other})"

    def add_start(self, is_output):
        """A state and its first value, which may be that of an input."""
        shape, kind = self.small_shape(), self.kind()
        indices, value = self.enter(shape), self.tame(kind, 0)
        tensor = self.state(kind, shape, is_output)
        self.loops[tensor.element.text] = indices[BATCH in shape :]
        if is_output and all(size in (BATCH, *self.symbols) for size in shape) and self.chance(0.5):
            source = self.new_input(kind)
            source.shape, source.dtype = shape, tensor.dtype
            tensor.keys["updates"] = source.element.text
        else:
            plain = {"float": "0.0", "int": "0", "bool": "False"}[kind]
            self.line(f"{_at(tensor, indices)} = {plain if self.chance(0.4) else value}")
        return tensor

    def add_update(self, is_output):
        tensor = self.add_start(is_output)
        for _ in range(self.rng.randint(1, 2)):
            (self.update if self.chance(0.3) else self.scatter)(tensor)
        return True

    def update(self, tensor):
        """Of each element, from itself and from others."""
        indices, kind = self.enter(tensor.shape), tensor.element.kind
        if self.room < 1:
            indices = [x if x == BATCH else "0" for x in indices]
            self.scope = self.counters | {x: x for x in indices if x == BATCH}
        own = _at(tensor, indices)
        others = [own] * self.chance(0.8) + [self.element_of(tensor).text] * self.chance(0.4)
        if self.chance(0.75):
            return self.line(f"{own} = {self.tame(kind, self.rng.randint(0, 2), *others)}")
        head, cases = f"if {self.condition(1)}", self.rng.randint(1, 2)
        for line in [head, "else"][:cases]:
            with self.block(line):
                self.line(f"{own} = {self.tame(kind, 1, *others)}")
        return None

    def scatter(self, tensor):
        plain = [size for size in tensor.shape if size in self.symbols and self.chance(0.5)]
        shape = [*self.rng.sample(self.symbols, self.rng.randint(0, 1)), *plain]
        shape = [BATCH] * (BATCH in tensor.shape) + shape[:3]
        while self.turns(*shape) > MOST_UPDATES and shape[BATCH in shape :]:
            shape.pop()
        indices, kind = self.enter(shape), tensor.element.kind
        guards, subscripts = [], []
        for size in tensor.shape:
            subscripts.append(self.subscript(size, guards, subscripts))
        # This tells how far each index runs.
        anchor = self.new_input("int")
        anchor.shape = tuple(shape)
        guards.insert(0, f"{_at(anchor, indices)} != {self.rng.choice([0, 100])}")
        own, depth = _at(tensor, subscripts), self.rng.randint(0, 1)
        with self.block(f"if {' and '.join(guards)}"):
            if kind == "float" and not self.counters and self.chance(0.5):
                self.line(f"{own} += {self.tame(kind, depth)}")
                bound = tensor.element.bound + CLIPPED * self.turns(*shape)
                assert bound < EXACT_BELOW
                tensor.element = replace(tensor.element, bound=bound)
            elif kind == "int" and self.chance(0.6):
                op = self.rng.choice(["+", "+", "-", "*", "|", "&", "^"])
                self.line(f"{own} {op}= {self.integer(depth)}")
            else:
                self.line(f"{own} = {self.tame(kind, depth, *[own] * self.chance(0.6))}")

    def add_loop(self, is_output):
        states = [
            self.add_start(is_output and self.chance(0.6)) for _ in range(self.rng.randint(1, 2))
        ]
        self.loop(states, is_output)
        return True

    def loop(self, states, is_output):
        size = self.rng.choice(
            [s for s in (*self.symbols * 2, "3") if self.turns(s) <= MOST_TURNS] or ["2"]
        )
        whole = [size, size, f"range({size})", f"reversed(range({size}))"]
        span = self.rng.choice([*whole, f"range(1, {size})", f"range(0, {size}, stride)"])
        counter, outer, filled = f"n{len(self.counters)}", self.counters, {}
        with self.block(f"for {counter} in {span}"):
            self.counters = outer | {counter: size}
            for _ in range(self.rng.randint(0, 2)):
                how = self.pick(temporary=2, scatter=1, loop=0.5 * (not outer))
                if how == "loop":
                    self.loop(states, False)
                elif how == "scatter":
                    self.scatter(self.rng.choice(states))
                else:
                    self.from_states(states, None, False)
            for state in states:
                self.update(state)
            if span in whole and not outer and self.chance(0.7):
                tensor = self.from_states(states, counter, is_output)
                filled[tensor.element.text] = self.computed.pop(tensor.element.text)
        self.counters, self.computed = outer, self.computed | filled

    def from_states(self, states, counter, is_output):
        """A tensor of one turn, or one that the turns of `counter` fill."""
        source = self.rng.choice(states)
        shape = list(source.shape[: len(source.shape) - self.chance(0.5)])
        shape = [BATCH] * (BATCH in source.shape) + [size for size in shape if size != BATCH][:3]
        while self.turns(*shape) > 100_000 and shape[BATCH in shape :]:
            shape.pop()
        indices, value = self.enter(shape), self.use_of(source, 0)
        if counter:
            at = self.rng.randint(BATCH in shape, len(shape))
            indices.insert(at, counter)
            shape.insert(at, self.counters[counter])
        if value.error:
            value = self.number(0, exact=True)
        tensor = self.state(value.kind, tuple(shape), is_output)
        text = f"clip({value}, -{CLIPPED}.0, {LARGEST_INPUT})" if value.kind == "float" else value
        self.line(f"{_at(tensor, indices)} = {text}")
        self.loops[tensor.element.text] = indices[BATCH in shape :]
        return tensor

    def add_table_keys(self):
        super().add_table_keys()
        for tensor in self.outputs.values():
            if source := tensor.keys.get("updates"):
                tensor.keys = {"updates": source}
            elif self.chance(0.25):
                tensor.keys["optional"] = True


def _at(tensor, subscripts):
    return f"{tensor.element}[{', '.join(subscripts)}]" if subscripts else tensor.element.text
