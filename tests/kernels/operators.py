"""Random operators: stages of random formulas, with formats and a legal schedule."""

import math
import random
from dataclasses import dataclass, field, replace

import yaml
from kernels.formulas import BATCH, FLOATS, INTEGERS, MOST_WORK, REDUCERS, Formula, Tensor

from npugen.ir import compile_program
from npugen.ir.program import Directive
from npugen.lower import check_schedule
from npugen.spec import SpecError, specs_from_text

# The largest A, B and C. Long axes reach the tiles, the chunks and the threads.
PROFILES = [(40, 40, 40), (70, 35, 9), (20, 12, 6), (300, 200, 4), (1500, 70, 3), (2900, 260, 2)]
PROFILES += [(70000, 5, 2)]
ATTRS = {
    "stride": {"type": "int", "minimum": 1},
    "shift": {"type": "int"},
    "scale": {"type": "float"},
    "weights": {"type": "list_float", "length": 3},
}


@dataclass
class TriedOperator:
    """`errors` has how far each output may be from the reference, before it is stored."""

    text: str
    sizes: dict[str, int]
    inputs: dict[str, Tensor]
    errors: dict[str, float]
    outputs: dict[str, Tensor] = field(default_factory=dict)


class Stages(Formula):
    profiles, most_lines = PROFILES, math.inf

    def __init__(self, rng):
        largest = rng.sample(rng.choice(self.profiles), 3)
        sizes = dict(zip("ABC", largest, strict=True))
        sizes |= {f"{s} + 2": most + 2 for s, most in sizes.items()}
        sizes |= {f"({s} + 1) // 2": (sizes[s] + 1) // 2 for s in "ABC"}
        sizes |= {str(n): n for n in (2, 3, 4, 5, 17)} | {BATCH: 18}
        super().__init__(rng, sizes, list("ABC"))
        self.batched = self.chance(0.3)
        self.lines, self.outputs, self.loops = [], {}, {}

    def shape(self):
        """Often that of an earlier stage, or a part of it, as in real operators."""
        earlier = [tensor.shape for tensor in self.computed.values()]
        if earlier and self.chance(0.6):
            shape = [size for size in self.rng.choice(earlier) if size != BATCH]
            more = [size for size in self.symbols if size not in shape][:1]
            shape = self.rng.choice([shape, shape, shape[:-1], shape + more])
        else:
            shape = self.rng.sample(self.symbols, self.rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 3]))
            shape = [self.rng.choice([s] * 12 + [f"{s} + 2", f"({s} + 1) // 2"]) for s in shape]
            while len(shape) < 4 and self.chance(0.7 if len(shape) == 3 else 0.15):
                shape.insert(
                    self.rng.randint(0, len(shape)), self.rng.choice(["2", "3", "5", "17"])
                )
        shape = [BATCH] * (self.batched and self.chance(0.9)) + shape[:4]
        while math.prod(self.sizes[size] for size in shape) > MOST_WORK // 2:
            shape.pop()
        return tuple(shape)

    def new_name(self, is_output):
        return f"{'y' if is_output else 't'}{len(self.outputs) + len(self.computed)}"

    def locals(self):
        return {n: t for n, t in self.computed.items() if n not in self.outputs and t.shape}

    def declare(self, element, shape, is_output):
        """A new local or output. Later stages may read it, where storing it loses no bounds."""
        name = self.new_name(is_output)
        tensor = Tensor(replace(element, text=name), shape)
        if is_output:
            own = {"float": FLOATS, "int": INTEGERS, "bool": ("bool",)}[element.kind]
            changes_kind = not element.error and self.chance(0.12)
            tensor.dtype = self.rng.choice((*FLOATS, *INTEGERS, "uint64") if changes_kind else own)
            self.outputs[name] = tensor
            if changes_kind or tensor.dtype in ("float16", "bfloat16"):
                return name
        self.computed[name] = tensor
        return name

    def unread(self):
        return [t for name, t in self.computed.items() if not t.reads and name not in self.outputs]

    def stage_value(self, kind, depth):
        """Mostly one that uses an earlier stage, which would otherwise be dead."""
        waiting = [tensor for tensor in self.unread() if tensor.element.kind == kind]
        waiting = [t for t in waiting if BATCH in self.scope or BATCH not in t.shape]
        return self.use_of(waiting[-1], depth - 1) if waiting else self.value(kind, depth)

    def add_stage(self, is_output):
        shape, depth = self.shape(), self.rng.choice([1, 1, 2, 2, 3])
        self.scope = {BATCH if s == BATCH else "hijlm"[n]: s for n, s in enumerate(shape)}
        indices, first_reduced = list(self.scope), len(self.reduced)
        kind = self.pick(float=7, int=3, bool=0.6)
        kind = self.unread()[-1].element.kind if self.unread() and self.chance(0.8) else kind

        def target(name, *literal):
            subscripts = ", ".join([*indices, *map(str, literal)])
            return f"{name}[{subscripts}]" if subscripts else name

        how = self.pick(plain=7, pair=1, reduction=1.2, pieces=1 * (len(shape) < 4))
        if how == "pieces":
            values = [self.stage_value(kind, min(depth, 2)) for _ in range(self.rng.randint(2, 4))]
            limits = {key: max(getattr(v, key) for v in values) for key in ("bound", "error")}
            names = [
                self.declare(replace(values[0], **limits), (*shape, str(len(values))), is_output)
            ]
            pieces = [(target(names[0], n), value.text) for n, value in enumerate(values)]
            cut = self.rng.randrange(len(pieces))
            assignments = [part for part in (pieces[:cut], pieces[cut:]) if part]
        elif how == "reduction":
            text, *values = self.tuple_reduction(depth - 1)
            names = [self.declare(value, shape, is_output) for value in values]
            assignments = [[(", ".join(map(target, names)), text)]]
        else:
            kinds = [kind, self.pick(float=2, int=1)][: 1 + (how == "pair")]
            values = [self.stage_value(each, depth) for each in kinds]
            names = [self.declare(value, shape, is_output) for value in values]
            assignments = [[(target(n), v.text) for n, v in zip(names, values, strict=True)]]
        for assignment in assignments:
            left, right = (", ".join(side) for side in zip(*assignment, strict=True))
            self.lines.append(f"{left} = {right}")
        loops = [index for index in indices if index != BATCH] + self.reduced[first_reduced:]
        self.loops |= dict.fromkeys(names, loops)

    def bind_sizes(self):
        """Give an input of its own to each size that no other one binds."""
        for size in [*self.symbols, *[BATCH] * self.batched]:
            if not any(size in tensor.shape for tensor in self.inputs.values()):
                self.scope = {}
                self.new_input("float").shape = (size,)

    def add_table_keys(self):
        for tensor in (*self.inputs.values(), *self.outputs.values()):
            rank = len(tensor.shape) - (BATCH in tensor.shape)
            formats = ["FRACTAL_NZ"] * (rank >= 2)
            formats += ["NHWC", "NC1HWC0"] * 3 * (rank == 4 and BATCH not in tensor.shape)
            if formats and self.chance(0.4 if rank == 4 else 0.06):
                tensor.keys["format"] = self.rng.choice(formats)

    def spec(self, name):
        def entry(tensor):
            if "updates" in tensor.keys:
                return tensor.keys
            shape = [int(size) if size.isdigit() else size for size in tensor.shape]
            return {
                "shape": shape,
                **({"dtype": tensor.dtype} if tensor.dtype else {}),
                **tensor.keys,
            }

        groups = {"inputs": self.inputs, "outputs": self.outputs, "locals": self.locals()}
        tensors = {
            key: {n: entry(t) for n, t in group.items()} for key, group in groups.items() if group
        }
        head = {"op": name, **tensors, "attrs": ATTRS}
        text = yaml.safe_dump(head, sort_keys=False, default_flow_style=None, width=200)
        return text + block("compute", self.lines)

    def directive(self, number):
        """A directive that may be legal, and the loops of its stage after it."""
        name = self.rng.choice(list(self.loops))
        loops = self.loops[name]
        axis, other = (self.rng.choice(loops or ["none"]) for _ in range(2))
        rest, new = [loop for loop in loops if loop != axis], (f"a{number}", f"b{number}")
        consumer = self.rng.choice(list(self.loops))
        choices = [
            ("compute_at", (consumer, self.rng.choice(self.loops[consumer] or ["none"])), loops),
            ("split", (axis, *new, self.rng.choice([2, 3, 4, 7, 16, 24, 64])), [*rest, *new]),
            ("fuse", (axis, other, new[0]), [loop for loop in rest if loop != other] + [new[0]]),
            (
                "reorder",
                tuple(self.rng.sample(loops, min(len(loops), self.rng.randint(2, 3)))),
                loops,
            ),
            *((verb, (axis,), loops) for verb in ("vectorize", "unroll", "parallel")),
            *((verb, (), loops) for verb in ("compute_root", "compute_inline")),
        ]
        verb, arguments, after = self.rng.choices(choices, [8, 3, 3, 3, 2, 2, 1.5, 0.7, 1])[0]
        return Directive(name, verb, arguments), after

    def schedule(self, program):
        for number in range(self.rng.randint(3, 14)):
            directive, loops = self.directive(number)
            longer = replace(program, schedule=(*program.schedule, directive))
            try:
                check_schedule(longer)
            except SpecError:
                continue
            program, self.loops[directive.tensor] = longer, loops
        return [f"{d.tensor}.{d.name}({', '.join(map(str, d.args))})" for d in program.schedule]


def block(key, lines):
    return f"{key}: |\n" + "".join(f"  {line}\n" for line in lines) if lines else ""


def compiled(text):
    specs = specs_from_text(f"{text}---{REDUCERS}")
    (operator,) = specs.operators.values()
    return specs, compile_program(operator, operator.columns[0], specs.reducers)


def random_operator(seed, kind=Stages):
    rng = random.Random(seed)
    while True:
        stages = kind(rng)
        for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3])):
            stages.add_stage(is_output=stages.chance(0.15))
        while not stages.outputs or (stages.unread() and stages.chance(0.85)):
            stages.add_stage(is_output=True)
        if len(stages.lines) > stages.most_lines:
            continue
        stages.bind_sizes()
        stages.add_table_keys()
        text = stages.spec("drawn")
        try:
            _, program = compiled(text)
        except SpecError as fault:
            # Literals fold, and the result may not fit the type or the axis that it meets.
            if all(d.code in ("literal-overflow", "out-of-range") for d in fault.diagnostics):
                continue
            print(text)
            raise
        if stages.chance(0.4):
            text += block("schedule", stages.schedule(program))
        if "compute_at" in text:
            # Each turn may compute a whole stage again, which takes the square of a size.
            stages.sizes |= {size: min(stages.sizes[size], 3000) for size in "ABC"}
        errors = {name: tensor.element.error for name, tensor in stages.outputs.items()}
        return TriedOperator(text, stages.sizes, stages.inputs, errors, stages.outputs)
