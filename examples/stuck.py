"""One rank of a training job. Rank 2 hangs as it loads a batch, and the others wait for it."""

import os
import time


def load_batch():
    time.sleep(3600)


def all_reduce():
    time.sleep(3600)


print("step 1")
if os.environ["RANK"] == "2":
    load_batch()
all_reduce()
