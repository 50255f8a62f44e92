#!/usr/bin/env python3
"""Compare MQTT brokers on this machine, and write a Markdown table and an SVG chart.

    benches/compare.py culex=target/release/culex mosquitto=/usr/sbin/mosquitto flashmq=PATH

Each run starts a fresh broker on loopback and loads it with `culex bench`, on another core. The
brokers take turns within each round, and a figure is the median of the rounds. Needs Linux.
"""

import argparse
import json
import os
import platform
import pwd
import re
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from string import Template
from typing import Callable

# ---- What is measured


@dataclass(frozen=True)
class Figure:
    """One number from a report of `culex bench --json`."""

    heading: str
    suffix: str
    more_is_better: bool
    read: Callable[[dict], float]
    show: Callable[[float], str]


def three_digits(value: float) -> str:
    value = float(f"{value:.3g}")
    return f"{value:,.{(value < 100) + (value < 10)}f}"


def show_count(value: float) -> str:
    size, unit = (1e6, "M") if value >= 999_500 else (1e3, "k")
    return f"{three_digits(value / size)} {unit}"


def per_cpu_second(report: dict) -> float:
    return report["delivered_per_second"] * report["seconds"] / report["broker"]["cpu_seconds"]


def bytes_per_connection(report: dict) -> float:
    broker = report["broker"]
    return (broker["resident_bytes"] - broker["resident_bytes_before"]) / report["connected"]


def percentile(name: str) -> Figure:
    return Figure(
        "Latency", f", {name}", False,
        lambda report: report["latency_us"][name], lambda value: f"{three_digits(value)} µs",
    )


THROUGHPUT = [Figure("Deliveries per CPU second", "", True, per_cpu_second, show_count)]
LATENCY = [percentile("p50"), percentile("p99")]
MEMORY = [Figure("Memory per connection", "", False, bytes_per_connection, "{:,.0f} B".format)]


@dataclass(frozen=True)
class Load:
    title: str
    figures: list[Figure]
    flags: str


LOADS = {
    "qos0": Load("Small messages, QoS 0", THROUGHPUT, "point-to-point -w 2000"),
    "qos1": Load("Small messages, QoS 1", THROUGHPUT, "point-to-point -w 400 -q 1"),
    "qos2": Load("Small messages, QoS 2", THROUGHPUT, "point-to-point -w 400 -q 2"),
    "mqtt5": Load("Small messages, MQTT 5", THROUGHPUT, "point-to-point -w 2000 -V 5"),
    "topics": Load("20,000 topics", THROUGHPUT, "point-to-point -w 2000 --topics 2000"),
    "fan-in": Load("Fan-in from 1,000", THROUGHPUT, "fan-in --publishers 1000 -w 20"),
    "fan-out": Load("Fan-out to 500, QoS 0", THROUGHPUT, "fan-out --subscribers 500 -w 400"),
    "fan-out-qos1": Load("Fan-out to 500, QoS 1", THROUGHPUT, "fan-out --subscribers 500 -w 200 -q 1"),
    "shared": Load("Shared by 10", THROUGHPUT, "shared --publishers 50 --subscribers 10 -w 80 -q 1"),
    "large": Load("64 KiB payloads", THROUGHPUT, "fan-out --subscribers 10 -w 16 -s 65536"),
    "sparse": Load("One message a wake-up", THROUGHPUT, "point-to-point --publishers 1000 -w 1 -q 1"),
    "ping-pong": Load("Ping-pong", LATENCY, "point-to-point --publishers 1 -w 1"),
    "paced": Load("20,000 a second", LATENCY, "point-to-point --publishers 100 -r 20000"),
    "idle": Load("10,000 idle connections", MEMORY, "connections --clients 10000 -d 0.2"),
}

# ---- The brokers


@dataclass(frozen=True)
class Kind:
    """How to start one make of broker. culex has its defaults; the others have no reason to drop."""

    title: str
    version_flag: str
    config_name: str
    config: str


KINDS = {
    "culex": Kind("culex", "--version", "culex.conf", """\
listener $port 127.0.0.1
allow_anonymous true
user $user
"""),
    "mosquitto": Kind("Mosquitto", "-h", "mosquitto.conf", """\
listener $port 127.0.0.1
allow_anonymous true
user $user
set_tcp_nodelay true
max_inflight_messages 0
max_queued_messages 0
"""),
    "flashmq": Kind("FlashMQ", "--version", "flashmq.conf", """\
listen {
    inet_protocol ip4
    inet4_bind_address 127.0.0.1
    port $port
    tcp_nodelay true
}
allow_anonymous true
thread_count 1
rlimit_nofile $files
client_max_write_buffer_size 536870912
max_qos_bytes_pending_per_client 536870912
max_qos_msg_pending_per_client 65535
"""),
    "rumqttd": Kind("rumqttd", "--version", "rumqttd.toml", """\
id = 0

[router]
max_connections = 20000
max_outgoing_packet_count = 200
max_segment_count = 10
max_segment_size = 104857600

[$protocol.main]
name = "main"
listen = "127.0.0.1:$port"
next_connection_delay_ms = 0

[$protocol.main.connections]
connection_timeout_ms = 60000
dynamic_filters = true
max_inflight_count = 1000
max_payload_size = 1048576
"""),
}


class RunFailed(Exception):
    """A broker did not carry a load."""


@dataclass(frozen=True)
class Broker:
    name: str
    path: str

    @staticmethod
    def parse(argument: str) -> "Broker":
        name, _, path = argument.partition("=")
        if name not in KINDS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(KINDS)}")
        return Broker(name, program(path))

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    def version(self) -> str:
        said = subprocess.run([self.path, self.kind.version_flag], capture_output=True, text=True)
        found = re.search(r"\d+\.\d+\.\d+", said.stdout)
        return found[0] if found else "(version unknown)"

    @contextmanager
    def running(self, load: Load, core: int):
        """Yields the process id and port of a fresh broker."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = {
            "port": port,
            "user": pwd.getpwuid(os.getuid()).pw_name,
            "files": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
            # A listener of rumqttd speaks one version.
            "protocol": "v5" if re.search("^shared|-V 5", load.flags) else "v4",
        }
        with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w") as log:
            config = Path(folder, self.kind.config_name)
            config.write_text(Template(self.kind.config).substitute(settings))
            command = [self.path, "-c", config]
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, preexec_fn=pin(core))
            try:
                if not comes_up(process, port):
                    said = Path(log.name).read_text(errors="replace")[-300:]
                    raise RunFailed(f"it did not start: {said}")
                yield process.pid, port
            finally:
                process.kill()
                process.wait()


def program(path: str) -> str:
    found = shutil.which(os.path.expanduser(path))
    if not found:
        raise argparse.ArgumentTypeError(f"{path!r} is not a program")
    return os.path.abspath(found)


def pin(core: int) -> Callable[[], None]:
    return lambda: os.sched_setaffinity(0, {core})


def comes_up(process: subprocess.Popen, port: int) -> bool:
    deadline = time.monotonic() + 10
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return True
        time.sleep(0.01)
    return False


# ---- Running


def choose_cores() -> tuple[int, int]:
    """A CPU for the broker and one for the load: not two threads of one core, if that can be."""
    *others, last = sorted(os.sched_getaffinity(0))

    def core_of(cpu: int) -> str:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()

    apart = [cpu for cpu in others if core_of(cpu) != core_of(last)]
    return last, (apart or others or [last])[-1]


def run_once(broker: Broker, load: Load, options: argparse.Namespace) -> dict:
    broker_core, load_core = options.cores
    with broker.running(load, broker_core) as (pid, port):
        flags = f"-h 127.0.0.1 -p {port} --broker-pid {pid} --json"
        flags += f" --warmup {options.seconds / 4} -d {options.seconds} {load.flags}"
        try:
            done = subprocess.run(
                [options.bench, "bench", *flags.split()], capture_output=True, text=True,
                preexec_fn=pin(load_core), timeout=options.seconds * 2 + 60,
            )
        except subprocess.TimeoutExpired as late:
            raise RunFailed(f"not done after {late.timeout:.0f} s") from None
    if not done.stdout:
        raise RunFailed(done.stderr.removeprefix("Error: "))
    report = json.loads(done.stdout)
    if not report["ok"]:
        faults = ["lost", "duplicated", "reordered", "damaged", "unacknowledged", "unsent"]
        counts = ", ".join(f"{report[fault]:,} {fault}" for fault in faults if report[fault])
        # A broker that stalls for longer than the generator waits looks like one that drops.
        raise RunFailed(report["error"] or counts.replace("lost", "lost or stalled"))
    if not report["latency_us"] or report["publishers"] and not report["delivered_per_second"]:
        raise RunFailed("nothing was delivered within the measured window")
    return report


def run_rounds(options: argparse.Namespace) -> tuple[dict, dict]:
    """The reports, and the reasons for failure, by load and broker. One failure ends that pair."""
    reports, failures = {}, {}
    for turn in range(options.rounds):
        # No broker always goes first.
        first = turn % len(options.brokers)
        for name in options.only:
            for broker in options.brokers[first:] + options.brokers[:first]:
                key, load = (name, broker.name), LOADS[name]
                if key in failures:
                    continue
                try:
                    report = run_once(broker, load, options)
                    reports.setdefault(key, []).append(report)
                    outcome = ", ".join(figure.show(figure.read(report)) for figure in load.figures)
                except RunFailed as failure:
                    reports.pop(key, None)
                    failures[key] = " ".join(str(failure).split())
                    outcome = f"failed: {failures[key]}"
                print(f"{turn + 1}/{options.rounds} {name:13} {broker.name:10} {outcome}", file=sys.stderr)
    return reports, failures


@dataclass(frozen=True)
class Row:
    """One figure of one load, for each broker that carried it."""

    load: Load
    figure: Figure
    values: dict[str, float]
    # The brokers that, in most rounds, were waiting for the generator.
    underloaded: set[str]

    @property
    def title(self) -> str:
        return self.load.title + self.figure.suffix

    def cell(self, broker: Broker) -> str:
        return self.figure.show(self.values[broker.name]) if broker.name in self.values else "failed"

    def lead(self) -> str:
        """culex against the best of the others: above 1, it is ahead."""
        ours = self.values.get("culex", 0)
        others = [value for name, value in self.values.items() if name != "culex"]
        if not others or min(ours, *others) <= 0:
            return ""
        lead = ours / max(others) if self.figure.more_is_better else min(others) / ours
        return f"{lead:.{1 + (lead < 2)}f}×"


def summarise(reports: dict, names: list[str]) -> dict[str, list[Row]]:
    """The rows under each heading."""
    sections = {}
    for name in names:
        runs = {broker: rounds for (load, broker), rounds in reports.items() if load == name}
        underloaded = {
            broker for broker, rounds in runs.items()
            if statistics.median_low(bool(report["bottleneck"]) for report in rounds)
        }
        for figure in LOADS[name].figures:
            values = {broker: statistics.median(map(figure.read, rounds)) for broker, rounds in runs.items()}
            sections.setdefault(figure.heading, []).append(Row(LOADS[name], figure, values, underloaded))
    return sections


def describe(options: argparse.Namespace) -> list[str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    kernel = re.match(r"[\d.]+", platform.release())[0]
    placement = "on a CPU each" if len(set(options.cores)) == 2 else "sharing one CPU"
    return [
        ", ".join(f"{broker.kind.title} {broker.version()}" for broker in options.brokers) + ".",
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, {memory:.0f} GiB, Linux {kernel}.",
        f"Loopback, broker and load {placement}. Median of {options.rounds} × {options.seconds:g} s.",
    ]


# ---- The table


def markdown(sections: dict, failures: dict, brokers: list[Broker], setting: list[str]) -> str:
    lines = []
    for heading, rows in sections.items():
        titles = [heading, *(broker.kind.title for broker in brokers), "Lead", "`culex bench …`"]
        lines += [f"| {' | '.join(titles)} |", "|---|" + "---:|" * (len(brokers) + 1) + "---|"]
        for row in rows:
            cells = [row.cell(broker) + " †" * (broker.name in row.underloaded) for broker in brokers]
            lines.append(f"| {' | '.join([row.title, *cells, row.lead()])} | `{row.load.flags}` |")
        lines.append("")
    lines += [*setting, "Lead is culex against the best of the others: above 1, it is ahead."]
    if any(row.underloaded for rows in sections.values() for row in rows):
        lines += ["", "† The load generator was at its limit."]
    if failures:
        lines.append("")
    for (load, broker), reason in failures.items():
        lines.append(f"- {KINDS[broker].title} failed \"{LOADS[load].title}\": {reason}")
    return "\n".join(lines) + "\n"


# ---- The chart

WIDTH, MARGIN, COLUMNS, GAP = 900, 28, 3, 30
PANEL = (WIDTH - 2 * MARGIN - (COLUMNS - 1) * GAP) / COLUMNS
NAME_WIDTH, VALUE_WIDTH, BAR_STEP = 68, 58, 18

# The card brings its own background, so it reads on any page, whichever scheme the viewer picks.
STYLE = """
text { font: 12px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 } .rule { stroke: #d1d9e0 }
.heading { font-size: 17px } .title { font-size: 13px }
.heading, .title, .ours { font-weight: 600; fill: #1f2328 } .aside { font-size: 12px; font-weight: 400; fill: #59636e }
.bar { fill: #b4bec9 } .bar.ours, .lead { fill: #0b7f72 } .lead { font-size: 13px; font-weight: 700 }
@media (prefers-color-scheme: dark) {
  text, .aside { fill: #9ba5b0 } .heading, .title, .ours { fill: #f0f6fc }
  .card { fill: #0d1117; stroke: #3d444d } .rule { stroke: #3d444d }
  .bar { fill: #4d5763 } .bar.ours, .lead { fill: #2dd4bf }
}
"""


def text(x: float, y: float, words: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">{escape(words)}</text>'


def panel(x: float, y: float, row: Row, brokers: list[Broker]) -> list[str]:
    """One row of the table as bars from zero, on a scale of its own."""
    lead = row.lead()
    behind = lead.startswith("0")
    parts = [text(x, y, row.title, "title"), text(x + PANEL, y, lead, "" if behind else "lead", "end")]
    longest = max([*row.values.values(), 1e-9])
    for place, broker in enumerate(brokers):
        top, style = y + 10 + place * BAR_STEP, "ours" if broker.name == "culex" else ""
        end = x + NAME_WIDTH
        parts.append(text(x, top + 10, broker.kind.title, style))
        if broker.name in row.values:
            length = max(row.values[broker.name] / longest * (PANEL - NAME_WIDTH - VALUE_WIDTH), 1)
            parts.append(f'<rect x="{end:.0f}" y="{top}" width="{length:.1f}" height="12" rx="2" class="bar {style}"/>')
            end += length + 6
        parts.append(text(end, top + 10, row.cell(broker), style))
    return parts


def chart(sections: dict, brokers: list[Broker], setting: list[str]) -> str:
    # What is better when small shares a section, so that memory does not get a line to itself.
    groups = {True: [], False: []}
    for rows in sections.values():
        groups[rows[0].figure.more_is_better] += rows

    parts, y = [], MARGIN + 14
    for more_is_better, rows in groups.items():
        if not rows:
            continue
        heading = " and ".join(dict.fromkeys(row.figure.heading.lower() for row in rows))
        hint = "longer is better" if more_is_better else "shorter is better"
        parts += [
            text(MARGIN, y, rows[0].figure.heading if more_is_better else heading.capitalize(), "heading"),
            text(WIDTH - MARGIN, y, f"{hint}; × is culex against the best of the others", "aside", "end"),
            f'<path d="M{MARGIN} {y + 11}.5H{WIDTH - MARGIN}" class="rule"/>',
        ]
        y += 38
        for start in range(0, len(rows), COLUMNS):
            for column, row in enumerate(rows[start : start + COLUMNS]):
                parts += panel(MARGIN + column * (PANEL + GAP), y, row, brokers)
            y += 38 + len(brokers) * BAR_STEP
        y += 12
    y -= 14
    for line in (setting[0], " ".join(setting[1:])):
        parts.append(text(MARGIN, y, line))
        y += 17
    height = y + 6
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>MQTT brokers compared: {escape(setting[0])}</title>",
        f"<style>{STYLE}</style>",
        f'<rect x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1}" rx="10" class="card"/>',
        *parts,
        "</svg>\n",
    ])


# ---- The command line


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("brokers", nargs="+", type=Broker.parse, metavar="NAME=PATH", help=f"any of {', '.join(KINDS)}")
    add("--bench", type=program, metavar="PATH", help="the culex that makes the load (default: the one compared)")
    add("--only", type=lambda names: names.split(","), default=list(LOADS), metavar="LOAD,…", help=", ".join(LOADS))
    add("--rounds", type=int, default=5, help="default: %(default)s")
    add("--seconds", type=float, default=0.8, help="measured in each run (default: %(default)s)")
    add("--out", type=Path, default=Path("target/compare"), metavar="FOLDER", help="default: %(default)s")
    options = parser.parse_args()

    paths = {broker.name: broker.path for broker in options.brokers}
    options.bench = options.bench or paths.get("culex")
    options.only = list(dict.fromkeys(options.only))
    if sys.platform != "linux":
        parser.error("measuring a broker's process needs Linux")
    if len(paths) < len(options.brokers):
        parser.error("name each broker once")
    if not options.bench:
        parser.error("culex makes the load: give culex=PATH or --bench PATH")
    if unknown := set(options.only) - set(LOADS):
        parser.error(f"there is no load {unknown.pop()!r}; choose from {', '.join(LOADS)}")
    if options.rounds < 1 or not options.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    options.cores = choose_cores()
    return options


def main() -> int:
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    # Not every broker raises its own limit.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    setting = describe(options)
    reports, failures = run_rounds(options)
    sections = summarise(reports, options.only)
    table = markdown(sections, failures, options.brokers, setting)
    files = {
        "compare.md": table,
        "compare.svg": chart(sections, options.brokers, setting),
        "compare.json": json.dumps({"/".join(key): runs for key, runs in reports.items()}, indent=1),
    }
    for name, contents in files.items():
        (options.out / name).write_text(contents, encoding="utf-8")
    print(table)
    print(f"Wrote {', '.join(files)} in {options.out}", file=sys.stderr)
    return int(any(broker == "culex" for _, broker in failures))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
