"""`compiled`: `jax.jit`, with programs that are kept on disk and bounded in memory.

JAX keeps each program for as long as its function lives, and each takes hundreds of the 65,000
memory maps that Linux allows. So here every program has a function of its own, which is dropped
when it has not been used for long. No setting or cache of JAX's is touched.
"""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np

from . import store
from .forks import note_start
from .modes import on_cpu
from .notice import waiting_for_the_compiler

MOST_BYTES = 24 << 20
"""The size of the programs in memory. On a CPU, each megabyte takes some 600 memory maps."""
_JIT_BYTES = 48 << 10
"""What is counted for each function in a program that is left to `jax.jit`."""


_ON_CPU: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
"""Or the widest vectors that the processor has."""
_ONE_CORE: dict[str, Any] = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
_IN_HASTE: dict[str, Any] = {"xla_backend_optimization_level": 1}


class _Program(NamedTuple):
    call: Callable[..., Any]
    """Takes the leaves of the arguments."""
    size: int


_programs: OrderedDict[Hashable, _Program] = OrderedDict()
"""The one that was used last comes last."""
_WHERE: dict[type, str] = {}
"""For each type of leaf. Asking `isinstance` each time would double the cost of a call."""
_making = threading.RLock()
_calls = SimpleNamespace(count=0)
_is_hasty = ContextVar("is_hasty", default=False)


def compiled[**P, T](
    function: Callable[P, T],
    static: tuple[int, ...] = (),
    one_core: bool = False,
    donates: bool = False,
) -> Callable[P, T]:
    """`function`, compiled for the shapes of its arguments and the values of the `static` ones.

    It must be defined at module level and read no variable, as it is known on disk by its name.
    With `one_core`, the caller runs it on every core at once, so XLA must not share out its work.
    With `donates`, the result takes over the memory of the argument after the static ones.
    """

    @functools.wraps(function)
    def call(*args: Any) -> T:
        fixed = tuple(args[i] for i in static)
        leaves, tree = jax.tree.flatten([None if i in static else a for i, a in enumerate(args)])
        kinds, is_plain = _kinds(leaves)
        key = function, fixed, tree, kinds, _is_hasty.get(), is_plain, _modes()
        _calls.count += 1
        if (program := _programs.get(key)) is not None:
            _touch(key)
            return program.call(*leaves)
        own = _of_leaves(function, static, fixed, tree)
        if is_plain and not key[-1][-1]:
            given_up = len(jax.tree.leaves(args[len(static)])) if donates else 0
            with _making:
                program = _programs.get(key) or _make(key, own, leaves, one_core, given_up)
                _keep(key, program)
            return program.call(*leaves)
        # JAX may compile it or not, and does not tell. Its size follows the calls within it.
        jitted, before = jax.jit(own), _calls.count
        result = jitted(*leaves)
        _keep(key, _Program(jitted, _JIT_BYTES * (1 + _calls.count - before)))
        return result

    return call  # type: ignore[return-value]


def compiled_for[**P, T](
    *static: int, one_core: bool = False, donates: bool = False
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """`compiled` as a decorator, with the positions of the static arguments."""
    return functools.partial(compiled, static=static, one_core=one_core, donates=donates)


@contextmanager
def compiling_in_haste() -> Iterator[None]:
    """For work so small that compiling it well would take longer than running it ever will."""
    token = _is_hasty.set(on_cpu())
    try:
        yield
    finally:
        _is_hasty.reset(token)


def forget_programs() -> None:
    _programs.clear()


def _kinds(leaves: list[Any]) -> tuple[tuple, bool]:
    """Each leaf's type, and whether all are concrete and on the host or the first device."""
    kinds: list[Any] = []
    is_plain, home = True, _home()
    for leaf in leaves:
        if (where := _WHERE.get(type(leaf))) is None:
            where = _WHERE[type(leaf)] = _where(leaf)
        if where == "host":
            kinds.append((leaf.shape, leaf.dtype, False))
        elif where == "device":
            is_plain = is_plain and leaf.sharding == home
            kinds.append((leaf.shape, leaf.dtype, leaf.weak_type))
        elif where == "trace":
            is_plain = False
            kinds.append((leaf.shape, leaf.dtype))
        else:
            kinds.append(type(leaf))
    return tuple(kinds), is_plain


def _where(leaf: Any) -> str:
    if isinstance(leaf, np.ndarray | np.generic):
        return "host"
    return (
        "trace"
        if isinstance(leaf, jax.core.Tracer)
        else "device"
        if isinstance(leaf, jax.Array)
        else "python"
    )


@functools.cache
def _home() -> jax.sharding.Sharding:
    note_start()
    with jax.core.eval_context():
        return jax.device_put(np.int32(0), jax.local_devices()[0]).sharding


def _modes() -> tuple:
    """Whether float64 is on, and whether the user has chosen how or where JAX runs."""
    config: Any = jax.config
    chosen = config.jax_default_device is not None or config.jax_disable_jit
    return config.jax_enable_x64, chosen or not jax.sharding.get_abstract_mesh().empty


def _of_leaves[T](
    function: Callable[..., T], static: tuple, fixed: tuple, tree: Any
) -> Callable[..., T]:
    def of_leaves(*leaves: Any) -> T:
        args = tree.unflatten(leaves)
        for position, value in zip(static, fixed, strict=True):
            args[position] = value
        return function(*args)

    of_leaves.__name__ = function.__name__
    return of_leaves


def _make(
    key: tuple, function: Callable[..., Any], leaves: list[Any], one_core: bool, given_up: int
) -> _Program:
    original, *signature, _, _ = key
    name = store.name_of((original.__module__, original.__qualname__, signature))
    if found := store.load(name):
        return _Program(*found)
    # A CPU always multiplies at full precision, but XLA takes slower code if it is asked to.
    precision = jax.default_matmul_precision("default") if on_cpu() else nullcontext()
    with waiting_for_the_compiler():
        with precision, jax.core.eval_context():
            lowered = jax.jit(function, donate_argnums=range(given_up)).lower(*leaves)
        options = (_IN_HASTE if signature[-1] else _ON_CPU) | (_ONE_CORE if one_core else {})
        program = lowered.compile(options if on_cpu() else None)
    return _Program(program, store.save(name, program))


def _touch(key: Hashable) -> None:
    try:  # noqa: SIM105 (`suppress` would take as long as the rest of a call.)
        _programs.move_to_end(key)
    except KeyError:  # Another thread has just dropped it.
        pass


def _keep(key: Hashable, program: _Program) -> None:
    with _making:
        _programs[key] = program
        size = sum(kept.size for kept in list(_programs.values()))
        while size > MOST_BYTES and len(_programs) > 1:
            size -= _programs.popitem(last=False)[1].size
