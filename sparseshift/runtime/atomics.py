"""What threads need to share one kernel: atomic counters in an int64 array, and control of their own core."""

import platform
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from sparseshift.runtime.simd import element_pointer, intrinsic

_INT32 = ir.IntType(32)
_X86 = platform.machine().lower() in ("x86_64", "amd64")

FLUSH_DENORMALS = 0x8040
"""The bits of the x86 floating-point mode that treat denormal numbers, which are very slow there, as zero."""


@intrinsic
def atomic_read(_: Any, array: Any, index: Any) -> Any:
    """``array[index]``, along with all that its writer wrote before."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature, arguments)
        return builder.load_atomic(pointer, "acquire", 8, typ=ir.IntType(64))

    return types.int64(array, index), emit


@intrinsic
def atomic_increment(_: Any, array: Any, index: Any) -> Any:
    """Add one to ``array[index]`` and return the new value."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        one = ir.IntType(64)(1)
        pointer = element_pointer(context, builder, signature, arguments)
        return builder.add(builder.atomic_rmw("add", pointer, one, "acq_rel"), one)

    return types.int64(array, index), emit


@intrinsic
def atomic_swap(_: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    """Set ``array[index]`` to `new` if it is `old`, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(pointer, arguments[2], arguments[3], "acq_rel", "acquire"), 1)

    return types.boolean(array, index, types.int64, types.int64), emit


@intrinsic
def yield_core(_: Any) -> Any:
    """Let another thread run on this core."""

    def emit(context: Any, builder: Any, *_: Any) -> None:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(_INT32, []), name), [])

    return types.void(), emit


@intrinsic
def change_float_mode(_: Any, keep: Any, add: Any) -> Any:
    """Set this thread's floating-point mode to ``mode & keep | add`` and return the old one. Only x86 needs it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not _X86:
            return _INT32(0)
        slot = cgutils.alloca_once(builder, _INT32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        address = [builder.bitcast(slot, cgutils.voidptr_t)]
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.stmxcsr"), address)
        old = builder.load(slot)
        builder.store(builder.or_(builder.and_(old, arguments[0]), arguments[1]), slot)
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.ldmxcsr"), address)
        return old

    return types.int32(types.int32, types.int32), emit
