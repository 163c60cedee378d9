"""Expressions as Cython, and the declarations of the vector layer's functions that they call."""

from __future__ import annotations

import keyword
import math
import re

from npugen.ir.arith.algebra import COMPARISONS, ZERO, number
from npugen.ir.expr import TRUE, Call, Cast, Const, Expr, Var
from npugen.ir.program import Program, Role
from npugen.loops.layout import BatchOffset
from npugen.loops.names import Names
from npugen.loops.nest import Buffer, Load, Multiply
from npugen.runtime.dtypes import DType
from npugen.vectorise.values import Address, address, is_vector

_CYTHON_WORDS = """
    DEF IF ELIF ELSE NULL include cimport cdef cpdef ctypedef sizeof typeof print exec range new
    api public extern inline readonly nogil gil noexcept const volatile struct union enum cython
    void char short int long float double complex signed unsigned bint size_t object by
    INFINITY NAN frame call shared begin end fault choose_variant copy_inputs
"""
_RESERVED = frozenset([*keyword.kwlist, *_CYTHON_WORDS.split()])
_VOCABULARY = re.compile(
    r"(.*_)?v?(b?f16|f32|f64|[iu](8|16|32|64)|bool)|(npg|NPG|lanes|load|store|stream|run|task|axes|slots)_.*"
)

_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "bitand": "&",
    "bitor": "|",
    "bitxor": "^",
}
_SCALAR_OPERATORS = {
    **dict(zip(COMPARISONS, ("==", "!=", "<", "<=", ">", ">="), strict=True)),
    **{"and": "&", "or": "|", "xor": "^"},
}
_PREFIXES = {"neg": "-", "invert": "~"}
# An operator of the second set binds tighter than one of the first, in Python as in C.
_SUMS, _PRODUCTS = {"+", "-"}, {"*", "/"}


def is_reserved(name: str) -> bool:
    return name in _RESERVED or bool(_VOCABULARY.fullmatch(name))


def suffix(dtype: DType, vector: bool = False) -> str:
    short = re.sub(r"loat|nt|(?<=u)int", "", dtype.value)
    return "v" * vector + short


def value_type(dtype: DType, vector: bool = False) -> str:
    return "bint" if dtype is DType.BOOL and not vector else suffix(dtype, vector)


def element_type(dtype: DType) -> str:
    """Kernels see the types that C lacks as their bits."""
    stand_ins = {DType.BOOL: DType.UINT8, DType.FLOAT16: DType.UINT16, DType.BFLOAT16: DType.UINT16}
    stored = stand_ins.get(dtype, dtype)
    return suffix(stored) if stored.itemsize >= 4 else f"{stored}_t"


def type_of(expr: Expr) -> str:
    if isinstance(expr, Address | Buffer):
        return f"{element_type(expr.dtype)} *"
    return value_type(expr.dtype, is_vector(expr))


class Expressions:
    """`declarations` gathers the prototypes of the functions called so far."""

    def __init__(self, names: Names, program: Program, declarations: dict[str, str]) -> None:
        self.names, self.declarations = names, declarations
        self._arguments = [tensor.name for tensor in program.arguments]

    def tensor(self, name: str) -> str:
        return f"call.tensors[{self._arguments.index(name)}]"

    def __call__(self, expr: Expr) -> str:
        return self._text(expr)[0]

    def function(self, name: str, result: str, *args: Expr) -> str:
        by_width = "_tile_" in name or "_records_" in name
        types = ("void *" if by_width and isinstance(x, Address) else type_of(x) for x in args)
        self.declarations[name] = f"{result} {name}({', '.join(types)})"
        return f"{name}({', '.join(map(self, args))})"

    def product(self, multiply: Multiply) -> str:
        """The call of product.h, which is false if it finds no memory."""
        operands = multiply.a, multiply.b
        args = [*map(self, (*operands, multiply.c, *multiply.tables, *multiply.counts))]
        args += (f"NPG_{x.dtype.upper()}" for x in operands if x.dtype.is_integer)
        name = suffix(multiply.c.dtype)
        for at, x in enumerate(operands):
            if x.dtype.is_float and x.dtype is not x.dtype.wide:
                name = "f16" if x.dtype is DType.FLOAT16 else "bf16"
                args.append(str(int(at == 0)))
        return f"npg_product_{name}(frame, {', '.join(args)})"

    def _text(self, expr: Expr) -> tuple[str, str | None]:
        """The text, and its outermost operator if it has one."""
        match expr:
            case Const():
                text = _literal(expr)
                return text, "sign" if text.startswith("-") else None
            case Var():
                return self.names(expr), None
            case Address(buffer=buffer, offset=offset, shift=0) if offset is ZERO:
                return self.names(buffer), None
            case Address(buffer=buffer, offset=offset, shift=shift):
                further = f" {'+' if shift > 0 else '-'} {abs(shift)}" if shift else ""
                if buffer.role is Role.LOCAL:
                    # It may be a C array, whose subscripts must be in range even for masked lanes.
                    return f"({self.names(buffer)} + ({self(offset)}){further})", None
                return f"&{self.names(buffer)}[{self(offset)}]{further}", "&"
            case BatchOffset(tensor=tensor, axis=axis, index=index):
                return f"npg_batch_offset(&{self.tensor(tensor)}, {axis}, {self(index)})", None
            case Load():
                return self._load(expr)
            case Cast(value=value):
                vector = is_vector(value)
                name = f"{suffix(expr.dtype, vector)}_from_{suffix(value.dtype, vector)}"
                return self.function(name, type_of(expr), value), None
        assert isinstance(expr, Call), expr
        return self._operator(expr) or (self.call(expr, type_of(expr)), None)

    def _load(self, load: Load) -> tuple[str, str | None]:
        buffer, (offset,) = load.buffer, load.subscripts
        if buffer.dtype.itemsize >= 4:
            text = f"{self.names(buffer)}[{self(offset)}]"
        else:
            text = self.function(
                f"load_{suffix(buffer.dtype)}", type_of(load), address(buffer, offset)
            )
        if load.when is TRUE:
            return text, None
        return (
            f"{text} if {self.operand(load.when)} else {self._typed(number(load.dtype, 0))}",
            "if",
        )

    def _operator(self, expr: Call) -> tuple[str, str] | None:
        op, args, vector = expr.op, expr.args, is_vector(expr)
        if not args or any(map(is_vector, args)) != vector:
            return None
        # Vectors of 64-bit lanes are structs, and masks may be anything.
        if vector and expr.dtype.itemsize != 4:
            return None
        symbol = _OPERATORS.get(op) or (None if vector else _SCALAR_OPERATORS.get(op))
        if symbol:
            tighter = (
                _SUMS | _PRODUCTS if op in COMPARISONS else _PRODUCTS if symbol in _SUMS else set()
            )
            same = next((group for group in (_SUMS, _PRODUCTS) if symbol in group), set())
            left = self.operand(args[0], tighter | same, typed=isinstance(args[1], Const))
            return f"{left} {symbol} {self.operand(args[1], tighter)}", symbol
        if op in _PREFIXES:
            return _PREFIXES[op] + self.operand(args[0], typed=True), "sign"
        if op == "not":
            return f"not {self.operand(args[0])}", "not"
        if op == "branch" or (op == "select" and not vector and not expr.dtype.is_float):
            condition, a, b = map(self.operand, args)
            return f"{a} if {condition} else {b}", "if"
        return None

    def operand(
        self, expr: Expr, bare: frozenset[str] | set[str] = frozenset(), typed: bool = False
    ) -> str:
        if isinstance(expr, Const) and (
            typed or expr.dtype.itemsize == 4 or expr.dtype.is_unsigned
        ):
            return self._typed(expr)
        text, operator = self._text(expr)
        return text if operator is None or operator in bare else f"({text})"

    def _typed(self, literal: Const) -> str:
        """A bare literal would be a double or a long, and widen what it meets."""
        return f"(<{type_of(literal)}>{_literal(literal)})"

    def call(self, expr: Call, result: str) -> str:
        op, args = expr.op, expr.args
        memory = next((arg for arg in args if isinstance(arg, Address)), None)
        if op.endswith(("_tile", "_records")) and memory is not None:
            widest = max(arg.dtype.itemsize for arg in args if isinstance(arg, Address))
            name = f"{op}_{8 * widest}"
        elif op.startswith("lanes_"):
            name = op
        elif memory is not None:
            name = f"{op}_{suffix(memory.dtype, True)}"
        else:
            subject = args[-1] if op == "select" else args[0] if args else expr
            name = f"{op}_{suffix(subject.dtype, is_vector(expr) or is_vector(subject))}"
        return self.function(name, result, *args)


def _literal(const: Const) -> str:
    value = const.value
    if const.dtype is DType.BOOL:
        return str(bool(value))
    if const.dtype.is_integer:
        if value == DType.INT64.lowest:
            return f"({value + 1}LL - 1)"
        return (
            f"{value}{'' if abs(value) < 1 << 31 else 'ULL' if const.dtype.is_unsigned else 'LL'}"
        )
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY"
    short = float(str(const.dtype.numpy.type(value)))
    return repr(
        short if const.dtype.numpy.type(short) == const.dtype.numpy.type(value) else float(value)
    )
