"""The engine's search, as a list of stages. `STAGES` at the end of this file is all of its policy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from synth.methods.engine.by_relays import RelayFormulation
from synth.methods.engine.by_trees import TreeFormulation
from synth.methods.engine.formulation import Draft
from synth.methods.engine.search import Engine

_MOST_RELAYED = 20_000  # blocks of an AlltoAll after folding, up to which its messages are priced
_MOST_IMPROVED = 100_000  # deliveries of chunks, up to which a textbook schedule is a start
_LIGHTER = 0.4  # the factor on fixed charges in a second search


class EngineStage(NamedTuple):
    """If the stage `applies`, it is `run` with this `share` of the work that the engine plans."""

    name: str
    applies: Callable[[Engine], bool]
    share: float
    run: Callable[[Engine, float], None]


def run_engine(engine: Engine) -> Iterator[tuple[str, list[Draft]]]:
    """Run each stage that applies, and yield its name with the drafts that it found."""
    for stage in STAGES:
        if stage.applies(engine):
            known = len(engine.drafts)
            stage.run(engine, stage.share * engine.target.work)
            yield stage.name, engine.drafts[known:]


def _is_list(engine: Engine) -> bool:
    return engine.problem.listed is not None


def _is_huge_exchange(engine: Engine) -> bool:
    """Whether an AlltoAll that has a textbook schedule is too large for a dozen passes over all chunks."""
    if not (engine.problem.pattern.unicast and engine.textbook and engine.setting.is_large):
        return False
    return 12 * engine.paths.first_plan.pass_work() > engine.target.work / min(engine.effort, 1)


def _is_exchange(engine: Engine) -> bool:
    return engine.problem.pattern.unicast and not engine.routes and not _is_huge_exchange(engine)


def _needs_relays(engine: Engine) -> bool:
    """Whether an AlltoAll must take given routes, or is small and pays much for messages and latency."""
    if not engine.problem.pattern.unicast or engine.is_done:
        return False
    is_small = engine.problem.deliveries <= _MOST_RELAYED * len(engine.setting.folding.images)
    return engine.routes is not None or (is_small and engine.has_charges)


def _has_trees(engine: Engine) -> bool:
    is_spanning = not (_is_list(engine) or engine.problem.pattern.unicast)
    return is_spanning and not engine.is_done and engine.quick_trees is not None


def _is_deep_pipeline(engine: Engine) -> bool:
    """Whether the steady state of a pipeline is likely to beat timed trees, which would take long."""
    if not (_has_trees(engine) and engine.quick_trees and engine.pipeline):
        return False
    is_deep = engine.pipeline.is_deep or (engine.setting.is_large and engine.quick_trees.packed_load > 0)
    return is_deep and (engine.problem.collective.rooted or engine.must_overlap)


def _is_shallow_pipeline(engine: Engine) -> bool:
    is_untried = _has_trees(engine) and engine.pipeline is not None and engine.pipeline not in engine.tried
    return is_untried and not engine.is_good


def _needs_more_routes(engine: Engine) -> bool:
    if not (_has_trees(engine) and engine.quick_trees):
        return False
    lacks_switch_trees = not engine.quick_trees.hops.forking
    return not engine.is_good or lacks_switch_trees


def _may_be_locked_in(engine: Engine) -> bool:
    """Whether fixed charges may have locked a plan into its first routes before its load was balanced."""
    return not (engine.start or engine.is_good) and _best_with_charges(engine) is not None


def _best_with_charges(engine: Engine) -> TreeFormulation | None:
    """The timed trees with the cheapest plan so far, if they price charges and are not far behind."""
    costs = {trees: cost for trees, cost in engine.tried.items() if isinstance(trees, TreeFormulation)}
    best = min(costs, key=costs.__getitem__, default=None)
    if best is None or not (best.resources.senders or (len(best.resources.tiers) and engine.has_charges)):
        return None
    return best if best.hops.has_tree_messages or costs[best] < engine.params.rival * engine.below else None


def _textbook_is_rival(engine: Engine) -> bool:
    """Where messages and latency matter, a regular pattern is hard to find by local changes alone."""
    textbook = engine.textbook
    if textbook is None or engine.is_done or not engine.has_charges:
        return False
    own = min(draft.cost for draft in engine.drafts)
    is_small = engine.problem.deliveries * textbook.slices <= _MOST_IMPROVED
    return is_small and textbook.cost < engine.params.rival * own


def _can_coarsen(engine: Engine) -> bool:
    return engine.winner is not None and not (engine.start or engine.target.enough)


def _timed_paths(engine: Engine, work: float) -> None:
    engine.refine([engine.paths], work, engine.start)


def _relays(engine: Engine, work: float) -> None:
    engine.refine(map(RelayFormulation, engine.trees), work)


def _steady_state(engine: Engine, work: float) -> None:
    engine.refine(filter(None, [engine.pipeline]), work)


def _timed_trees(engine: Engine, work: float) -> None:
    engine.refine(filter(None, [engine.quick_trees]), work, engine.start)


def _more_routes(engine: Engine, work: float) -> None:
    engine.refine(engine.trees, work, engine.start)


def _lighter_charges(engine: Engine, work: float) -> None:
    engine.refine(filter(None, [_best_with_charges(engine)]), work, charge_scale=_LIGHTER)


# Each stage has a name, what it applies to, its share of the planned work, and what it runs.
STAGES = (
    EngineStage("Steiner trees", _is_list, 1.0, Engine.grow_steiner_trees),
    EngineStage("shaving", _is_huge_exchange, 1.0, Engine.shave_textbook),
    EngineStage("timed paths", _is_exchange, 1.0, _timed_paths),
    EngineStage("relays", _needs_relays, 0.6, _relays),
    EngineStage("steady state", _is_deep_pipeline, 0.25, _steady_state),
    EngineStage("timed trees", _has_trees, 1.0, _timed_trees),
    EngineStage("steady state", _is_shallow_pipeline, 0.25, _steady_state),
    EngineStage("more routes", _needs_more_routes, 0.25, _more_routes),
    EngineStage("lighter charges", _may_be_locked_in, 0.25, _lighter_charges),
    EngineStage("textbook start", _textbook_is_rival, 0.25, Engine.improve_textbook),
    EngineStage("fewer slices", _can_coarsen, 0.25, Engine.coarsen),
)
