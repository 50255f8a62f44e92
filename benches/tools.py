#!/usr/bin/env python3
"""Measures `culex pub -l` and `culex sub` against Mosquitto's tools, and prints a Markdown table.

    benches/tools.py CULEX [RUNS]

It needs mosquitto-clients and GNU time. The broker, and the tool at the other end, are culex.
"""

import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

LINES = 1_000_000
LIMIT = 60
# How long a subscriber may go on after its publisher has ended.
TAIL = 3


@contextlib.contextmanager
def running(command, **how):
    with subprocess.Popen(command, **how) as process:
        try:
            yield process
        finally:
            process.terminate()


def measure(culex, role, tool, qos, folder):
    """Seconds, CPU seconds and peak MiB of the tool, and how many lines arrived in order."""
    lines, output, usage = (folder / name for name in ["lines", "output", "usage"])
    config = folder / "config"
    # With room for every line, a slow subscriber loses none at QoS 0.
    config.write_text("listener 0 127.0.0.1\nallow_anonymous true\nmax_qos0_bytes 512M\nqos0_budget 1G\n")
    with running([culex, "-c", config], stderr=subprocess.PIPE, text=True) as broker:
        port = next(found[1] for line in broker.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
        flags = ["-h", "127.0.0.1", "-p", port, "-t", "bench/lines", "-q", str(qos)]
        commands = {"pub": [culex, "pub"], "sub": [culex, "sub"]}
        commands[role] = ["/usr/bin/time", "-qo", usage, "-f", "%e %U %S %M", "timeout", str(LIMIT), *tool]
        # The retained message shows when the subscriber is ready.
        subprocess.run([culex, "pub", *flags, "-q", "1", "-r", "-m", "ready"], check=True)
        with output.open("wb") as sink, lines.open("rb") as source:
            with running([*commands["sub"], *flags, "-C", str(LINES + 1)], stdout=sink) as sub:
                while not output.stat().st_size and sub.poll() is None:
                    pass
                subprocess.run([*commands["pub"], *flags, "-l"], stdin=source)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    sub.wait(TAIL if role == "pub" else None)
    pairs = zip(lines.read_bytes().splitlines(), output.read_bytes().splitlines()[1:])
    wall, user, system, peak = map(float, usage.read_text().split())
    return wall, user + system, peak / 1024, sum(sent == got for sent, got in pairs)


def main(culex, runs="3"):
    print("| Tool | QoS | Time | CPU time | Peak memory | Lines that arrived |")
    print("|---|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "lines").write_text("".join(f"{number:063}\n" for number in range(LINES)))
        for role in ["pub", "sub"]:
            for qos in [0, 1]:
                tools = {f"culex {role}": [culex, role], f"mosquitto_{role}": [f"mosquitto_{role}"]}
                for label, tool in tools.items():
                    results = [measure(culex, role, tool, qos, folder) for _ in range(int(runs))]
                    wall, cpu, peak, count = map(statistics.median, zip(*results))
                    print(f"| `{label}` | {qos} | {wall:.2f} s | {cpu:.2f} s | {peak:.1f} MiB | {count:,.0f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else sys.exit(__doc__)
