"""Compiled programs on disk, in a private folder of bounded size. Any failure costs only time.

An entry's name is a hash of all that its code depends on. Loading one runs it, so the folder must
be the user's own. A program holds shapes and no data; one with the user's code in it is not kept.
"""

import copyreg
import hashlib
import io
import itertools
import os
import pickle
import platform
import secrets
import sys
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from .messages import warn
from .user_code import UserCode

MOST_BYTES = 64 << 20
_USUAL_BYTES = 256 << 10
_TRUSTED = {"builtins", "jax", "jaxlib", "jaxreg", "ml_dtypes", "numpy", "optax"}
"""Packages whose code is the same wherever their version is."""


def _usual_layout() -> Any:
    return getattr(jax.core.ShapedArray((), np.float32), "layout", None)


# An array's type names its layout, by an object that is equal only to itself. With a
# copy of that, the results of a loaded program could never again enter a loop.
if (_layout := _usual_layout()) is not None and pickle.loads(pickle.dumps(_layout)) != _layout:
    copyreg.pickle(type(_layout), lambda _: (_usual_layout, ()))


def name_of(signature: Any) -> Path | None:
    """Where the program of this signature belongs, or None if it is not to be kept."""
    if (folder := _folder(os.environ.get("JAXREG_CACHE", ""))) is None:
        return None
    describer = _Describer(text := io.BytesIO())
    describer.fast = True  # So that equal signatures give equal bytes.
    try:
        describer.dump(
            (signature, _machine(), os.environ.get("XLA_FLAGS"), repr(jax.config.values))
        )
    except _UsersCode:
        return None
    return folder / hashlib.sha256(text.getvalue()).hexdigest()


def load(path: Path | None) -> tuple[jax.stages.Compiled, int] | None:
    """The program and its size, unless it is absent or damaged."""
    if path is None:
        return None
    try:
        content = path.read_bytes()
        if content[:32] != _checksum(path, content[32:]):
            return None
        parts = pickle.loads(zlib.decompress(content[32:]))
        if b"lapack" in parts[0]:
            _set_up_lapack()
        devices = jax.local_devices()[:1]
        program = serialize_executable.deserialize_and_load(
            parts[0], parts[1], parts[2], execution_devices=devices
        )
    except Exception:
        return None
    with suppress(OSError):
        path.touch()
    return program, len(parts[0])


def save(path: Path | None, program: jax.stages.Compiled) -> int:
    """Keep the program if that can be done, and give its size."""
    try:
        parts = serialize_executable.serialize(program)
    except Exception:  # As with a callback in a user's loss.
        return _USUAL_BYTES
    # A program that JAX's own cache supplied lacks its machine code when it is written again.
    if path is not None and not jax.config.jax_compilation_cache_dir:
        with suppress(OSError, pickle.PicklingError):
            _write(path, zlib.compress(pickle.dumps(parts), 1))
            _make_room(path.parent)
    return len(parts[0])


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(f".{secrets.token_hex(6)}")
    try:
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)  # It may have been deleted.
        path.parent.mkdir(0o700, exist_ok=True)
        draft.write_bytes(_checksum(path, content) + content)
        draft.chmod(0o600)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _make_room(folder: Path) -> None:
    """Delete the entries that were used longest ago, and in time what a kill left behind."""
    with os.scandir(folder) as listed:
        entries = [(entry.stat(), entry.path) for entry in listed]
    size = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        if (size := size + status.st_size) > MOST_BYTES:
            os.unlink(path)


@cache
def _folder(chosen: str) -> Path | None:
    if chosen.lower() in ("off", "0", "false", "no"):
        return None
    import platformdirs

    home = Path(chosen or platformdirs.user_cache_dir("jaxreg", appauthor=False)).expanduser()
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        (folder := home.absolute() / "programs").mkdir(0o700, exist_ok=True)
        if _is_private(home) and _is_private(folder):
            return folder
    except OSError:  # With a read-only home, a first call is only slower.
        return None
    warn(
        UserWarning(
            f"Others can write to {home}, so compiled programs are not kept there. Set "
            f"JAXREG_CACHE to a folder of your own, or to off."
        )
    )
    return None


def _is_private(folder: Path) -> bool:
    if not hasattr(os, "getuid"):  # Windows keeps a user's folders private by other means.
        return True
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


class _UsersCode(Exception):
    pass


class _Describer(pickle.Pickler):
    """Writes each class and function as its name and version, and refuses any that has none."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, UserCode):
            return ("code", [value.code])
        if not isinstance(value, type | FunctionType):
            return None
        package = str(value.__module__).partition(".")[0]
        if package not in _TRUSTED or "<" in value.__qualname__:
            raise _UsersCode
        version = getattr(sys.modules[package], "__version__", "") if package == "optax" else ""
        return f"{value.__module__}.{value.__qualname__} {version}"


@cache
def _machine() -> tuple:
    """This package's source, the libraries' versions, the processor and the device."""
    source = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(file.read_bytes())
    device = jax.local_devices()[0]
    versions = jax.__version__, jaxlib.__version__, np.__version__, sys.version
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (
        source.digest(),
        versions,
        _processor(),
        cores,
        device.device_kind,
        device.id,
        device.client.platform_version,
    )


def _processor() -> str:
    """Its model and instructions. Where those are not to be had, the machine's name stands in."""
    with suppress(OSError), open("/proc/cpuinfo") as file:
        facts = ("model", "flags", "Features", "CPU implementer", "CPU part")
        lines = iter(file.readline, "\n")
        if described := "".join(
            line for line in itertools.takewhile(bool, lines) if line.startswith(facts)
        ):
            return described
    return f"{platform.machine()} {platform.processor()} {platform.node()}"


@cache
def _set_up_lapack() -> None:
    """JAX does so on lowering a factorisation. A loaded one that ran before that would crash."""
    with jax.core.eval_context():
        jax.jit(jax.lax.linalg.cholesky).lower(np.ones((1, 1), np.float32))
