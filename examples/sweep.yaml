# Eight trials, each on a GPU of its own, four at a time.
name: sweep
array: 0-7%4
gpus: 1
mem: 0.5G
time: 5m
retries: 1
command: [python, trial.py]
