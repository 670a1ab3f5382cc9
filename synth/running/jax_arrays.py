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
    """
    require_tested("jax")
    from synth.running.jax_program import execute_on_mesh

<<<<<<< HEAD
    if not isinstance(schedule, Schedule) or schedule not in _PLANS:
        schedule, _ = valid_schedule(schedule)
    problem, pattern, x = schedule.problem, schedule.problem.pattern, jnp.asarray(x)
    if (devices := lax.axis_size(axis_name)) != problem.groups.size:
        raise InputError(f"the schedule has {problem.groups.size} ranks, and the axis has {devices} devices")
    shape = _result_shape(schedule, x.shape)
    if not x.size:
        return x.reshape(shape)
    blocks = 1 if pattern.held_by is Who.COLUMN else pattern.buffer_blocks
    length = math.ceil(x.size / blocks)
    slices = min(schedule.slices, length, CAPABILITIES["jax"].slices(problem) or length)
    plan, width = _plan(schedule, slices), math.ceil(length / slices)
    given = jnp.pad(x.ravel(), (0, blocks * length - x.size)).reshape(blocks, length)
    given = jnp.pad(given, ((0, 0), (0, slices * width - length))).reshape(-1, width)
    me = lax.axis_index(axis_name)
    buffer = jnp.pad(given, ((0, plan.rows - len(given)), (0, 0)))
    for step in plan.steps:
        leaving = jnp.split(buffer[jnp.asarray(step.sends)[me]], np.cumsum(step.widths)[:-1])
        arrived = jnp.concatenate(
            [lax.ppermute(part, axis_name, pairs) for part, pairs in zip(leaving, step.pairs, strict=True)]
        )
        if step.copies.min() < plan.rows:
            buffer = buffer.at[jnp.asarray(step.copies)[me]].set(arrived, mode="drop", unique_indices=True)
        if step.adds.min() < plan.rows:
            buffer = buffer.at[jnp.asarray(step.adds)[me]].add(arrived, mode="drop")
    result = buffer[jnp.asarray(plan.results)[me]].reshape(-1, slices * width)[:, :length]
    result = result.ravel()[: math.prod(shape)].reshape(shape)
    if pattern.wanted_by is Who.ROOT:
        return jnp.where(jnp.asarray(problem.position_of[members(problem)])[me] == problem.root, result, x)
    return result


def _result_shape(schedule: Schedule, shape: tuple[int, ...]) -> tuple[int, ...]:
    problem, (rows, *rest) = schedule.problem, shape or (1,)
    if problem.listed:
        raise InputError(f"execute_jax takes no {problem.collective}: every device must have one shape")
    if problem.sizes is not None:
        raise InputError("all devices of a JAX mesh hold one shape, which rules out alltoallv")
    if problem.pattern.interchangeable:
        return shape
    if problem.pattern.to_all:
        return rows * problem.n, *rest
    if rows % problem.n:
        raise InputError(
            f"{problem.collective} needs equal blocks, and {problem.n} does not divide {rows} rows"
        )
    return rows // problem.n if problem.pattern.summed else rows, *rest


def _plan(schedule: Schedule, slices: int) -> Permutations:
    plans = _PLANS.setdefault(schedule, {})
    if slices not in plans:
        whole = schedule.unfolded("a run")
        plans[slices] = permutations(whole if slices == whole.slices else sorted_by_journey(whole, slices))
    return plans[slices]
=======
    axes = tuple(axis_name) if isinstance(axis_name, tuple | list) else (axis_name,)
    return execute_on_mesh(schedule, x, axes)
>>>>>>> dd96d49 (Make execute_jax a true replacement for psum and its kin)
