"""Paho clients that try the nodes in turn, and keep count of what they were promised."""

import random
import threading
import time
from collections import Counter, defaultdict

from lab import MACHINES, client_address
from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

KEEP_ALIVE = 4
WINDOW = 10


class Client(threading.Thread):
    """A persistent session. All calls to Paho are made on this thread."""

    def __init__(self, name, is_v5):
        super().__init__(name=name, daemon=True)
        if is_v5:
            options = {"protocol": mqtt.MQTTv5}
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = 86400
            self.how = {"clean_start": False, "properties": properties}
        else:
            options, self.how = {"clean_session": False}, {}
        self.paho = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, name, **options)
        self.paho.connect_timeout = 1
        self.paho.on_connect = self.on_connect
        self.logins, self.faults = 0, []
        self.is_online, self.is_wanted_online = False, True

    def on_connect(self, _client, _data, flags, reason, _properties):
        if not reason.is_failure:
            if self.logins > 0 and not flags.session_present:
                self.faults.append(f"{self.name} has lost its session")
            self.logins, self.is_online = self.logins + 1, True

    def work(self):
        """Does what is due while the client is connected."""

    def keep_releases(self):
        """After two attempts in a row to connect, Paho 2.1 sends a PUBLISH again for which it has
        sent PUBREL. MQTT-4.3.3-6 forbids that, since any broker takes it for a new message."""
        for message in self.paho._out_messages.values():
            if message.state == mqtt.mqtt_ms_resend_pubrel:
                message.state = mqtt.mqtt_ms_wait_for_pubcomp

    def run(self):
        while True:
            self.is_online = False
            time.sleep(0.05)
            if not self.is_wanted_online:
                continue
            self.keep_releases()
            try:
                address = client_address(random.choice(MACHINES))
                self.paho.connect(address, keepalive=KEEP_ALIVE, **self.how)
            except OSError:
                continue
            while (
                self.is_wanted_online and self.paho.loop(0.01) == mqtt.MQTT_ERR_SUCCESS
            ):
                if self.is_online:
                    self.work()


class Publisher(Client):
    def __init__(self, name, is_v5, qos, rate):
        super().__init__(name, is_v5)
        self.qos, self.interval, self.due = qos, 1 / rate, 0
        self.sent, self.waiting, self.is_done = 0, set(), False
        self.paho.on_publish = self.on_publish

    def on_publish(self, _client, _data, packet_id, reason, _properties):
        self.waiting.discard(packet_id)
        if reason.is_failure:
            self.faults.append(f"{self.name} was refused: {reason}")

    def work(self):
        if (
            not self.is_done
            and len(self.waiting) < WINDOW
            and time.monotonic() >= self.due
        ):
            payload = f"{self.sent} ".ljust(random.choice([20, 200, 2000]), ".")
            self.waiting.add(self.paho.publish(f"n/{self.name}", payload, self.qos).mid)
            self.sent, self.due = self.sent + 1, time.monotonic() + self.interval


class Subscriber(Client):
    def __init__(self, name, is_v5):
        super().__init__(name, is_v5)
        self.paho.on_message = self.on_message
        self.paho.on_subscribe = lambda *_: self.subscribed.set()
        self.subscribed, self.has_asked = threading.Event(), False
        self.next, self.repeats, self.wills = defaultdict(int), Counter(), set()

    def work(self):
        if not self.has_asked:
            self.paho.subscribe([("n/#", 2), ("will/#", 1)])
            self.has_asked = True

    def on_message(self, _client, _data, message):
        kind, name = message.topic.split("/")
        if kind == "will":
            self.wills.add(name)
            return
        number, expected = int(message.payload.split()[0]), self.next[name]
        if number > expected:
            self.faults.append(
                f"{self.name} has {number} from {name} before {expected}"
            )
        elif number < expected and message.qos == 2:
            self.faults.append(f"{self.name} has {number} from {name} twice, at QoS 2")
        self.repeats[name] += number < expected
        self.next[name] = max(expected, number + 1)


class Member(Client):
    """One of a shared group. The members note what they get in the same `received`."""

    def __init__(self, name, is_v5, received):
        super().__init__(name, is_v5)
        self.paho.on_message = self.on_message
        self.paho.on_subscribe = lambda *_: self.subscribed.set()
        self.subscribed, self.has_asked = threading.Event(), False
        self.received = received

    def work(self):
        if not self.has_asked:
            self.paho.subscribe("$share/group/n/#", 2)
            self.has_asked = True

    def on_message(self, _client, _data, message):
        name, number = message.topic.split("/")[1], int(message.payload.split()[0])
        if number in self.received[name] and message.qos == 2:
            self.faults.append(f"the group has {number} from {name} twice, at QoS 2")
        self.received[name].add(number)


def visit(n, name, patience, before=None, until=None):
    """Connects with a clean session, and waits for `until`. Returns the client, or None."""
    paho = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, name)
    paho.connect_timeout, end = 1, time.monotonic() + patience
    if before:
        before(paho)
    try:
        paho.connect(client_address(n), keepalive=2 * KEEP_ALIVE)
    except OSError:
        return None
    while time.monotonic() < end and paho.loop(0.01) == mqtt.MQTT_ERR_SUCCESS:
        if paho.is_connected() and (until is None or until(paho)):
            return paho
    hang_up(paho)
    return None


def hang_up(paho):
    if paho and paho.socket():
        paho.socket().close()


def retain(n, name, topic, payload, patience):
    """Returns whether a retained message was acknowledged."""
    sent = []

    def is_acknowledged(paho):
        sent[:] = sent or [paho.publish(topic, payload, 1, retain=True)]
        return sent[0].rc == mqtt.MQTT_ERR_SUCCESS and sent[0].is_published()

    paho = visit(n, name, patience, until=is_acknowledged)
    hang_up(paho)
    return paho is not None


def retained(n, name, wanted):
    """The retained messages under `state/`, once there are `wanted`, or after a while."""
    found = {}

    def prepare(paho):
        paho.on_connect = lambda *_: paho.subscribe("state/#", 1)
        paho.on_message = lambda _client, _data, it: found.update(
            {it.topic: it.payload.decode()}
        )

    hang_up(visit(n, name, 30, prepare, lambda _: len(found) >= wanted))
    return found
