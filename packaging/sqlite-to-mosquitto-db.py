#!/usr/bin/env python3
"""Converts the SQLite store of Mosquitto 2.1 to a mosquitto.db, which culex imports.

Stop Mosquitto first. The SQLite store keeps its contents, and the output must not exist.
"""

import argparse
import json
import os
import sqlite3
import struct
import sys
import tempfile
from pathlib import Path


def utf8(value):
    """SQLite hands back a topic that looks like a number as one."""
    return b"" if value is None else str(value).encode()


def varint(number):
    more = number >> 7
    return bytes([number & 0x7F | 0x80]) + varint(more) if more else bytes([number])


def sized(data):
    return struct.pack(">H", len(data)) + data


def block(data):
    return varint(len(data)) + data if data else b""


PROPERTIES = {
    "payload-format-indicator": lambda it: bytes([0x01, it["value"]]),
    "content-type": lambda it: b"\x03" + sized(utf8(it["value"])),
    "response-topic": lambda it: b"\x08" + sized(utf8(it["value"])),
    "correlation-data": lambda it: b"\x09" + sized(bytes.fromhex(it["value"])),
    "user-property": lambda it: b"\x26" + sized(utf8(it["name"])) + sized(utf8(it["value"])),
    # It has a column of its own.
    "message-expiry-interval": lambda it: b"",
}


def chunks(database):
    """Each chunk's kind and body. The 64-bit fields are in this machine's byte order."""
    for row in database.execute("SELECT * FROM base_msgs"):
        texts = [utf8(row[name]) for name in ("source_id", "source_username", "topic")]
        payload = row["payload"] or b""
        listed = json.loads(row["properties"] or "[]")
        properties = b"".join(PROPERTIES[it["identifier"]](it) for it in listed)
        yield 2, (
            struct.pack("=qq", row["store_id"], row["expiry_time"] or 0)
            + struct.pack(">I4H", len(payload), row["source_mid"] or 0, *map(len, texts))
            + struct.pack(">HBB", row["source_port"] or 0, row["qos"], row["retain"])
            + b"".join(texts) + payload + block(properties)
        )
    for row in database.execute("SELECT * FROM clients"):
        client, user = utf8(row["client_id"]), utf8(row["username"])
        interval, port = row["session_expiry_interval"] & 0xFFFFFFFF, row["listener_port"] or 0
        yield 6, (
            struct.pack("=q", row["session_expiry_time"] or 0)
            + struct.pack(">I4H4x", interval, 0, len(client), port, len(user))
            + client + user
        )
    for row in database.execute("SELECT * FROM client_msgs ORDER BY rowid"):
        client, identifier = utf8(row["client_id"]), row["subscription_identifier"]
        flags = row["retain"] << 4 | bool(row["dup"])
        yield 3, (
            struct.pack("=q", row["store_id"])
            + struct.pack(">HH4B", row["mid"], len(client), row["qos"], row["state"], flags, row["direction"])
            + client + block(b"\x0B" + varint(identifier) if identifier else b"")
        )
    for row in database.execute("SELECT * FROM subscriptions"):
        client, topic, options = utf8(row["client_id"]), utf8(row["topic"]), row["subscription_options"]
        identifier = row["subscription_identifier"] or 0
        yield 5, struct.pack(">IHHBB2x", identifier, len(client), len(topic), options & 3, options & ~3) + client + topic
    for row in database.execute("SELECT store_id FROM retains"):
        yield 4, struct.pack("=q", row["store_id"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sqlite", type=Path, help="usually mosquitto.sqlite3")
    parser.add_argument("output", type=Path, help="usually mosquitto.db, in the same folder")
    options = parser.parse_args()
    database = sqlite3.connect(options.sqlite.resolve().as_uri() + "?mode=ro", uri=True)
    database.row_factory = sqlite3.Row
    database.execute("BEGIN")
    with tempfile.NamedTemporaryFile(dir=options.output.parent) as file:
        file.write(b"\0\xB5\0mosquitto db" + struct.pack(">II", 0, 6))
        for kind, body in chunks(database):
            file.write(struct.pack(">II", kind, len(body)) + body)
        file.flush()
        os.fsync(file.fileno())
        os.link(file.name, options.output)
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'wills'").fetchone():
        for row in database.execute("SELECT client_id FROM wills"):
            print(f"Warning: the will of {row['client_id']!r} is left out.", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (OSError, sqlite3.Error) as error:
        sys.exit(f"Error: {error}")
