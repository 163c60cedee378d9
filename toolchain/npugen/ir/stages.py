"""The statements of a formula as stages."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import permutations

from npugen.ir import numbers
from npugen.ir.arith.algebra import has_data
from npugen.ir.assignments import Assignment, free_indices
from npugen.ir.builder import copy_stage
from npugen.ir.calls import Compile, OperatorCall
from npugen.ir.expr import BATCH_SIZE, FALSE, Turn, presence
from npugen.ir.extents import UNKNOWN
from npugen.ir.functions import FUNCTIONS
from npugen.ir.generators import read_range
from npugen.ir.ledger import Birth, Ledger
from npugen.ir.numbers import BOOL
from npugen.ir.order import undecided, uses_of
from npugen.ir.program import (
    Result,
    Role,
    Stage,
    Tensor,
    own_name,
    shared_turns,
    tensors_read,
    written,
)
from npugen.ir.promotion import Type
from npugen.ir.reader import Access, Reader
from npugen.ir.scope import FollowOn, Scope
from npugen.ir.syntax import (
    as_assignment,
    assigned_names,
    element_node,
    is_ellipsis,
    items,
    names_in,
    split_target,
    standing_at,
)
from npugen.spec import limits
from npugen.spec.callees import find_callee, operator_call
from npugen.spec.diagnostics import Report, SpecError
from npugen.spec.model import Operator


class Stages:
    """Compiles a formula into the ledger's scope. `compile_callee` serves called operators."""

    def __init__(self, ledger: Ledger, report: Report, compile_callee: Compile) -> None:
        self.ledger, self.report, self.compile_callee = ledger, report, compile_callee
        self.formula, self.scope = ledger.formula, ledger.scope
        self.stages: list[Stage] = []
        self.conditions: list[ast.expr] = []
        self._accesses: dict[Stage, list[Access]] = {}
        # For each stage, the results that assign their elements for the first time.
        self._firsts: dict[Stage, list[Result]] = {}

    def compile(self) -> tuple[Stage, ...]:
        statements, outputs = self.formula.statements, self.scope.operator.outputs
        lasts = {name: x for x in statements for name, _ in assigned_names(x) if name in outputs}
        for name in outputs:
            self._start(name)
        for statement in statements:
            self._block([statement])
            for name in (name for name, last in lasts.items() if last is statement):
                self._finish(name)
        self.ledger.check_complete(self.report)
        return tuple(self.stages)

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            outer = self.scope.turns, self.scope.counters, self.conditions
            try:
                with self.formula.pointing_at(statement):
                    self._statement(statement)
            except (SpecError, FollowOn) as fault:
                self.report.add(*getattr(fault, "diagnostics", ()))
                names = {name for name, _ in assigned_names(statement)}
                names |= {statement.name} if isinstance(statement, ast.FunctionDef) else set()
                self.scope.failed |= names - self.scope.operator.inputs.keys() - {"_"}
            self.scope.turns, self.scope.counters, self.conditions = outer

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([_]) if callee := self._callee(statement):
                self._call(statement, callee)
            case ast.Assign([_]):
                self._assign(statement)
            case ast.AugAssign() if isinstance(plain := as_assignment(statement), ast.Assign):
                self._assign(plain, is_augmented=True)
            case ast.For(orelse=[]):
                self._loop(statement)
            case ast.If():
                self._branch(statement)
            case ast.FunctionDef():
                self._define(statement)
            case _:
                message = (
                    "each line of a formula is one assignment, or starts a `for`, `if` or `def`"
                )
                help = "write `y[i] = ...`, or `a[i], b[i] = ..., ...` for several results"
                if isinstance(statement, ast.While | ast.Break | ast.Continue):
                    help = "loop over the most turns, as in `for t in T:`, and guard them with `if`"
                raise self.formula.error("bad-statement", message, statement, help)

    def _assign(self, statement: ast.Assign, is_augmented: bool = False) -> None:
        assignment = Assignment(self.ledger, self.conditions, self.report)
        names = [self.scope.resolved(name) for name, _ in assigned_names(statement)]
        firsts = [name for name in names if not self.ledger.is_whole(name)]
        if (stage := assignment.stage(statement, is_augmented)).results:
            self.stages.append(stage)
            self._accesses[stage] = assignment.reader.accesses
            self._firsts[stage] = [x for x in stage.results if x.tensor in firsts]

    def _named(self, stem: str, value: ast.expr, indices: Sequence[str] = ()) -> ast.expr:
        """Computes `value` now, into a local of its own, and gives the element that holds it."""
        name = f"{stem} {len(self.stages)}"
        self.scope.targets.add(name)
        element = element_node(value, name, indices)
        outer, self.conditions = self.conditions, []
        self._assign(standing_at(value, ast.Assign([element], value)))
        self.conditions = outer
        return element

    # Outputs

    def _start(self, name: str) -> None:
        scope, source = self.scope, self.scope.operator.outputs[name].updates
        tensor = scope.tensors[name]
        if name in self.ledger.findings.wide:
            wide = scope.aliases[name] = f"wide.{name}"
            tensor = scope.tensors[wide] = Tensor(wide, Role.LOCAL, tensor.dtype.wide, tensor.shape)
            self.ledger.births[wide] = Birth()
        if source:
            is_there = presence(name, in_place=True) if tensor.role is Role.OUTPUT else FALSE
            copy = copy_stage(scope.tensors[source], tensor)
            self.stages.append(replace(copy, when=numbers.call(BOOL, "not", is_there)))
            self._note_whole(tensor)
            self.ledger.findings.mutable.add(tensor.name)

    def _finish(self, name: str) -> None:
        """A narrow output that is read while it is being made stays wide until now."""
        scope, findings = self.scope, self.ledger.findings
        if wide := scope.aliases.pop(name, None):
            self.stages.append(copy_stage(scope.tensors[wide], scope.tensors[name]))
            self._note_whole(scope.tensors[name])
        elif name in findings.mutable and (dtype := scope.tensors[name].dtype) is not dtype.wide:
            findings.wide.update(name for stage in self.stages if name in tensors_read(stage))

    def _note_whole(self, tensor: Tensor) -> None:
        self.scope.types[tensor.name] = Type(tensor.dtype)
        self.ledger.assigned[tensor.name] = [(None,) * len(tensor.shape)]

    # Loops

    def _loop(self, loop: ast.For) -> None:
        scope, ledger, index = self.scope, self.ledger, loop.target
        if (
            not isinstance(index, ast.Name)
            or index.id in scope.counters
            or scope.is_number(index.id)
        ):
            message, help = "`for` takes one index, with a new name", "write `for t in T:`"
            raise self.formula.error("bad-target", message, index, help)
        if len(scope.turns) >= limits.INDICES:
            message = f"more than {limits.INDICES} indices are in scope"
            raise self.formula.error("limit", message, index, "use fewer loops")
        found = read_range(Reader(self.formula, scope), self._fixed(loop.iter))
        counter = scope.new_counter(index.id)
        birth, expected = Birth(len(scope.turns), len(self.conditions)), []
        for name, subscripts in _filled(loop):
            name = scope.resolved(name)
            if not (ledger.is_whole(name) or name in ledger.awaited or _is_given(name, scope)):
                ledger.expect(name, subscripts, birth)
                expected.append(name)
        turn, start = Turn(counter, found.start, found.stop, found.is_reversed), len(self.stages)
        scope.turns, scope.counters = (
            (*scope.turns, turn),
            scope.counters | {index.id: found.at(counter)},
        )
        self._block(loop.body)
        ledger.end_block(birth.loops, birth.conditions)
        for name in (name for name in expected if own_name(name) not in scope.failed):
            ledger.arrive(name)
        if not birth.loops:
            self._check_fills(self.stages[start:])

    def _fixed(self, node: ast.expr) -> ast.expr:
        """A loop's range, with what data decides found once, before the first turn."""
        match node:
            case ast.Call(ast.Name("range" | "reversed")):
                return standing_at(
                    node, ast.Call(node.func, [*map(self._fixed, node.args)], node.keywords)
                )
        for index in free_indices([node], self.scope):
            if index.id.islower():
                message = f"`{index.id}` is unknown here, as a loop has one range for all elements"
                help = "loop over the whole axis, and filter inside with `if t < length[b]:`"
                raise self.formula.error("unknown-name", message, index, help)
        is_data = has_data(Reader(self.formula, self.scope).integer(node, "a range's end"))
        return self._named("end", node) if is_data else node

    def _check_fills(self, stages: list[Stage]) -> None:
        """In the loop that fills a tensor, each read must be of an element that is there."""
        for (early, writer), (late, reader) in permutations(enumerate(stages), 2):
            turns, filled = shared_turns(writer, reader), self._firsts.get(writer, [])
            results = [x for x in filled if x.tensor in self.ledger.findings.mutable]
            if {x.tensor for x in results}.isdisjoint((*tensors_read(reader), *written(reader))):
                continue
            changed = [x for x in reader.results if x not in self._firsts.get(reader, [])]
            touched = (*reader.results, *(replace(x, value=x.element) for x in changed))
            for use in uses_of(replace(reader, results=touched), results, self.scope):
                left = undecided([use], turns)
                if left is None or (left and late < early):
                    near = [x for x in self._accesses[reader] if x.read.tensor == use.read.tensor]
                    node = next((x for x in near if x.read is use.read), near[0]).node
                    message = f"{self.formula.quote(node)} may not be assigned yet in this turn"
                    help = "read earlier turns only, or assign the whole tensor before the loop"
                    raise self.formula.error("no-order", message, node, help)

    # Conditions

    def _branch(self, branch: ast.If) -> None:
        outer, test = self.conditions, branch.test
        is_single = len(branch.body + branch.orelse) == 1 and not isinstance(
            branch.body[0], ast.For | ast.If
        )
        if not is_single and (changed := self._changed_by(branch)):
            test = self._kept(test, changed)
        opposite = standing_at(test, ast.UnaryOp(ast.Not(), test))
        for condition, block in ((test, branch.body), (opposite, branch.orelse)):
            self.conditions = [*outer, condition]
            self._block(block)
            self.ledger.end_block(len(self.scope.turns), len(outer))

    def _changed_by(self, branch: ast.If) -> list[ast.expr]:
        """The targets inside it whose tensors its condition reads."""
        names = names_in(branch.test)
        if names & self.scope.definitions.keys():
            names |= names_in(*self.scope.definitions.values())
        tensors = {name for name in names if self.scope.resolved(name) in self.scope.types}
        return [node for name, node in assigned_names(branch) if name in tensors]

    def _kept(self, test: ast.expr, changed: list[ast.expr]) -> ast.expr:
        """The condition as it is before the first statement under it."""
        outer = self.conditions
        indices = [name.id for name in free_indices([*outer, test], self.scope)]
        for node in changed:
            if not set(indices) <= {getattr(x, "id", "") for x in split_target(node)[1]}:
                message = (
                    "this update changes the condition for later elements of other updates too"
                )
                help = f"take the elements one at a time, inside `for {indices[0]} in N:`"
                raise self.formula.error("no-order", message, node, help)
        is_batched = any(is_ellipsis(x) for node in (*outer, test) for x in ast.walk(node))
        # The target is never read here, but may be all that tells how far an index runs.
        plain = [
            ast.Constant(0) if names_in(x) - {*indices} else x for x in split_target(changed[0])[1]
        ]
        target = ast.Subscript(ast.Name(split_target(changed[0])[0] or ""), ast.Tuple(plain))
        hints = [ast.BoolOp(ast.Or(), [ast.Constant(True), target])] if indices else []
        whole = standing_at(test, ast.BoolOp(ast.And(), [*outer, test, ast.Constant(True), *hints]))
        return self._named("mask", whole, ["..."] * is_batched + indices)

    # Functions and calls

    def _define(self, definition: ast.FunctionDef) -> None:
        name, known, args = definition.name, self.scope.definitions, definition.args
        last = definition.body[-1]
        is_plain = not (
            args.vararg or args.kwarg or args.kwonlyargs or args.posonlyargs or args.defaults
        )
        if (
            not (is_plain and isinstance(last, ast.Return) and last.value)
            or definition.decorator_list
        ):
            message = "a `def` has plain parameters, scalar assignments and one `return` at its end"
            help = "write `def f(a, b):`, and choose with `return a if condition else b`"
            raise self.formula.error("bad-statement", message, definition, help)
        if name in known or len({x.arg for x in args.args}) < len(args.args):
            message = f"`{name}`, or one of its parameters, is defined twice"
            raise self.formula.error("duplicate-name", message, definition, "rename one of them")
        reached = [definition]
        for each in reached:
            for node in (x for x in ast.walk(each) if isinstance(x, ast.Call)):
                is_reducer = any(isinstance(x, ast.GeneratorExp) for x in node.args)
                called = "" if is_reducer else getattr(node.func, "id", "")
                if called == name:
                    help = "a `def` is inlined; repeat with a recurrence or a `for` loop"
                    raise self.formula.error("recursion", f"`{name}` calls itself", node, help)
                reached += (
                    [known[called]] if called in known and known[called] not in reached else []
                )
        known[name] = definition

    def _callee(self, statement: ast.Assign) -> Operator | None:
        """Of a function and an operator with one name, the operator takes whole tensors."""
        if not (found := operator_call(statement)):
            return None
        (name, node), scope = found, self.scope
        tensors = (scope.tensors.get(scope.resolved(getattr(x, "id", ""))) for x in node.args)
        is_function = name in FUNCTIONS or name in scope.definitions
        if name == "len" or (is_function and not any(x and x.shape for x in tensors)):
            return None
        return find_callee(scope.operator, name)

    def _call(self, statement: ast.Assign, callee: Operator) -> None:
        node, targets = statement.value, items(statement.targets[0])
        assert isinstance(node, ast.Call)
        if len(targets) != len(callee.outputs):
            message = f"`{callee.name}` gives {', '.join(callee.outputs)}"
            raise self.formula.error("value-count", message, statement, "`_` discards one")
        call = OperatorCall(self.ledger, node, callee, f"{callee.name}{len(self.stages)}.")
        stages, outputs = call.spliced(self.compile_callee)
        if len(self.stages) + len(stages) > limits.STATEMENTS:
            message = f"with its calls, the formula has more than {limits.STATEMENTS} statements"
            raise self.formula.error("limit", message, node, "split it into several operators")
        self.stages += stages
        self._accesses |= dict.fromkeys(stages, call.reader.accesses)
        for target, (tensor, order) in zip(targets, outputs, strict=True):
            self._note_whole(tensor)
            indices = [
                "..." if x is BATCH_SIZE else f"axis.i{k}" for k, x in enumerate(tensor.shape)
            ]
            name, moved = getattr(target, "id", ""), [indices[k] for k in order]
            if (
                shape := self.ledger.known_shape(self.scope.resolved(name))
            ) and UNKNOWN not in shape:
                call.require_shape(target, shape, [tensor.shape[k] for k in order])
            value = element_node(node, tensor.name, indices)
            self._assign(
                standing_at(statement, ast.Assign([element_node(target, name, moved)], value))
            )


def _is_given(name: str, scope: Scope) -> bool:
    return name in (*scope.scalars, *scope.operator.inputs, *scope.operator.attrs, "_")


def _filled(loop: ast.For) -> Iterator[tuple[str, list[ast.expr]]]:
    """The targets in a loop whose subscripts have its index, and those of the loops between."""
    for statement in loop.body:
        found: Iterable[tuple[str | None, list[ast.expr]]] = ()
        if isinstance(statement, ast.For):
            found = _filled(statement)
        elif isinstance(statement, ast.Assign):
            found = (split_target(node) for _, node in assigned_names(statement))
        for name, subscripts in found:
            if name and getattr(loop.target, "id", "") in (
                getattr(x, "id", None) for x in subscripts
            ):
                yield name, subscripts
