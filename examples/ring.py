"""One task of a gang, which passes a token round a ring. Each adds the name of its node."""

import os
import socket
import time

rank = int(os.environ["RANK"])
peers = [peer.rsplit(":", 1) for peer in os.environ["ROTA_PEERS_MAIN_RING"].split(",")]
inbox = socket.create_server((peers[rank][0], int(os.environ["ROTA_PORT_RING"])))


def pass_on(nodes):
    while True:
        try:
            with socket.create_connection(peers[(rank + 1) % len(peers)]) as neighbour:
                return neighbour.sendall(" ".join([*nodes, os.environ["ROTA_NODE"]]).encode())
        except ConnectionRefusedError:  # it has started, but is not listening yet
            time.sleep(0.05)


def receive():
    with inbox.accept()[0] as neighbour:
        return neighbour.makefile().read().split()


print(f"on {os.environ['ROTA_NODE']}, with GPUs {os.environ['CUDA_VISIBLE_DEVICES']}")
if rank == 0:
    pass_on([])
    nodes = receive()
    print(f"the token went round {len(nodes)} tasks on {len(set(nodes))} nodes")
else:
    pass_on(receive())
