"""Data-parallel training that resumes from its checkpoint. It knows nothing of rota.

rota run -n 2 --retries 3 -- python ddp.py
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--pause", type=float, default=0, help="seconds a step, to leave time to watch")
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
options = parser.parse_args()

on_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
dist.init_process_group("nccl" if on_gpu else "gloo")
rank = dist.get_rank()

model, first_step = torch.nn.Linear(4, 1).to(device), 0
if options.checkpoint.exists():
    saved = torch.load(options.checkpoint, map_location=device)
    model.load_state_dict(saved["model"])
    first_step = saved["step"]
print(f"rank {rank} of {dist.get_world_size()}, process {os.getpid()}, from step {first_step}")

parallel = torch.nn.parallel.DistributedDataParallel(model)
optimiser = torch.optim.SGD(parallel.parameters(), lr=0.1)
truth = torch.tensor([[1.0], [-2.0], [3.0], [0.5]], device=device)
for step in range(first_step, options.steps):
    inputs = torch.randn(32, 4, device=device)
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(parallel(inputs), inputs @ truth).backward()
    optimiser.step()
    time.sleep(options.pause)
    if rank == 0 and step % 10 == 9:
        # Renamed into place, so that a kill never leaves half a checkpoint.
        draft = options.checkpoint.with_suffix(".new")
        torch.save({"model": model.state_dict(), "step": step + 1}, draft)
        draft.replace(options.checkpoint)

print(f"largest error in the weights: {(model.weight.T - truth).abs().max():.4f}")
dist.destroy_process_group()
