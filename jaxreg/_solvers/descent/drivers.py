"""Running a course to its end: inside compiled code, or from Python, which can be interrupted."""

import math
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._core.rows import Rows
from .feeds import BufferedFeed, Prefetcher, within_reach
from .legs import Course, Progress, Records, slot_of, take_leg, take_legs, written
from .sources import has_quadratic
from .tuning import tuning

_SLICE_SECONDS = 0.2
"""How long compiled code may run before Python gets to see a Ctrl-C."""
_QUIET_SECONDS = 1.0
"""How long a run goes on before it shows a progress bar."""
_SHORT_SPAN = 256
_LEGS_AHEAD = 2

Stretch = tuple[Progress, int, Records]


def _capacity(course: Course, cells: int, epoch: int) -> int:
    """A power of two, so that few programs serve all runs."""
    method, most = course.method, tuning().leg_steps
    if course.sampler is not None:
        row = method.problem.n_features - len(method.problem.goal.levels) + 2
        most = min(most, max(cells // (course.sampler.batch_size * row), 1))
        most = 1 << round(math.log2(most))
    if course.validating:
        most = min(most, course.every)
    if method.reviews and epoch < most:
        most = min(most, 16 ** math.ceil(math.log2(epoch) / 4))
    return most


def run_traced(
    course: Course,
    progress: Progress,
    step: jax.Array,
    steps: Any,
    most: int,
    earlier: Records,
    rows: Rows,
    validation: Rows | None,
) -> tuple[Progress, jax.Array, Records]:
    """Take `steps`, at most `most`. The records have a fixed length, and are NaN after the end."""
    end, every = step + steps, course.every
    cells = max(tuning().traced_leg_cells, rows.most_rows * rows.n_features // 64)
    capacity = min(_capacity(course, min(cells, tuning().leg_cells), course.epoch), max(most, 1))
    span = most
    if course.reversible:
        periods = [every] * course.validating + [course.epoch] * course.method.reviews
        n_legs = -(-most // capacity) + sum(most // period + 1 for period in periods)
        even = not periods and most > 0
        if even:  # Legs of one length need no mask, if a length near the best divides the run.
            lengths = range(capacity, capacity // 2, -1)
            capacity = next((size for size in lengths if most % size == 0), capacity)
            n_legs, even = -(-most // capacity), most % capacity == 0
        course = replace(course, capacity=capacity, even=even)
    else:
        course, n_legs = replace(course, capacity=capacity), None
        span = min(most, max(capacity, _SHORT_SPAN))

    def stretch(carry: Any) -> Any:
        progress, step, tape = carry
        progress, reached, fresh = take_legs(
            course, progress, step, jnp.minimum(end, step + span), rows, validation, span, n_legs
        )
        return progress, reached, written(tape, fresh, slot_of(step, every))

    length = len(earlier.loss) + slot_of(most, every)
    room = length + slot_of(span, every) * (span < most) + slot_of(capacity, every) + 1
    blank = jnp.full(room - len(earlier.loss), jnp.nan, earlier.loss.dtype)
    tape = jax.tree.map(lambda records: jnp.concatenate([records, blank]), earlier)
    if span == most:
        progress, step, tape = stretch((progress, step, tape))
    else:  # Under vmap, a loop copies all that it carries, so the long records get the outer one.
        progress, step, tape = lax.while_loop(
            lambda carry: (carry[1] < end) & ~carry[0].stopped, stretch, (progress, step, tape)
        )
    return progress, step, jax.tree.map(lambda records: records[:length], tape)


def run_eagerly(
    course: Course,
    progress: Progress,
    step: int,
    steps: int,
    earlier: Records,
    rows: Rows,
    validation: Rows | None,
) -> Stretch:
    """Take at most `steps`. The records end where the run does."""
    kept = [jax.tree.map(lambda a: np.asarray(a)[: slot_of(step, course.every)], earlier)]
    first, began, bar = step, time.monotonic(), None
    with ExitStack() as stack:
        stretches = _stretches(course, progress, step, step + steps, rows, validation)
        for stretch in stack.enter_context(closing(stretches)):  # type: ignore[type-var]
            progress, step, records = stretch
            kept.append(records)
            if bar is None and time.monotonic() - began > _QUIET_SECONDS and _at_terminal():
                from tqdm import tqdm

                bar = stack.enter_context(
                    tqdm(total=steps, initial=step - first, unit="step", leave=False)
                )
            if bar is not None:
                if len(records.loss):
                    bar.set_postfix(loss=f"{records.loss[-1]:.6g}", refresh=False)
                bar.update(step - first - bar.n)
            if not course.method.anchors and not np.isfinite(progress.state.theta).all():
                break
    return progress, step, jax.tree.map(lambda *parts: np.concatenate(parts), *kept)


def _at_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _stretches(
    course: Course, progress: Progress, step: int, end: int, rows: Rows, validation: Rows | None
) -> Iterator[Stretch]:
    needs_rows = course.sampler is not None or not has_quadratic(course.method.problem)
    near = within_reach(rows) if needs_rows else None
    held_out = None if validation is None else within_reach(validation)
    if (needs_rows and near is None) or (course.validating and held_out is None):
        return _driven(course, progress, step, end, rows, validation)
    return _in_slices(course, progress, step, end, near, held_out, rows.n_rows * needs_rows)


def _in_slices(
    course: Course, progress: Progress, step: int, end: int, rows: Any, validation: Any, n_rows: int
) -> Iterator[Stretch]:
    """Compiled stretches, which grow until each takes a fair slice of time."""
    capacity = _capacity(course, tuning().leg_cells, course.epoch)
    course, span = replace(course, capacity=capacity), 4 * tuning().leg_steps
    p = course.method.problem.n_features + 1
    touched = (n_rows or p) if course.sampler is None else course.sampler.batch_size
    touched += validation.n_rows // course.every if course.validating else 0
    length = int(np.clip(2**24 // (p * int(touched)), 1, span))
    while step < end:
        began, until = time.monotonic(), np.int32(min(end, step + length))
        progress, reached, tape = take_legs(
            course, progress, np.int32(step), until, rows, validation, span
        )
        count = slot_of(int(reached), course.every) - slot_of(step, course.every)
        step = int(reached)
        yield (
            progress,
            step,
            Records(*(a if a is None else np.array(np.asarray(a)[:count]) for a in tape)),
        )
        if _has_stopped(course, progress):
            return
        growth = min(_SLICE_SECONDS / (time.monotonic() - began + 1e-6), 8)
        length = int(np.clip(length * growth, 1, span))


def _driven(
    course: Course, progress: Progress, step: int, end: int, rows: Rows, validation: Rows | None
) -> Iterator[Stretch]:
    """One leg at a time, for rows that compiled code cannot reach."""
    capacity = _capacity(course, tuning().fetched_leg_cells, course.epoch)
    if course.sampler is None and not has_quadratic(course.method.problem):
        capacity = 1
    course, every = replace(course, capacity=capacity), course.every

    def following(step: int) -> int | None:
        step += course.leg_length(step, end)
        return step if step < end else None

    with ExitStack() as stack:
        sampler = course.sampler
        feed: Any = sampler and (
            Prefetcher(sampler, rows, capacity, following)
            if hasattr(rows, "take")
            else BufferedFeed(sampler, rows, capacity)
        )
        if feed is not None:
            stack.callback(feed.close)
        # Legs are queued a little ahead of the one reported, so that the device never waits.
        queued: deque[tuple[Progress, int, int, Records]] = deque()
        while step < end or queued:
            if step < end:
                progress, count, fresh = take_leg(
                    course, progress, step, end, rows, validation, feed
                )
                queued.append((progress, step, count, fresh))
                step += count
                if len(queued) <= _LEGS_AHEAD and feed is not None and not course.may_stop:
                    continue
            reached, first, count, (losses, watched) = queued.popleft()
            losses = np.array(np.asarray(losses)[-first % every : count : every])
            watched = None if watched is None else np.asarray(watched)[None][: len(losses)]
            yield reached, first + count, Records(losses, watched)
            if _has_stopped(course, reached):
                return


def _has_stopped(course: Course, progress: Progress) -> bool:
    return course.may_stop and (bool(progress.converged) or bool(progress.impatient))
