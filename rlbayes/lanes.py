"""Sixteen float32 numbers as one value, for compiled code.

The compiler vectorises only innermost loops, so a layer of a network written that way passes
through memory once for every term. With `Lanes`, a sum stays in registers from start to end.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

from rlbayes.fastmath import f32, inline

intrinsic: Any = extending.intrinsic

WIDTH = 16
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


def _define(function: Any, emit: Any) -> None:
    type_callable(function)(lambda _: lambda a, b: _LANES if a == b == _LANES else None)
    lower_builtin(function, Lanes, Lanes)(lambda _c, builder, _s, pair: emit(builder, *pair))


_define(operator.add, lambda builder, a, b: builder.fadd(a, b))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@inline
def tanh(x: Any) -> Any:
    """The hyperbolic tangent, within 1e-4: Lambert's continued fraction, cut after seven terms."""
    x = min(spread(f32(4.97)), max(spread(f32(-4.97)), x))
    s = x * x
    above = spread(f32(135135)) + s * (spread(f32(17325)) + s * (spread(f32(378)) + s))
    below = spread(f32(3150)) + s * spread(f32(28))
    return x * above / (spread(f32(135135)) + s * (spread(f32(62370)) + s * below))
