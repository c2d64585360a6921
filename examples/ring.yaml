# Four tasks that start together, each on a well-linked pair of GPUs, and talk over their ports.
name: ring
tasks: 4
gpus: 2
ports: [ring]
time: 1m
command: [python, ring.py]
