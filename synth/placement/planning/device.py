"""An accelerator as a plan sees it: its data sheet, and the shares of it that training reaches."""

from __future__ import annotations

from typing import NamedTuple

from synth.model.cluster import Cluster
from topologies.accelerators import ACCELERATORS, GPUS
from topologies.network import Network
from topologies.support.errors import InputError, quoted, suggestion
from topologies.support.units import Quantity, parse_size


class Efficiency(NamedTuple):
    """Shares of the data sheet. docs/benchmarks.md names the published runs that set them."""

    matrices: float  # of the FLOP/s, in a large matrix product
    attention: float  # of the FLOP/s, in the flash attention of Transformer Engine, which Megatron uses
    sdpa: float  # the same in PyTorch's own
    memory: float  # of the memory's bandwidth, counting each tensor once for each kernel that uses it


AMPERE = Efficiency(0.76, 0.58, 0.38, 0.76)
HOPPER = Efficiency(0.635, 0.6, 0.26, 0.5)
_MEASURED = dict.fromkeys(("a100", "a100-40gb", "a800"), AMPERE)
_MEASURED |= dict.fromkeys(("h100", "h200", "gh200", "h800"), HOPPER)
_HELD_BY_POWER = 500e12  # FLOP/s, above which a GPU is taken to be more like an H100 than an A100


class Device(NamedTuple):
    name: str
    flops: float
    memory: float
    memory_bandwidth: float
    efficiency: Efficiency

    def describe(self) -> str:
        return f"{self.name.upper()} of {self.flops / 1e12:g} TFLOP/s and {gibibytes(self.memory)}"


def gibibytes(size: float) -> str:
    """GPU memory is sold and reported in powers of two."""
    return f"{size / 2**30:,.1f} GiB"


def accelerator_of(network: Network) -> str | None:
    """The one that the network's source names, or else the GPU whose lanes its ranks have."""
    cluster = Cluster(network)
    return network.accelerator or (cluster.gpu_name if cluster.has_gpus else None)


def device_of(network: Network, accelerator: str | None, memory: Quantity | None) -> tuple[Device, list[str]]:
    """The device, and what was assumed of it."""
    name = accelerator_of(network) if accelerator is None else str(accelerator).strip().lower()
    if name is None:
        raise InputError("the network does not show what its ranks are: name them, as in --accelerator h100")
    if name not in ACCELERATORS:
        hint = suggestion(name, ACCELERATORS) or f"; the models are {', '.join(ACCELERATORS)}"
        raise InputError(f"accelerator: unknown model {quoted(accelerator)}{hint}")
    sheet = ACCELERATORS[name]
    like = name if name in _MEASURED else "h100" if sheet.flops > _HELD_BY_POWER else "a100"
    capacity = sheet.memory if memory is None else parse_size(memory, "memory")
    device = Device(name, sheet.flops, capacity, sheet.memory_bandwidth, _MEASURED[like])
    options = "--gpu" if name in GPUS else "--accelerator"
    notes = [] if accelerator else [f"each rank is one {device.describe()} ({options})"]
    if like != name:
        notes.append(f"the {name.upper()} reaches the same shares of its data sheet as the {like.upper()}")
    return device, notes
