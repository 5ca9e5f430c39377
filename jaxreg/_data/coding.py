"""Arrays and frames become a table: in a coding that is learned from them, or in a known one."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax

from .._core.checks import unmasked
from .._core.loss import Loss
from .._runtime.messages import Absent, InputError
from .._runtime.pytrees import is_traced
from .absorbed import FixedEffects, tags_of
from .arrays import arrays_of, shared_index, table_of
from .formulas.formula import Formula
from .labels import learn_classes, refuse_one_outcome, warn_of_twins, with_class_numbers
from .options import NO_ROLES, DataOptions, Roles, looks_like_formula
from .schema import Schema, is_frame, numbered_schema
from .sparse.matrices import is_sparse
from .table import Table, in_target_order
from .terms import Baselines, Label, Term


@dataclass(frozen=True)
class Coding:
    """What the numbers of a table stand for."""

    schema: Schema | None
    """None for arrays, whose columns go by position."""
    n_features: int
    classes: tuple[Label, ...] | None = None
    targets: Label = None
    fixed: FixedEffects | None = None

    @property
    def named(self) -> Schema:
        """The schema, in which the columns of an array are x0, x1 and so on."""
        return self.schema or numbered_schema(self.n_features)

    @property
    def terms(self) -> tuple[Term, ...]:
        """Those of the schema, if it has a category."""
        terms = self.schema.terms if self.schema else ()
        return terms if any(term.n_levels for term in terms) else ()

    @property
    def formula(self) -> Formula | None:
        return self.schema.formula if self.schema else None

    @property
    def text_columns(self) -> list[Label]:
        """The categories whose levels are text, and which a file must therefore give as written."""
        columns = self.schema.columns if self.schema else ()
        names = [c.name for c in columns if any(isinstance(level, str) for level in c.levels)]
        return names + (self.fixed.text_columns if self.fixed else [])

    @property
    def inputs(self) -> list[Label]:
        """The columns that a prediction is made from, each once."""
        return list(dict.fromkeys(self.named.names + (self.fixed.columns if self.fixed else [])))

    def table(self, X: Any, options: DataOptions) -> Table:
        """New rows in this coding: frames go by name, and arrays by position."""
        if self.fixed is not None:
            from .frames.absorbing import with_effects

            if not is_frame(X):
                raise TypeError(
                    "A model with absorbed effects finds their columns by name, so X must be a "
                    "frame."
                )
            X = X.to_frame().T if getattr(X, "ndim", 2) == 1 else X
            options = replace(options, tags={**options.tags, **tags_of(self.fixed.columns)})
            return with_effects(self.fixed, replace(self, fixed=None).table(X, options), options)
        given, schema, roles = X, self.schema, options.roles
        if schema is None and is_frame(X):
            X, roles = _by_position(X, self.n_features, roles)
        if is_frame(X) or options.missing != "raise" or (schema and _needs_names(schema)):
            from .frames.tabulation import encode

            _require_concrete(X, *roles)
            X = X if is_frame(X) else _named_columns(X, self.named, roles)
            table = encode(self.named, X, options.with_roles(roles))
        else:
            table = table_of(X, *roles)
            _check_width(table.numbers[0].shape[1], self.n_features)
        if roles.y is not None:
            table = with_class_numbers(in_target_order(table, self.targets), self.classes)
        return _with_tags(table, given, options)


@dataclass(frozen=True)
class Matcher:
    """Turns new rows into a table of a coding."""

    coding: Coding
    options: DataOptions
    defaults: Roles = NO_ROLES
    """The columns of a frame to use for the roles that are not given."""
    has_y: bool = True

    def table(self, X: Any, roles: Roles) -> Table:
        roles = roles.otherwise(self.defaults) if is_frame(X) else roles
        if self.has_y and roles.y is None:
            raise Absent(
                "`y` is missing; pass the target's values, or the name of its column in X. A model "
                "looks up only a column that the fit was given by name."
            )
        return self.coding.table(X, self.options.with_roles(roles))


class Purpose(NamedTuple):
    """What the fit will need of its data, so that a stream can refuse it before reading."""

    loss: Loss
    baselines: Baselines = "all"
    needs_rows: bool = False
    draws_batches: bool = False
    extremes: bool = True
    dealer: Any = None
    """For cross-validation: gives each fold that a chunk has rows in, with their positions."""


def learn_table(
    X: Any, options: DataOptions, loss: Loss, baselines: Baselines
) -> tuple[Table, Coding]:
    if options.roles.y is None:
        raise Absent("`y` is missing; pass the target's values, or the name of its column in X.")
    schema = None
    traced = {
        name: a for name, a in options.roles._asdict().items() if isinstance(a, jax.core.Tracer)
    }
    if traced and is_frame(X) and options.missing == "raise":  # A frame reads only the others.
        from .frames.tabulation import learn

        if options.roles.exposure is not None or options.roles.trials is not None:
            raise TypeError("Under jit, vmap and grad, `exposure` and `trials` need X as an array.")
        concrete = options.with_roles(options.roles._replace(**dict.fromkeys(traced)))
        schema, table = learn(X, concrete, baselines)
        own = arrays_of(Roles(**traced), table.n_rows)
        table = replace(table, **{name: getattr(own, name) for name in traced})
    elif (frame := training_frame(X, options)) is not None:
        from .frames.tabulation import learn

        schema, table = learn(frame, options, baselines)
    else:
        table = table_of(X, *options.roles)
    if table.n_rows == 0:
        raise InputError("`X` has no rows; a fit needs at least one.")
    refuse_one_outcome(table, loss)
    classes = learn_classes(table, loss)
    warn_of_twins(schema, classes)
    n_features = len(schema.feature_names) if schema else table.numbers[0].shape[1]
    table = _with_tags(with_class_numbers(table, classes), X, options)
    return table, Coding(schema, n_features, classes, table.targets)


def training_frame(X: Any, options: DataOptions) -> Any:
    """X as a frame, or None for an array that can be used as it is."""
    if not is_frame(X) and (options.features is not None or options.categorical is not None):
        raise TypeError("`features` and `categorical` name columns, so X must be a DataFrame.")
    if not is_frame(X) and looks_like_formula(options.roles.y):
        raise TypeError("A formula names columns, so X must be a DataFrame.")
    if not is_frame(X) and options.missing == "raise":
        return None
    _require_concrete(X, *options.roles)
    return X if is_frame(X) else _named_columns(table_of(X).numbers[0], None, options.roles)


def _with_tags(table: Table, X: Any, options: DataOptions) -> Table:
    if not options.tags:
        return table
    from .frames.roles import read_tag

    if not hasattr(X, "iloc"):
        shared_index(*options.roles, **options.tags)
    kept: Any = slice(None) if table.kept is None else table.kept
    return replace(
        table, tags={name: read_tag(X, name, given)[kept] for name, given in options.tags.items()}
    )


def _needs_names(schema: Schema) -> bool:
    """Whether even an array X must be matched as a frame."""
    return (
        schema.impute
        or schema.formula is not None
        or any(column.kind != "number" for column in schema.columns)
    )


def _require_concrete(*data: Any) -> None:
    if is_sparse(data[0]):
        raise TypeError(
            "A sparse X has no names, categories or gaps, so it takes no `missing`, and no model "
            "that needs those."
        )
    if is_traced([values for values in data if hasattr(values, "dtype")]):
        raise TypeError(
            "Frames and `missing` work only outside jit, vmap and grad; pass X as an array."
        )


def _check_width(given: int, expected: int) -> None:
    if given != expected:
        raise InputError(
            "`X` has {given} column(s), but the model was fitted on {expected}.",
            given=given,
            expected=expected,
        )


def _named_columns(X: Any, schema: Schema | None, roles: Roles) -> Any:
    """An array as a frame, with the schema's names in order, and the rows' labels in `roles`."""
    import pandas as pd

    frame = pd.DataFrame(X if isinstance(X, list | tuple) else unmasked(X))
    schema = schema or numbered_schema(frame.shape[1])
    _check_width(frame.shape[1], len(schema.names))
    if (index := shared_index(*roles)) is not None and len(index) == len(frame):
        frame.index = index
    return frame.set_axis(schema.names, axis=1)


def _by_position(X: Any, n_features: int, roles: Roles) -> tuple[Any, Roles]:
    """A frame as arrays, for a model of arrays, which knows no names but x0, x1 and so on."""
    from .frames.frame import Frame, align, as_pandas

    frame = as_pandas(X)
    if any(hasattr(role, "iloc") for role in roles):
        index = Frame(X).index
        roles = Roles(*(align(role, index, name) for name, role in roles._asdict().items()))
    named = [role for role in roles if isinstance(role, str)]
    values = (frame[role].to_numpy() if isinstance(role, str) else role for role in roles)
    features, names = frame.drop(columns=named), list(numbered_schema(n_features).feature_names)
    return (features[names] if set(features) == set(names) else features).to_numpy(), Roles(*values)
