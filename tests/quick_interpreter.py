"""Spares Triton's interpreter the work that changes no result, which is about half of its time."""

from dataclasses import replace
from functools import cache

from triton.runtime import interpreter


def hasten():
    builder = interpreter.interpreter_builder
    # It works out whether each integer operation overflows, and then asserts that only when debugging.
    builder.options = replace(builder.options, sanitize_overflow=builder.options.debug)
    interpreter._get_np_dtype = _by_name(interpreter._get_np_dtype)
    _patch_once_in_a_launch()


def _by_name(numpy_type_of):
    """It builds a table of every type at each call."""
    known = {}

    def cached(dtype):
        if (name := str(dtype)) not in known:
            known[name] = numpy_type_of(dtype)
        return known[name]

    return cached


def _patch_once_in_a_launch():
    """It patches the whole language again at each call of a device function."""
    patch, launch = cache(interpreter._patch_lang), interpreter.GridExecutor.__call__

    def launch_afresh(*arguments, **options):
        patch.cache_clear()
        return launch(*arguments, **options)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch, launch_afresh
