"""Measures how many messages a second a webhook delivers to a service on loopback.

usage: webhook.py CULEX

Each load is timed from the first publish until the service has the last message. The broker has a
store, and the service does no more than count lines.
"""

import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAYLOAD = b'{"device":"pump-17","temperature":21.5,"pressure":1013,"ok":true}\n'
PATIENCE = 120

# Each load is a batch size, a QoS, a count, and whether the service is down until all are queued.
LOADS = [
    (1, 1, 30_000, False),
    (1000, 1, 1_000_000, False),
    (1000, 0, 1_000_000, False),
    (1000, 1, 1_000_000, True),
]


class Service(ThreadingHTTPServer):
    def __init__(self, expected: int) -> None:
        super().__init__(("127.0.0.1", 0), Counter)
        self.left = expected
        self.is_up = threading.Event()
        self.is_done = threading.Event()


class Counter(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Service

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.is_up.wait()
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        self.server.left -= max(1, body.count(b"\n"))
        if self.server.left <= 0:
            self.server.is_done.set()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def measure(culex: str, folder: Path, load: tuple[int, int, int, bool]) -> float:
    batch, qos, count, from_backlog = load
    service, port = Service(count), free_port()
    threading.Thread(target=service.serve_forever, daemon=True).start()
    folder.chmod(0o777)
    (folder / "secret").write_text("whsec_" + "A" * 32)
    (folder / "culex.conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\npersistence true\n"
        f"webhook bench\nwebhook_url http://127.0.0.1:{service.server_port}/\ntopic plant/#\n"
        f"webhook_batch {batch}\nwebhook_timeout 10m\nwebhook_secret_file secret\n"
    )
    with subprocess.Popen(
        [culex, "-c", "culex.conf"], cwd=folder, stderr=subprocess.PIPE
    ) as broker:
        try:
            assert broker.stderr and any(b" running" in line for line in broker.stderr)
            if not from_backlog:
                service.is_up.set()
            start = time.monotonic()
            publish = [culex, *f"pub -V 5 -p {port} -t plant/1 -q {qos} -l".split()]
            subprocess.run(publish, input=PAYLOAD * count, check=True, timeout=PATIENCE)
            if from_backlog:
                start = time.monotonic()
                service.is_up.set()
            if not service.is_done.wait(PATIENCE):
                sys.exit(f"{service.left} messages have not come")
            return count / (time.monotonic() - start)
        finally:
            broker.terminate()
            service.shutdown()


def main(culex: str) -> None:
    for load in LOADS:
        with tempfile.TemporaryDirectory() as folder:
            rate = measure(str(Path(culex).resolve()), Path(folder), load)
        batch, qos, _, from_backlog = load
        source = "from a backlog" if from_backlog else "as they come"
        print(
            f"batch {batch:4}, QoS {qos}, {source:14}: {rate:9,.0f} messages a second"
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
