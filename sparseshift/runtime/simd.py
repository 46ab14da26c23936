"""Explicit vectors for kernels.

The compiler does not vectorise across a few right-hand sides, and it unrolls short rows to their harm. A ``Pack``
of a fixed width says what is meant, and LLVM maps it to whatever vector registers the processor has. Indices count
elements of a contiguous array and are not checked.
"""

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

_INT32 = ir.IntType(32)

# Numba's stubs count the typing context among the arguments of a call.
intrinsic: Any = extending.intrinsic


class Pack(types.Type):
    """`width` floating-point numbers in one register."""

    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Pack({dtype}, {width})")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.VectorType(manager.lookup(pack.dtype).get_value_type(), pack.width))


def element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of ``array[index]``, for an intrinsic whose first two arguments are those."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _read(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    dtype = signature.args[0].dtype
    vector = context.get_value_type(Pack(dtype, width))
    pointer = builder.bitcast(element_pointer(context, builder, signature, arguments), vector.as_pointer())
    return builder.load(pointer, align=dtype.bitwidth // 8, typ=vector)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """``array[index : index + width]``."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    return Pack(array.dtype, width.literal_value)(array, index, width), partial(_read, width=width.literal_value)


@intrinsic(prefer_literal=True)
def spread(_: Any, array: Any, index: Any, repeats: Any, width: Any) -> Any:
    """``array[index : index + width // repeats]``, with each element repeated."""
    if not (isinstance(width, types.IntegerLiteral) and isinstance(repeats, types.IntegerLiteral)):
        return None
    picks = [lane // repeats.literal_value for lane in range(width.literal_value)]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        few = _read(context, builder, signature, arguments, picks[-1] + 1)
        return builder.shuffle_vector(few, few, ir.Constant(ir.VectorType(_INT32, len(picks)), picks))

    return Pack(array.dtype, len(picks))(array, index, repeats, width), emit


@intrinsic
def store(_: Any, array: Any, index: Any, pack: Any) -> Any:
    """``array[index : index + width] = pack``."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = element_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(pointer, arguments[2].type.as_pointer()), pack.dtype.bitwidth // 8)

    return types.void(array, index, pack), emit


@intrinsic(prefer_literal=True)
def zeros(_: Any, array: Any, width: Any) -> Any:
    """A pack of zeros of the array's type."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    pack = Pack(array.dtype, width.literal_value)
    return pack(array, width), lambda context, *_: ir.Constant(context.get_value_type(pack), None)


@type_callable(operator.add)
@type_callable(operator.sub)
@type_callable(operator.mul)
def _type_arithmetic(_: Any) -> Any:
    return lambda left, right: left if isinstance(left, Pack) and left == right else None


def _lower_arithmetic(instruction: str) -> Any:
    return lambda context, builder, signature, arguments: getattr(builder, instruction)(*arguments, flags=("contract",))


for _symbol, _instruction in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    lower_builtin(_symbol, Pack, Pack)(_lower_arithmetic(_instruction))
