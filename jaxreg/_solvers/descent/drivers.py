"""Running a plan to its end: inside compiled code, or from Python, which can be interrupted."""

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

from ..._core.rows import Access, Rows
from ..._core.tuning import descent_tuning
from .loader import Prefetcher
from .loop import Plan, Progress, blank_records, take_group, take_groups
from .records import Records, slot_of, written

_SLICE_SECONDS = 0.2
"""How long compiled code may run before Python gets to see a Ctrl-C."""
_QUIET_SECONDS = 1.0
"""How long a run goes on before it shows a progress bar."""
_TRACKED_CELLS = 2**20
_SHORT_SPAN, _LONGEST_SPAN = 256, 2**16
_GROUPS_AHEAD = 1

Stretch = tuple[Progress, int, Records]


def _capacity(plan: Plan, rows: Rows, cells: int) -> int:
    """A power of two, so that few programs serve all runs."""
    method, epoch, most = (
        plan.method,
        plan.epoch,
        min(descent_tuning().group_steps, _most_tracked(plan)),
    )
    if plan.sampler is not None:
        most = min(most, max(cells // (plan.sampler.batch_size * (rows.row_cells + 2)), 1))
        most = 1 << round(math.log2(most))
    if plan.validating:
        most = min(most, plan.every)
    if method.reviews and epoch < most:
        most = min(most, 16 ** math.ceil(math.log2(epoch) / 4))
    return most


def _most_tracked(plan: Plan) -> int:
    """How many θ to hold at once, on their way to the path."""
    cells = math.prod(plan.method.problem.shape)
    return 1 << max(_TRACKED_CELLS // cells, 1).bit_length() - 1 if plan.track else 2**31


def run_traced(
    plan: Plan,
    progress: Progress,
    step: jax.Array,
    steps: Any,
    most: int,
    rows: Rows,
    validation: Rows | None,
) -> tuple[Progress, jax.Array, Records]:
    """Take `steps`, at most `most`. The records have a fixed length, and are NaN after the end."""
    end, every, base = step + steps, plan.every, slot_of(step, plan.every)
    cells = max(descent_tuning().traced_group_cells, rows.n_rows * rows.n_features // 64)
    capacity = min(_capacity(plan, rows, min(cells, descent_tuning().group_cells)), max(most, 1))
    span = most
    if plan.reversible:
        periods = [every] * plan.validating + [plan.epoch] * plan.method.reviews
        n_groups = -(-most // capacity) + sum(most // period + 1 for period in periods)
        even = not periods and most > 0
        if even:  # Groups of one length need no mask, if a length near the best divides the run.
            lengths = range(capacity, capacity // 2, -1)
            capacity = next((size for size in lengths if most % size == 0), capacity)
            n_groups, even = -(-most // capacity), most % capacity == 0
        plan = replace(plan, capacity=capacity, even=even)
    else:
        plan, n_groups = replace(plan, capacity=capacity), None
        span = min(most, max(capacity, _SHORT_SPAN))

    def stretch(carry: Any) -> Any:
        progress, step, tape = carry
        progress, reached, fresh = take_groups(
            plan, progress, step, jnp.minimum(end, step + span), rows, validation, span, n_groups
        )
        return progress, reached, written(tape, fresh, slot_of(step, every) - base)

    length = slot_of(most, every)
    room = length + slot_of(span, every) * (span < most) + slot_of(capacity, every) + 1
    tape = blank_records(plan, room)
    if span == most:
        progress, step, tape = stretch((progress, step, tape))
    else:  # Under vmap, a loop copies all that it carries, so the long records get the outer one.
        progress, step, tape = lax.while_loop(
            lambda carry: (carry[1] < end) & ~carry[0].stopped, stretch, (progress, step, tape)
        )
    return progress, step, jax.tree.map(lambda records: records[:length], tape)


def run_eagerly(
    plan: Plan,
    progress: Progress,
    step: int,
    steps: int,
    rows: Rows,
    validation: Rows | None,
) -> Stretch:
    """Take at most `steps`. The records end where the run does."""
    kept = [_no_records(plan)]
    first, began, bar = step, time.monotonic(), None
    with ExitStack() as stack:
        stretches = _stretches(plan, progress, step, step + steps, rows, validation)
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
            if not plan.method.anchors and not np.isfinite(progress.state.theta).all():
                break
    return progress, step, jax.tree.map(lambda *parts: np.concatenate(parts), *kept)


def _no_records(plan: Plan) -> Records:
    none = np.zeros((0, *plan.method.problem.shape), plan.method.problem.dtype)
    return Records(
        none[:, 0, 0], none[:, 0, 0] if plan.validating else None, none if plan.track else None
    )


def _at_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def _stretches(
    plan: Plan, progress: Progress, step: int, end: int, rows: Rows, validation: Rows | None
) -> Iterator[Stretch]:
    needs_rows = plan.sampler is not None or not plan.method.problem.is_quadratic
    near = rows.resident() if needs_rows else None
    held_out = None if validation is None else validation.resident()
    if (needs_rows and near is None) or (plan.validating and held_out is None):
        return _driven(plan, progress, step, end, rows, validation)
    plan = replace(plan, capacity=_capacity(plan, rows, descent_tuning().group_cells))
    return _in_slices(plan, progress, step, end, near, held_out, rows.n_rows * needs_rows)


def _in_slices(
    plan: Plan, progress: Progress, step: int, end: int, rows: Any, validation: Any, n_rows: int
) -> Iterator[Stretch]:
    """Compiled stretches, which grow until each takes a fair slice of time."""
    span = min(4 * descent_tuning().group_steps, _LONGEST_SPAN, _most_tracked(plan) * plan.every)
    p = plan.method.problem.n_features + 1
    touched = (n_rows or p) if plan.sampler is None else plan.sampler.batch_size
    touched += validation.n_rows // plan.every if plan.validating else 0
    length = int(np.clip(2**24 // (p * int(touched)), 1, span))
    while step < end:
        began, until = time.monotonic(), np.int32(min(end, step + length))
        progress, reached, tape = take_groups(
            plan, progress, np.int32(step), until, rows, validation, span, None
        )
        count = slot_of(int(reached), plan.every) - slot_of(step, plan.every)
        step = int(reached)
        yield (
            progress,
            step,
            Records(*(a if a is None else np.array(np.asarray(a)[:count]) for a in tape)),
        )
        if _has_stopped(plan, progress):
            return
        growth = min(_SLICE_SECONDS / (time.monotonic() - began + 1e-6), 8)
        length = int(np.clip(length * growth, 1, span))


def _driven(
    plan: Plan, progress: Progress, step: int, end: int, rows: Rows, validation: Rows | None
) -> Iterator[Stretch]:
    """One group at a time, for rows that compiled code cannot reach."""
    capacity = _capacity(plan, rows, descent_tuning().fetched_group_cells)
    if plan.sampler is None and not plan.method.problem.is_quadratic:
        capacity = 1
    plan, every = replace(plan, capacity=capacity), plan.every

    def following(step: int) -> int | None:
        step += plan.group_length(step, end)
        return step if step < end else None

    with ExitStack() as stack:
        sampler = plan.sampler
        loader: Any = sampler and (
            Prefetcher(sampler, rows, capacity, following)
            if rows.access == Access.RANDOM
            else rows.batches(sampler.key, sampler.batch_size, capacity)
        )
        if loader is not None:
            stack.callback(loader.close)
        # Groups are queued a little ahead of the one reported, so that the device never waits.
        queued: deque[tuple[Progress, int, int, Records]] = deque()
        while step < end or queued:
            if step < end:
                progress, count, fresh = take_group(
                    plan, progress, step, end, rows, validation, loader
                )
                queued.append((progress, step, count, fresh))
                step += count
                if len(queued) <= _GROUPS_AHEAD and loader is not None and not plan.may_stop:
                    continue
            reached, first, count, (losses, watched, path) = queued.popleft()
            due = slice(-first % every, count, every)
            losses, path = (
                a if a is None else np.array(np.asarray(a)[due]) for a in (losses, path)
            )
            watched = (
                None if watched is None else np.asarray(watched)[None][: len(range(count)[due])]
            )
            yield reached, first + count, Records(losses, watched, path)
            if _has_stopped(plan, reached):
                return


def _has_stopped(plan: Plan, progress: Progress) -> bool:
    return plan.may_stop and (bool(progress.converged) or bool(progress.impatient))
