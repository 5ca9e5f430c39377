"""What the loop asks of a way of choosing steps."""

from typing import Any, ClassVar, Protocol

import jax

from ..._core.rows import Rows
from ..problem import Problem
from .gradients import Source
from .inner_loop import Group


class Method(Protocol):
    """A pytree. Its `state` is another, which has at least `theta`."""

    anchors: ClassVar[bool]
    """Whether each epoch opens with `begin`."""

    problem: Problem

    @property
    def reviews(self) -> bool:
        """Whether each epoch closes with `review`."""

    def start(self, theta: jax.Array) -> Any:
        """The state before the first step."""

    def current(self, state: Any) -> jax.Array:
        """The θ to report, if the run ended here."""

    def begin(self, state: Any, rows: Rows) -> Any:
        return state

    def advance(
        self, state: Any, source: Source | None, group: Group
    ) -> tuple[Any, jax.Array, Any]:
        """The state after the steps, the losses before each, and if the group is tracked, θ too.

        `source` is None where the method needs no rows.
        """

    def review(self, state: Any, rows: Rows) -> tuple[Any, jax.Array]:
        """The state for the next epoch, and whether to stop."""
