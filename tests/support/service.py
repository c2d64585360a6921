"""The example's model server, with what tests need to steer it. Its folder has the switches."""

import json
import os
import sys
import time
from hashlib import sha256
from http.server import ThreadingHTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from model_server import Model

ME = {"pid": os.getpid(), "node": os.environ["ROTA_NODE"], "index": os.environ["ROTA_TASK_INDEX"]}


class Steered(Model):
    def do_GET(self):  # noqa: N802
        if self.path == "/health":
            is_sick = Path("sick").exists() or Path(f"sick-{os.getpid()}").exists()
            self.answer(503 if is_sick else 200)
        elif self.path == "/moved":
            self.answer(302, Location="/login?next=1", **{"Set-Cookie": "a=b"})
        elif self.path.startswith("/moved/"):
            self.answer(404)
        elif self.path == "/socket":
            self.wfile.write(
                b"HTTP/1.1 101 Go on\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n"
            )
            for line in self.rfile:
                self.wfile.write(line.upper())
        else:
            self.answer(200, json.dumps({**ME, "path": self.path, "headers": dict(self.headers)}))

    def do_PUT(self):  # noqa: N802
        if self.path == "/small":
            self.answer(413)
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, sha256(body).hexdigest() + body.decode())

    def answer(self, status, body="", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def words(self, prompt):
        """`pid` and `node` stand for this task's. At `wait:FILE` it waits, and says so meanwhile."""
        try:
            for word in prompt.split():
                while word.startswith("wait:") and not Path(word[5:]).exists():
                    time.sleep(0.05)
                    self.wfile.write(b": waiting\n\n")
                yield ME.get(word, word)
        except OSError:
            Path("caller-left").touch()


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Steered).serve_forever()
