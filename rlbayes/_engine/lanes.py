"""Sixteen float32 numbers as one value, for compiled code.

The compiler vectorises only innermost loops, so a layer of a network written that way passes
through memory once for every term. With `Lanes`, a sum stays in registers from start to end.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

from rlbayes._engine.fastmath import f32
from rlbayes._jit import inline

intrinsic: Any = extending.intrinsic

WIDTH = 16
TANH_IN, TANH_OUT = 0.09486615, 0.57241824
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class Lanes(types.Type):
    """The Numba type. It has +, *, /, min and max, each lane by lane."""


_LANES = Lanes("Lanes")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_context: Any, array: Any, at: Any) -> Any:
    """The lanes that start at flat index `at` of a contiguous float32 array."""
    return _LANES(array, types.intp), lambda *x: x[1].load(_address(*x), align=4)


@intrinsic
def store(_context: Any, array: Any, at: Any, value: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, value), emit


@intrinsic
def spread(_context: Any, number: Any) -> Any:
    """One number in every lane."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _LANES(types.float32), emit


@intrinsic
def _root(_context: Any, value: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{WIDTH}f32"
        return builder.call(builder.module.declare_intrinsic(name, fnty=kind), arguments)

    return _LANES(value), emit


@intrinsic
def _lane(_context: Any, value: Any, at: Any) -> Any:
    return types.float32(value, at), lambda _c, builder, _s, pair: builder.extract_element(*pair)


def _define(function: Any, emit: Any) -> None:
    type_callable(function)(lambda _: lambda a, b: _LANES if a == b == _LANES else None)
    lower_builtin(function, Lanes, Lanes)(lambda _c, builder, _s, pair: emit(builder, *pair))


_define(operator.add, lambda builder, a, b: builder.fadd(a, b))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@inline
def load_four(array: Any, at: int) -> Any:
    """Four values that follow one another."""
    a, b = load(array, at), load(array, at + WIDTH)
    return a, b, load(array, at + 2 * WIDTH), load(array, at + 3 * WIDTH)


@inline
def store_four(array: Any, at: int, values: Any) -> None:
    """The reverse of `load_four`."""
    store(array, at, values[0])
    store(array, at + WIDTH, values[1])
    store(array, at + 2 * WIDTH, values[2])
    store(array, at + 3 * WIDTH, values[3])


@inline
def _tanh_parts(x: Any) -> Any:
    """(u, p, q) of a minimax fit, in which the answer is u + p / q."""
    u = min(spread(f32(0.44273342)), max(spread(f32(-0.44273342)), x))
    s = u * u
    p = u * (s + spread(f32(0.10676708)))
    return u, p, s * (s + spread(f32(0.29711751))) + spread(f32(0.0061328586))


@inline
def tanh_pair(x: Any, y: Any) -> Any:
    """The hyperbolic tangents of two values, which share one slow division.

    If x is `TANH_IN` × a, then `TANH_OUT` × the result is within 1e-4 of tanh a. Callers multiply
    both factors into their weights.
    """
    (u, p, q), (v, r, s) = _tanh_parts(x), _tanh_parts(y)
    inverse = spread(f32(1)) / (q * s)
    return u + (p * s) * inverse, v + (r * q) * inverse


@inline
def rounded_ridges(weights: Any, at: int, x: Any) -> float:
    """s₀ + Σₖ vₖ √(1 + sₖ²), where s = xᵀW. The rows of W begin at `at`, and v follows them."""
    sums = spread(f32(0))
    for j in range(len(x)):
        sums = sums + load(weights, at + j * WIDTH) * spread(x[j])
    terms = load(weights, at + len(x) * WIDTH) * _root(spread(f32(1)) + sums * sums)
    even, odd = _lane(sums, 0), f32(0)
    for k in range(0, WIDTH, 2):
        even, odd = even + _lane(terms, k), odd + _lane(terms, k + 1)
    return even + odd
