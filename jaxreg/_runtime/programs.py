"""`compiled`: `jax.jit`, with programs that are kept on disk and bounded in memory.

JAX keeps each program for as long as its function lives, and each takes hundreds of the 65,000
memory maps that Linux allows. So here every program has a function of its own, which is dropped
when it has not been used for long. No setting or cache of JAX's is touched.
"""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np

from . import store
from .forks import note_start
from .modes import on_cpu
from .notice import waiting_for_the_compiler

P = ParamSpec("P")
T = TypeVar("T")

MOST_BYTES = 24 << 20
"""The size of the programs in memory. On a CPU, each megabyte takes some 600 memory maps."""
_JIT_BYTES = 48 << 10
"""What is counted for a function that JAX traces by itself, mostly as part of another."""


class _Program(NamedTuple):
    call: Callable[..., Any]
    """Takes the leaves of the arguments."""
    size: int


_programs: OrderedDict[Hashable, _Program] = OrderedDict()
"""The one that was used last comes last."""
_making = threading.RLock()


def compiled(function: Callable[P, T], static: tuple[int, ...] = ()) -> Callable[P, T]:
    """`function`, compiled for the shapes of its arguments and the values of the `static` ones.

    It must be defined at module level and read no variable, as it is known on disk by its name.
    """

    @functools.wraps(function)
    def call(*args: Any) -> T:
        fixed = tuple(args[i] for i in static)
        leaves, tree = jax.tree.flatten([None if i in static else a for i, a in enumerate(args)])
        kinds, is_plain = _kinds(leaves)
        key = function, fixed, tree, kinds, is_plain, _modes()
        if (program := _programs.get(key)) is None:
            with _making:
                program = _programs.get(key) or _make(
                    key, _of_leaves(function, static, fixed, tree), leaves
                )
                _keep(key, program)
        else:
            _touch(key)
        return program.call(*leaves)

    return call  # type: ignore[return-value]


def compiled_for(*static: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`compiled` as a decorator, with the positions of the static arguments."""
    return functools.partial(compiled, static=static)


def forget_programs() -> None:
    _programs.clear()


def _kinds(leaves: list[Any]) -> tuple[tuple, bool]:
    """Each leaf's type, and whether all are concrete and on the host or the first device."""
    kinds: list[Any] = []
    is_plain, home = True, _home()
    for leaf in leaves:
        if isinstance(leaf, np.ndarray | np.generic):
            kinds.append((leaf.shape, leaf.dtype, False))
        elif not isinstance(leaf, jax.Array):
            kinds.append(type(leaf))
        elif isinstance(leaf, jax.core.Tracer):
            is_plain = False
            kinds.append((leaf.shape, leaf.dtype))
        else:
            is_plain = is_plain and leaf.sharding == home
            kinds.append((leaf.shape, leaf.dtype, leaf.weak_type))
    return tuple(kinds), is_plain


@functools.cache
def _home() -> jax.sharding.Sharding:
    note_start()
    return jax.device_put(0, jax.local_devices()[0]).sharding


def _modes() -> tuple:
    """Whether float64 is on, and whether the user has chosen how or where JAX runs."""
    config: Any = jax.config
    chosen = config.jax_default_device is not None or config.jax_disable_jit
    return config.jax_enable_x64, chosen or not jax.sharding.get_abstract_mesh().empty


def _of_leaves(
    function: Callable[..., T], static: tuple, fixed: tuple, tree: Any
) -> Callable[..., T]:
    def of_leaves(*leaves: Any) -> T:
        args = tree.unflatten(leaves)
        for position, value in zip(static, fixed, strict=True):
            args[position] = value
        return function(*args)

    of_leaves.__name__ = function.__name__
    return of_leaves


def _make(key: tuple, function: Callable[..., Any], leaves: list[Any]) -> _Program:
    original, *signature, is_plain, (_, is_chosen) = key
    if is_chosen or not is_plain:
        return _Program(jax.jit(function), _JIT_BYTES)
    name = store.name_of((original.__module__, original.__qualname__, signature))
    if found := store.load(name):
        return _Program(*found)
    # A CPU always multiplies at full precision, but jax 0.12 takes slower code if it is asked to.
    precision = jax.default_matmul_precision("default") if on_cpu() else nullcontext()
    with waiting_for_the_compiler():
        with precision, jax.core.eval_context():
            lowered = jax.jit(function).lower(*leaves)
        program = lowered.compile()
    return _Program(program, store.save(name, program))


def _touch(key: Hashable) -> None:
    try:  # noqa: SIM105 (`suppress` would take as long as the rest of a call.)
        _programs.move_to_end(key)
    except KeyError:  # Another thread has just dropped it.
        pass


def _keep(key: Hashable, program: _Program) -> None:
    _programs[key] = program
    size = sum(kept.size for kept in list(_programs.values()))
    while size > MOST_BYTES and len(_programs) > 1:
        size -= _programs.popitem(last=False)[1].size
