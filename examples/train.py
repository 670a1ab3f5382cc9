"""Train a small model with DDP or FSDP2, on synthesized schedules or on gloo alone.

    torchrun --nproc-per-node 4 examples/train.py --network mesh:2x2
    torchrun --nproc-per-node 4 examples/train.py --backend gloo

Only `register_backend` and the backend's name are particular to this library. `train` is plain PyTorch.
"""

import argparse
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import synth


def train(
    iterations: int, width: int = 512, fsdp: bool = False, device: str = "cpu"
) -> Iterator[tuple[float, float]]:
    """Fit a perceptron, `width` wide, to a fixed random function, with DDP or else `fsdp`, on `device`.

    Yields the mean loss and the seconds of each of the `iterations`.
    """
    torch.manual_seed(0)
    teacher = torch.randn(width, width).to(device) / width**0.5
    model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(4))).to(device)
    if fsdp:
        mesh = init_device_mesh(device, (dist.get_world_size(),))
        for part in *model, model:
            fully_shard(part, mesh=mesh)
    else:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=20.0)
    data = torch.Generator().manual_seed(1 + dist.get_rank())
    for _ in range(iterations):
        start = time.perf_counter()
        x = torch.randn(16, width, generator=data).to(device)
        loss = nn.functional.mse_loss(model(x), torch.tanh(x @ teacher))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        yield total.item() / dist.get_world_size(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", choices=["synth", "gloo"], default="synth")
    parser.add_argument(
        "--network", default="mesh:2x2", help="a file or a built-in, with a rank for each process"
    )
    parser.add_argument("--fsdp", action="store_true", help="shard the model with FSDP2")
    parser.add_argument("--iterations", type=int, default=10)
    options = parser.parse_args()

    backend = synth.register_backend(options.network)
    dist.init_process_group(options.backend)
    for number, (loss, seconds) in enumerate(train(options.iterations, fsdp=options.fsdp)):
        if dist.get_rank() == 0:
            print(f"iteration {number}: loss {loss:.6f} in {seconds:.3f} s", flush=True)
    if dist.get_rank() == 0:
        print("calls that ran on a schedule:", dict(backend.scheduled))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
