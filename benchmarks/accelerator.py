"""Rows for a GPU or TPU. The data is generated on the device, and peers share its memory."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg

from .descent import RECIPE, recipe_expected, recipe_over_seeds, standardized
from .trials import SEED, Row, Trial, rows_at

_CHUNK = 500_000


@jax.jit(static_argnums=(0, 1))
def _generate(n, p, mean):
    keys = jax.random.split(jax.random.key(SEED), 3)
    X = jax.random.normal(keys[0], (n, p))
    signal = (X * jax.random.normal(keys[1], (p,))).sum(axis=1) / p**0.5
    return X + mean, signal + mean + jax.random.normal(keys[2], (n,)) / 2


def _reference(X, y):
    """Normal equations, summed in float64 a chunk at a time: on the device, unless it is a TPU."""
    xp, total = np if jax.default_backend() == "tpu" else jnp, 0
    with jax.enable_x64(True):
        for start in range(0, len(X), _CHUNK):
            x, t = (
                xp.asarray(jax.lax.dynamic_slice_in_dim(a, start, _CHUNK), float) for a in (X, y)
            )
            A = xp.column_stack([x, xp.ones_like(t), t])
            total += np.asarray(A.T @ A)
    return np.linalg.solve(total[:-1, :-1], total[:-1, -1])[:-1]


def _torch(*arrays):
    import torch

    return torch, *map(torch.from_dlpack, arrays)


def least_squares(size):
    X, y = _generate(rows_at(200, size, 1) * _CHUNK, 32, 3.0)

    def normal_equations(xp, X, y):
        centred = X - X.mean(0)
        return xp.linalg.solve(centred.T @ centred, centred.T @ (y - y.mean())).tolist()

    def in_blocks():
        """One long float32 sum loses three digits, which sums of blocks keep."""
        torch, A, b = _torch(X, y)
        A, b = (A - A.mean(0)).view(-1, 4000, 32), (b - b.mean()).view(-1, 4000, 1)
        return torch.linalg.solve((A.mT @ A).sum(0), (A.mT @ b).sum(0))[:, 0].tolist()

    def cupy():
        import cupy

        _torch()[0].cuda.empty_cache()
        return normal_equations(cupy, *map(cupy.from_dlpack, (X, y)))

    def lstsq():
        torch, A, b = _torch(X, y)
        torch.cuda.empty_cache()
        return torch.linalg.lstsq(A - A.mean(0), (b - b.mean())[:, None])[0][:, 0].tolist()

    peers = {
        "PyTorch normal equations": lambda: normal_equations(*_torch(X, y)),
        "PyTorch normal equations, in blocks": in_blocks,
        "torch.linalg.lstsq": lstsq,
        "CuPy normal equations": cupy,
    }
    ours = lambda: np.asarray(jaxreg.fit(X, y).coef)
    return Trial(ours, peers, _reference(X, y), 1e-4, "float32", X.nbytes, X.size * 33)


def epoch(size):
    X, y = _generate(rows_at(20, size, 1) * _CHUNK, 32, 0.0)
    solver = jaxreg.GradientDescent(0.01, batch_size=256, epochs=1)

    def loop():
        torch, A, b = _torch(X, y)
        coef, intercept = torch.zeros(32, device=A.device), torch.zeros((), device=A.device)
        for batch in torch.randperm(len(A), device=A.device).split(256):
            x = A[batch]
            residual = x @ coef + intercept - b[batch]
            coef.addmv_(x.T, residual, alpha=-0.01 / 256)
            intercept.sub_(residual.sum(), alpha=0.01 / 256)
        return coef.tolist()

    ours = lambda: np.asarray(jaxreg.fit(X, y, solver=solver, key=SEED).coef)
    return Trial(ours, {"PyTorch loop": loop}, _reference(X, y), 0.05, "float32", X.nbytes)


def seeds(size):
    X, y = standardized(11, 3)
    count, batch = rows_at(4096, size, 8), RECIPE["batch_size"]

    @cache
    def on_device():
        return _torch(*(jnp.asarray(a, jnp.float32) for a in (np.c_[X, np.ones(11)], y)))

    def loop():
        torch, A, b = on_device()
        theta = torch.zeros(count, 4, device=A.device)
        for _ in range(RECIPE["steps"]):
            rows = torch.rand(count, 11, device=A.device).topk(batch).indices
            x = A[rows]
            residual = (x * theta[:, None]).sum(2) - b[rows]
            theta.sub_((x * residual[..., None]).sum(1), alpha=RECIPE["learning_rate"] / batch)
        return theta.mean(0)[:3].tolist()

    peers = {"batched PyTorch loop": loop}
    return Trial(recipe_over_seeds(X, y, count), peers, recipe_expected(X, y), 0.01, "float32")


ROWS = [
    Row("gpu-ols", "Least squares, 100M×32, float32", least_squares, accelerator=True),
    Row("gpu-epoch", "An epoch at batch 256, 10M×32", epoch, accelerator=True),
    Row("gpu-seeds", "4,096 seeds of the mini-batch recipe", seeds, accelerator=True),
]
