"""What stands in a loaded model for the user's own code, which a file never holds."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Self

import jax

from ..._core.custom_loss import CustomLoss
from ..._core.loss import Loss
from ..._runtime.pytrees import static


@dataclass(frozen=True)
class UnsavedFunction:
    """A schedule or an optimizer."""

    description: str

    @classmethod
    def of(cls, function: Any) -> Self:
        return cls(_name(getattr(function, "update", function)).split(".<locals>")[0])

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"A file holds no code, so this model lacks its optimizer or schedule "
            f"({self.description!r}). To resume, pass the same solver=GradientDescent(...) again."
        )


class UnsavedLoss(Loss):
    description: str = static()
    has_link: bool = static()
    """Whether the loss had a `mean` of its own, without which there is no prediction."""

    @classmethod
    def of(cls, loss: Loss) -> Self:
        name = _name(loss.user.code if isinstance(loss, CustomLoss) else loss)
        return cls(name, type(loss).mean is not Loss.mean)

    def __call__(self, linear: jax.Array, y: jax.Array) -> NoReturn:
        self._refuse()

    def gradient(self, linear: jax.Array, y: jax.Array) -> NoReturn:
        self._refuse()

    def mean(self, linear: jax.Array) -> jax.Array:
        return self._refuse() if self.has_link else linear

    @property
    def name(self) -> str:
        return self.description

    def refreshed(self) -> Self:
        return self

    def _refuse(self) -> NoReturn:
        raise ValueError(
            f"A file holds no code, so this model lacks its loss ({self.description!r}). Pass it "
            f"again in Python, as in jaxreg.load(path, loss=...)."
        )


def _name(code: Any) -> str:
    """Never its repr, which could show the data that it closes over."""
    while isinstance(code, partial):
        code = code.func
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}.{named.__qualname__}"
