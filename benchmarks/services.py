"""What the gateway adds to a request, and what many streams do to a submission meanwhile."""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import uvloop
from figures import report

import rota

ROTA = str(Path(sys.executable).with_name("rota"))
REQUESTS, SUBMISSIONS = 2000, 200
PIECE = b'data: {"choices":[{"index":0,"delta":{"content":"word "}}]}\n\n'


async def serve(port, pieces_per_s):
    """Like a model's server, it gives all streams their next piece at one moment."""
    streams = set()

    async def answer(reader, writer):
        try:
            while b"/stream" not in (head := await reader.readuntil(b"\r\n\r\n")):
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
                if b"close" in head:
                    return
            writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            streams.add(writer)
            await reader.read()
        except (OSError, EOFError):
            pass
        finally:
            streams.discard(writer)
            writer.close()

    await asyncio.start_server(answer, "127.0.0.1", port, backlog=4096)
    while True:
        await asyncio.sleep(1 / pieces_per_s - time.monotonic() % (1 / pieces_per_s))
        for each in streams:
            if not each.is_closing():
                each.write(b"%x\r\n%b\r\n" % (len(PIECE), PIECE))


def request(path, token):
    return f"GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n".encode()


async def request_s(port, path, token):
    """The median, one after another on one connection."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    took = []
    for _ in range(REQUESTS):
        began = time.perf_counter()
        writer.write(request(path, token))
        await reader.readuntil(b"\r\n\r\nok")
        took.append(time.perf_counter() - began)
    writer.close()
    return statistics.median(took)


async def stream(count, port, path, token, has_begun, is_over, results):
    pieces = [0] * count

    async def one(at):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request(f"{path}/stream", token))
        while data := await reader.read(65536):
            pieces[at] += data.count(b"data:")

    readers = [asyncio.create_task(one(at)) for at in range(count)]
    while not (all(pieces) or any(each.done() for each in readers)):
        await asyncio.sleep(0.1)
    has_begun.set()
    before, began = sum(pieces), time.perf_counter()
    await asyncio.to_thread(is_over.wait)
    rate = (sum(pieces) - before) / (time.perf_counter() - began)
    results.put((sum(not each.done() for each in readers), rate))


def submission_s(client):
    took = []
    for _ in range(SUBMISSIONS):
        began = time.perf_counter()
        client.submit(["true"], hold=True)
        took.append(time.perf_counter() - began)
        time.sleep(0.023)  # out of step with the streams
    return statistics.median(took)


@contextmanager
def cluster():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(ROTA_HOME=folder, ROTA_MACHINE_SOCKET="")
        quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([ROTA, "server", "--listen", "127.0.0.1:0"], **quiet) as server:
            server.stdout.readline()
            with subprocess.Popen([ROTA, "agent", "--cpus", "1", "--allow-root"], **quiet) as agent:
                try:
                    while not _has_a_node():
                        time.sleep(0.1)
                    yield rota.Client()
                finally:
                    agent.terminate()
                    server.terminate()


def _has_a_node():
    try:
        return rota.Client().nodes()
    except rota.UnavailableError:
        return False


def measure(client, streams, pieces_per_s):
    made = subprocess.check_output([ROTA, "token", "create", "--user", "caller"], text=True)
    command = [sys.executable, __file__, "--rate", str(pieces_per_s), "--serve", "{port.http}"]
    job = client.submit(command, service=True, ports=["http"], share=["caller"])
    try:
        url, token = urlsplit(job.url), made.split()[-1]
        through_s = uvloop.run(request_s(url.port, url.path, token))
        [port] = client.status(job.id).tasks[0].attempts[-1].ports["http"]
        direct_s, usual_s = uvloop.run(request_s(port, "/", token)), submission_s(client)
        has_begun, is_over = multiprocessing.Event(), multiprocessing.Event()
        results = multiprocessing.Queue()
        work = (streams, url.port, url.path, token, has_begun, is_over, results)
        multiprocessing.Process(target=lambda: uvloop.run(stream(*work)), daemon=True).start()
        has_begun.wait()
        busy_s = submission_s(client)
        is_over.set()
        still_open, rate = results.get()
    finally:
        client.wait(client.cancel(job.id).id)
    return {
        "request_direct_ms": 1000 * direct_s,
        "request_added_ms": 1000 * (through_s - direct_s),
        "streams_at_once": still_open,
        "pieces_delivered_ratio": rate / (streams * pieces_per_s),
        "submission_usual_ms": 1000 * usual_s,
        "submission_ratio_while_streaming": busy_s / usual_s,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=500)
    parser.add_argument("--rate", type=int, default=20, help="pieces a second in each stream")
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.serve:
        uvloop.run(serve(options.serve, options.rate))
    with cluster() as client:
        report(measure(client, options.streams, options.rate), options.json)


if __name__ == "__main__":
    main()
