"""Kills, pauses, wipes and partitions a real cluster's processes, one fault at a time.

    sudo python3 tests/cluster/failover/run.py CULEX NATS_SERVER --faults 200

It fails if an acknowledged message is lost or out of order, a QoS 2 message comes twice, a session,
a will or a retained message is missing, or the cluster does not recover. Each fault is aimed at one
shard, whose owner has others too. It prints how long that shard took to recover from each kind of
fault, and does not judge that.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import clients
from lab import MACHINES, Lab, ip, leader_of, owner_of, remove_namespaces

# The first few are the short form.
FAULTS = [
    ("owner", "kill"),
    ("owner", "stop"),
    ("owner", "pause"),
    ("leader", "wipe"),
    ("owner", "partition"),
    ("owner and leader", "unplug"),
    ("owner", "wipe"),
    ("leader", "partition"),
    ("leader", "kill"),
    ("leader", "pause"),
    ("follower", "kill"),
    ("follower", "pause"),
    ("follower", "wipe"),
    ("follower", "partition"),
    ("replica", "kill"),
    ("replica", "pause"),
    ("replica", "wipe"),
    ("replica", "partition"),
    ("owner and replica", "unplug"),
    ("leader", "isolate"),
    ("replica", "isolate"),
    ("owner", "kill"),
]
PATIENCE = 120
# A base takes long enough to upload that a fault can fall within its checkpoint.
BALLAST = "x" * 600_000


class Trial:
    def __init__(self, lab, dice):
        self.lab, self.dice = lab, dice
        self.subscribers = [
            clients.Subscriber(lab.id_in(2 * n, f"s{n}"), n == 1) for n in range(3)
        ]
        kinds = [(is_v5, qos) for is_v5 in (False, True) for qos in (1, 2)]
        self.publishers = [
            clients.Publisher(lab.id_in(shard, f"p{shard}"), *kind, 40)
            for shard, kind in zip([0, 1, 3, 5], kinds, strict=True)
        ]
        self.shared = {it.name: set() for it in self.publishers}
        self.members = [
            clients.Member(lab.id_in(n, f"m{n}"), n == 1, self.shared) for n in (1, 2)
        ]
        self.wills, self.state = set(), {}
        self.recoveries, self.in_checkpoints = defaultdict(list), 0

    def run(self, count):
        self.lab.start()
        status = self.lab.await_health()
        assert clients.retain(1, "", "ballast", BALLAST, PATIENCE)
        for client in self.subscribers + self.members:
            client.start()
            assert client.subscribed.wait(PATIENCE)
        for client in self.publishers:
            client.start()
        for number in range(count):
            # One subscriber is away for most faults, so that its queue has to outlive them.
            self.subscribers[0].is_wanted_online = number % 5 == 4
            self.members[0].is_wanted_online = number % 3 != 1
            self.strike(number, self.dice.choice(status["shards"]))
            status = self.lab.await_health()
            self.check_faults()
        self.settle()
        self.report(count, status)

    def victims(self, who, shard):
        owner, leader = owner_of(shard), leader_of(shard)
        follower = self.dice.choice([n for n in MACHINES if n != owner])
        replica = self.dice.choice([n for n in MACHINES if n != leader])
        brokers, servers = self.lab.brokers, self.lab.servers
        roles = {
            "owner": brokers[owner],
            "follower": brokers[follower],
            "leader": servers[leader],
            "replica": servers[replica],
        }
        return [roles[role] for role in who.split(" and ")]

    def strike(self, number, shard):
        who, what = FAULTS[number % len(FAULTS)]
        victims, owner = self.victims(who, shard), self.lab.brokers[owner_of(shard)]
        spared = [n for n, broker in self.lab.brokers.items() if broker not in victims]

        def add_will(paho):
            paho.will_set(f"will/{number}", "gone", 1)

        name = self.lab.id_in(shard["shard"], f"doomed{number}")
        doomed = clients.visit(self.dice.choice(MACHINES), name, PATIENCE, add_will)
        assert doomed, "a healthy cluster has refused a client"
        self.wills.add(str(number))
        in_checkpoint = (number + number // len(FAULTS)) % 2 == 0 and await_checkpoint(
            owner
        )
        self.in_checkpoints += in_checkpoint

        began = time.monotonic()
        for victim in victims:
            getattr(victim, what)()
        if what == "stop":
            # Until it has acted on the signal, the old owner could still answer.
            time.sleep(0.02)
        topic, value = f"state/{number}", f"{who}: {what}"
        name = self.lab.id_in(shard["shard"], f"probe{number}")
        while not clients.retain(self.dice.choice(spared), name, topic, value, 1):
            assert time.monotonic() < began + PATIENCE, f"no recovery from {value}"
        took = time.monotonic() - began
        self.state[topic] = value
        self.recoveries[value].append(took)
        during = " during a checkpoint" * in_checkpoint
        names = " and ".join(victim.name for victim in victims)
        print(f"{number + 1}: {what} {names} ({who}){during}: {took:.2f} s", flush=True)

        clients.hang_up(doomed)
        if what == "stop":
            assert victims[0].child.wait(PATIENCE) == 0
        # Now and then a fault outlasts the patience of an owner that is cut off.
        time.sleep(self.dice.choice([0, 0, 0, 1, 1, 2, 2, 10] if number >= 8 else [0]))
        for victim in victims:
            victim.heal()

    def check_faults(self):
        everyone = self.subscribers + self.members + self.publishers
        faults = [fault for it in everyone for fault in it.faults]
        assert not faults, faults[:10]

    def debts(self):
        for publisher in self.publishers:
            if publisher.waiting:
                yield f"{publisher.name} awaits {len(publisher.waiting)} acknowledgements"
            if lacking := publisher.sent - len(self.shared[publisher.name]):
                yield f"the group lacks {lacking} messages of {publisher.name}"
        for it in self.subscribers:
            for publisher in self.publishers:
                if it.next[publisher.name] != publisher.sent:
                    yield f"{it.name} has {it.next[publisher.name]} of {publisher.sent} messages"
            if self.wills - it.wills:
                yield f"{it.name} lacks the wills {self.wills - it.wills}"

    def settle(self):
        self.subscribers[0].is_wanted_online = self.members[0].is_wanted_online = True
        for publisher in self.publishers:
            publisher.is_done = True
        end = time.monotonic() + PATIENCE
        time.sleep(1)
        while debts := list(self.debts()):
            assert time.monotonic() < end, debts
            time.sleep(0.2)
        self.check_faults()
        for shard in range(max(self.lab.shards, len(MACHINES))):
            n, name = MACHINES[shard % len(MACHINES)], self.lab.id_in(shard, "late")
            assert clients.retained(n, name, len(self.state)) == self.state

    def report(self, count, status):
        for fault, times in sorted(self.recoveries.items()):
            median, worst = statistics.median(times), max(times)
            print(
                f"{fault:32} {len(times):3} times, median {median:5.2f} s, worst {worst:5.2f} s"
            )
        sent = sum(it.sent for it in self.publishers)
        repeats = sum(it.repeats.total() for it in self.subscribers)
        print(
            f"{count} faults, {self.in_checkpoints} of them during a checkpoint. {sent} messages "
            f"each reached {len(self.subscribers)} subscribers and a group, "
            f"with {repeats} repeats at QoS 1. "
            f"The journals have {status['engine']['journal_bytes']} bytes."
        )
        assert self.in_checkpoints > 0 and sent > 0


def await_checkpoint(owner):
    end = time.monotonic() + 8
    while time.monotonic() < end:
        if owner.has_thread("culex-compact"):
            return True
        time.sleep(0.002)
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("culex", type=os.path.abspath)
    parser.add_argument("nats_server", type=os.path.abspath)
    parser.add_argument("--faults", type=int, default=8)
    parser.add_argument("--shards", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inside", metavar="PREFIX", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.inside:
        prefix = f"culex{os.getpid()}"
        ip("netns", "add", f"{prefix}-clients")
        try:
            again = [sys.executable, *sys.argv, "--inside", prefix]
            return subprocess.call(["ip", "netns", "exec", f"{prefix}-clients", *again])
        finally:
            remove_namespaces(prefix)
    folder = Path(tempfile.mkdtemp(prefix="culex-failover-"))
    print(f"After a failure, the logs stay in {folder}.", flush=True)
    lab = Lab(folder, args.inside, args.culex, args.nats_server, args.shards)
    try:
        Trial(lab, random.Random(args.seed)).run(args.faults)
    finally:
        lab.close()
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
