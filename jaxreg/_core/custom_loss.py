"""A user's function as a loss."""

from collections.abc import Callable

import jax

from .._runtime.messages import InputError
from .._runtime.pytrees import static
from .._runtime.user_code import UserCode
from .loss import Loss

LossLike = Loss | Callable[[jax.Array, jax.Array], jax.Array]


class CustomLoss(Loss):
    """A user's `function(linear_prediction, y)`, differentiated automatically."""

    user: UserCode = static()

    def __call__(self, linear: jax.Array, y: jax.Array) -> jax.Array:
        # One target at a time, so that the function always sees two vectors.
        values = jax.vmap(self.user.code, in_axes=1, out_axes=-1)(linear, y)
        if values.shape != linear.shape:
            raise InputError("A loss function must return one value for each row, not their sum.")
        return values.astype(linear.dtype)

    @property
    def name(self) -> str:
        return getattr(self.user.code, "__name__", "function")


def as_loss(loss: object) -> Loss:
    if isinstance(loss, Loss):
        return loss.refreshed()
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(
            f"loss must be an instance such as jaxreg.Squared(), or a function "
            f"f(linear_prediction, y), not {loss!r}."
        )
    return CustomLoss(UserCode(loss)).refreshed()
