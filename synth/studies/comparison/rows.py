"""What a comparison finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields

from synth.formats.spreadsheet import write_csv
from synth.model.search_result import SearchResult
from topologies.support.files import FilePath


@dataclass(frozen=True, kw_only=True)
class Row:
    """One network on one collective of `size` bytes, or on one iteration of a `job`. Times are seconds.

    `cost` is that of verified schedules, and `textbook` that of the best textbook algorithm. Of the single
    link failures that leave the ranks connected, `worst_failure` is the highest cost and `failed_link` its
    cable; `disconnecting` counts the others. Those three are None if failures were not asked for, or the
    time limit came first. `cut_short` says whether a time limit stopped or left out any of the row's work.
    `nccl` is the time by NCCL's algorithms, with a profile or where a row has no schedules.

    For a transformer on known accelerators, `iteration` includes the computation, as `plan` gives it, and
    `layout` is the one that `replan` chose. `seconds` repeats the field named by `basis`: the best measure
    that all networks have for this workload. `beaten_by` is the cheapest network that is no slower and no
    dearer, and better in one of the two. The parts are the fabric's, but for `scale_up`. `power` is in watts.
    """

    network: str
    ranks: int
    collective: str | None = None
    size: float | None = None
    job: str | None = None
    bound: float | None = None
    cost: float | None = None
    ratio: float | None = None
    method: str | None = None
    busbw: float | None = None
    textbook: float | None = None
    textbook_method: str | None = None
    nccl: float | None = None
    worst_failure: float | None = None
    failed_link: str | None = None
    disconnecting: int | None = None
    switches: int
    ports: int
    cables: int
    price: float
    cut_short: bool = False
    copper: int = 0
    optics: int = 0
    long_haul: int = 0
    scale_up: int = 0
    power: float = 0.0
    layout: str | None = None
    iteration: float | None = None
    mfu: float | None = None
    fits: bool | None = None
    basis: str = "cost"
    seconds: float = 0.0
    beaten_by: str | None = None


@dataclass(frozen=True)
class Comparison(SearchResult):
    """The rows of each workload lie together, with the networks in the order given.

    `assumptions` tells what was assumed of the job and the parts, and what was left out.
    """

    rows: Sequence[Row]
    assumptions: Sequence[str] = ()

    def save_csv(self, path: FilePath) -> None:
        """Write the rows, in bytes and seconds."""
        write_csv(path, [column.name for column in fields(Row)], map(astuple, self.rows))

    def save_plot(self, path: FilePath) -> None:
        """Draw each workload, the price, and a job's time against price, as PNG, SVG or PDF."""
        from synth.studies.comparison.picture import draw

        draw(self.rows, path)
