"""Three NATS servers and three brokers, each in a network namespace of its own.

The servers and the brokers share one network, and the clients reach the brokers by another. So a
broker can be cut off from the cluster and keep its clients.
"""

import itertools
import json
import os
import secrets
import shutil
import signal
import subprocess
import time
import urllib.request
import zlib
from pathlib import Path

MACHINES = (1, 2, 3)
# After this many seconds, a NATS server that is still behind is taken to be stuck.
STUCK = 40
ENGINE = ",".join(f"nats://10.1.0.1{n}" for n in MACHINES)


def ip(*words):
    subprocess.run(["ip", *words], check=True)


def client_address(n):
    return f"10.2.0.2{n}"


class Process:
    """One program, with its namespace and its folder."""

    def __init__(self, lab, name, host, networks):
        self.name, self.namespace = name, f"{lab.prefix}-{name}"
        self.folder, self.log = lab.folder / name, lab.folder / f"{name}.log"
        self.command, self.child = [], None
        ip("netns", "add", self.namespace)
        ip("-n", self.namespace, "link", "set", "lo", "up")
        for net in networks:
            outer, inner = f"{name}-{net}", f"eth{net}"
            ip(
                "link",
                "add",
                outer,
                "type",
                "veth",
                "peer",
                inner,
                "netns",
                self.namespace,
            )
            ip("link", "set", outer, "master", f"net{net}", "up")
            ip(
                "-n",
                self.namespace,
                "address",
                "add",
                f"10.{net}.0.{host}/24",
                "dev",
                inner,
            )
            ip("-n", self.namespace, "link", "set", inner, "up")
        self.networks = networks

    def start(self):
        if self.child is None or self.child.poll() is not None:
            self.folder.mkdir(exist_ok=True)
            with self.log.open("a") as log:
                command = ["ip", "netns", "exec", self.namespace, *self.command]
                self.child = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self):
        if self.child:
            self.child.kill()
            self.child.wait()
            self.child = None

    def wipe(self):
        self.kill()
        shutil.rmtree(self.folder)

    def stop(self):
        self.child.terminate()

    def pause(self):
        self.child.send_signal(signal.SIGSTOP)

    def partition(self):
        ip("link", "set", f"{self.name}-1", "nomaster")

    def isolate(self):
        """Cuts a NATS server off from the other two, and not from the brokers."""
        for n in MACHINES:
            ip("-n", self.namespace, "route", "add", "blackhole", f"10.1.0.1{n}")

    def unplug(self):
        """Ends the process as a power cut does, with no word to its peers."""
        for net in self.networks:
            ip("link", "set", f"{self.name}-{net}", "nomaster")
        self.kill()

    def heal(self):
        ip("-n", self.namespace, "route", "flush", "type", "blackhole")
        for net in self.networks:
            ip("link", "set", f"{self.name}-{net}", "master", f"net{net}")
        if self.child:
            self.child.send_signal(signal.SIGCONT)
        self.start()

    def has_thread(self, name):
        try:
            tasks = Path(f"/proc/{self.child.pid}/task").iterdir()
            return any((task / "comm").read_text().strip() == name for task in tasks)
        except OSError:
            return False


class Lab:
    """The caller must run in a namespace of its own, which gets the two bridges."""

    def __init__(self, folder, prefix, culex, nats, shards):
        self.folder, self.prefix, self.culex = folder, prefix, culex
        self.shards = shards
        ip("link", "set", "lo", "up")
        for net in (1, 2):
            ip("link", "add", f"net{net}", "up", "type", "bridge")
            ip("address", "add", f"10.{net}.0.1/24", "dev", f"net{net}")
        (folder / "secret").write_text(secrets.token_hex(32))
        self.servers = {n: self.server(n, nats) for n in MACHINES}
        self.brokers = {n: self.broker(n) for n in MACHINES}

    def server(self, n, program):
        server = Process(self, f"nats{n}", f"1{n}", [1])
        routes = json.dumps([f"nats://10.1.0.1{other}:6222" for other in MACHINES])
        config = self.folder / f"nats{n}.conf"
        config.write_text(f"""
            server_name: nats{n}
            http_port: 8222
            jetstream {{ store_dir: "{server.folder}", sync_interval: always }}
            cluster {{ name: culex, port: 6222, routes: {routes} }}
        """)
        server.command = [program, "-c", config]
        return server

    def broker(self, n):
        broker = Process(self, f"culex{n}", f"2{n}", [1, 2])
        config = self.folder / f"culex{n}.conf"
        config.write_text(f"""
            user root
            listener 1883
            allow_anonymous true
            connection_messages false
            control_socket false
            persistence_location {broker.folder}
            cluster_engine {ENGINE}
            cluster_listener 10.1.0.2{n}:1884
            cluster_secret_file {self.folder}/secret
            cluster_checkpoint_size 64K
        """)
        broker.command = [self.culex, "-c", config]
        return broker

    def id_in(self, shard, prefix):
        """A client id whose session is in this shard, counted round."""
        ids = (f"{prefix}-{n}" for n in itertools.count())
        return next(
            it for it in ids if (zlib.crc32(it.encode()) - shard) % self.shards == 0
        )

    def processes(self):
        return [*self.brokers.values(), *self.servers.values()]

    def start(self):
        first, second, third = self.servers.values()
        first.start()
        second.start()
        # A server that starts during the first election can be left out of JetStream for good.
        end = time.monotonic() + 60
        while "metadata leader" not in first.log.read_text():
            assert time.monotonic() < end, "the NATS servers have elected no leader"
            time.sleep(0.1)
        third.start()
        create = [self.culex, "cluster", "create", ENGINE, "--shards", str(self.shards)]
        subprocess.run(create, check=True)
        for broker in self.brokers.values():
            broker.start()

    def close(self):
        for process in self.processes():
            process.kill()

    def status(self):
        command = [self.culex, "cluster", "status", ENGINE, "--json"]
        output = subprocess.run(command, capture_output=True, text=True, check=False)
        return (
            json.loads(output.stdout)
            if output.stdout
            else {"warnings": [output.stderr]}
        )

    def server_is_well(self, n):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(
                f"http://10.1.0.1{n}:8222/jsz?streams=true", timeout=2
            ) as answer:
                streams = json.load(answer)["streams"]
            with opener.open(f"http://10.1.0.1{n}:8222/healthz", timeout=2):
                return streams == 2 * self.shards
        except OSError:
            return False

    def await_health(self, patience=180):
        """Waits until one more fault can be borne, and returns the status."""
        end, restart_at = time.monotonic() + patience, time.monotonic() + STUCK
        while True:
            for process in self.processes():
                assert process.child.poll() is None, (
                    f"{process.name} has ended by itself"
                )
            status = self.status()
            nodes = status.get("nodes", [])
            assert all(node["state"] != "halted" for node in nodes), status
            owned = [len(it["owns"]) for it in nodes if it["ready"]]
            is_even = len(owned) == len(MACHINES) and max(owned) - min(owned) <= 1
            is_well = is_even and not status["warnings"]
            if is_well and all(map(self.server_is_well, MACHINES)):
                return status
            assert time.monotonic() < end, f"the cluster does not get well: {status}"
            if time.monotonic() >= restart_at:
                self.restart_stuck_server(status)
                restart_at = time.monotonic() + STUCK

    def restart_stuck_server(self, status):
        """After a restart, NATS 2.10.27 now and then leaves a replica behind for good. The manual
        has the operator restart the server that the status names."""
        lagging = (status.get("engine") or {}).get("lagging")
        for server in self.servers.values():
            if lagging == [server.name]:
                print(f"{server.name} stays behind, and is restarted.", flush=True)
                server.kill()
                server.heal()


def owner_of(shard):
    return int(shard["owner"].split(":")[0][-1])


def leader_of(shard):
    return int(shard["leader"][-1])


def remove_namespaces(prefix):
    for name in os.listdir("/run/netns"):
        if name.startswith(f"{prefix}-"):
            ip("netns", "delete", name)
