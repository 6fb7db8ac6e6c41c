"""Holds our functions to their jaxtyping annotations while the tests run. mypy checks the rest.

jaxtyping's own import hook wraps every function, arrays or not, and has every library that ours
import compiled to bytecode a second time. This one wraps only what has shapes.
"""

import ast
import dataclasses
import functools
import inspect
import sys
import typing
from importlib.machinery import PathFinder, SourceFileLoader

import jax
import jaxtyping
import numpy as np
import typeguard

PACKAGES = {"fewshot_jax", "hsnet_jax", "taft_jax", "vat_jax"}


def install():
    early = PACKAGES & sys.modules.keys()
    assert not early, f"{early} would go unchecked, having been imported already."
    sys.meta_path.insert(0, _Finder)
    typeguard.checker_lookup_functions.insert(0, _checker)


def checked(function):
    hints = {name: hint for name, hint in function.__annotations__.items() if _has_shapes(hint)}
    if not hints:
        return function
    signature, owner = inspect.signature(function), f"{function.__module__}:{function.__qualname__}"
    for name, parameter in signature.parameters.items():
        if name in hints and parameter.kind is parameter.VAR_POSITIONAL:
            hints[name] = tuple[hints[name], ...]
        elif name in hints and parameter.kind is parameter.VAR_KEYWORD:
            hints[name] = dict[str, hints[name]]

    @functools.wraps(function)
    def call(*args, **kwargs):
        __tracebackhide__ = True
        with jaxtyping.jaxtyped("context"):  # In which an axis's name stands for one size.
            _check(signature.bind(*args, **kwargs).arguments, hints, owner)
            result = function(*args, **kwargs)
            _check({"return": result}, hints, owner)
        return result

    return call


class _Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name.partition(".")[0] in PACKAGES else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, name):
        """Makes `checked` every function's first decorator. No bytecode is kept of that."""
        tree = ast.parse(self.get_source(name))
        for function in [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]:
            decorator = ast.parse(f"__import__('sys').modules[{__name__!r}].checked").body[0].value
            function.decorator_list.append(ast.increment_lineno(decorator, function.lineno - 1))
        return compile(tree, self.path, "exec")


def _check(values, hints, owner):
    every = typeguard.CollectionCheckStrategy.ALL_ITEMS
    for name, value in values.items():
        try:
            if name in hints and _is_array(hints[name]):  # The usual case, kept quick.
                _check_array(value, hints[name])
            elif name in hints:
                typeguard.check_type(value, hints[name], collection_check_strategy=every)
        except typeguard.TypeCheckError as error:
            error.append_path_element(f"{name} of {owner}")
            raise


def _checker(hint, *_):
    return _check_array if _is_array(hint) else _check_record if _shaped_fields(hint) else None


def _check_array(value, hint, *_):
    if isinstance(value, np.generic):  # What NumPy gives for an array without axes.
        value = np.asarray(value)
    if fault := _admitting_numpy(hint).__instancecheck_str__(value):
        raise typeguard.TypeCheckError(f"is not {hint.dtype.__name__} {hint.dim_str!r}: {fault}")


@functools.cache
def _admitting_numpy(hint):
    """JAX takes NumPy's arrays wherever it takes its own."""
    return hint.dtype[typing.Any, hint.dim_str] if hint.array_type is jax.Array else hint


def _check_record(value, hint, *_):
    if not isinstance(value, hint):
        raise typeguard.TypeCheckError(f"is not a {hint.__name__}")
    fields = _shaped_fields(hint)
    with jaxtyping.jaxtyped("context"):  # A record's axes are its own.
        _check({name: getattr(value, name) for name in fields}, fields, hint.__name__)


def _is_array(hint):
    return isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray)


def _has_shapes(hint):
    return _is_array(hint) or _shaped_fields(hint) or any(map(_has_shapes, typing.get_args(hint)))


def _shaped_fields(hint):
    is_record = dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")
    return _of_record(hint) if is_record and isinstance(hint, type) else {}


@functools.cache
def _of_record(record):
    return {name: hint for name, hint in record.__annotations__.items() if _has_shapes(hint)}
