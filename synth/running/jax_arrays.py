"""Carry out a schedule inside JAX's `shard_map`. This module loads without JAX."""

from collections.abc import Hashable
from typing import Any

from synth.model.schedule import Schedule
from synth.running.versions import require_tested
from topologies.support.files import FilePath


def execute_jax(schedule: Schedule | FilePath, x: Any, axis_name: Hashable) -> Any:
    """The collective of `schedule` on `x`, which is an array or a pytree, inside `jax.shard_map`.

    It gives the values, types and derivatives of `psum`, or of `all_gather`, `psum_scatter` or `all_to_all`
    with `tiled=True` on the first dimension. After a reduce, all but the root get their own values back.

    `axis_name` is an axis of the mesh, or a tuple of axes. Index p along it plays position p of a group. If
    the schedule has several groups, as a phase of a placement does, the mesh's other axes count them in
    row-major order. A mesh of another shape raises `InputError`.

    A schedule with more chunks than `--for jax` allows, or more slices than a block has elements, is rounded
    to fewer.
    """
    require_tested("jax")
    from synth.running.jax_program import execute_on_mesh

    axes = tuple(axis_name) if isinstance(axis_name, tuple | list) else (axis_name,)
    return execute_on_mesh(schedule, x, axes)
