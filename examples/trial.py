"""One trial of a sweep: estimates pi from random points, seeded by the array index."""

import os
import random
import time

POINTS = 100_000

seed = int(os.environ["ROTA_TASK_INDEX"])
points = random.Random(seed)
inside = sum(points.random() ** 2 + points.random() ** 2 < 1 for _ in range(POINTS))
time.sleep(1)  # long enough to be seen in `rota ps`
print(f"seed {seed} on GPU {os.environ['CUDA_VISIBLE_DEVICES']}: pi is about {4 * inside / POINTS}")
