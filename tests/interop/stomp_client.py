"""stomp.py as a worker: it NACKs a job, answers it in a transaction, and is refused a topic."""

import queue
import sys
import time

import stomp

port, kind = int(sys.argv[1]), sys.argv[2]
frames = queue.Queue()


class Listener(stomp.ConnectionListener):
    def on_message(self, frame):
        frames.put(frame)

    on_receipt = on_error = on_message


def expect(command):
    frame = frames.get(timeout=30)
    assert frame.cmd == command, frame
    return frame


def names(message):
    """The arguments by which this version names a message in an ACK or a NACK."""
    headers = message.headers
    if kind == "1.1":
        return headers["message-id"], headers["subscription"]
    return (headers["message-id" if kind == "1.0" else "ack"],)


connect = {
    "1.0": stomp.Connection10,
    "1.1": stomp.Connection11,
    "1.2": stomp.Connection12,
    "websocket": stomp.WSStompConnection,
}[kind]
options = {} if kind == "1.0" else {"heartbeats": (2000, 2000)}
connection = connect([("127.0.0.1", port)], auto_decode=False, **options)
connection.set_listener("", Listener())
connection.connect(wait=True)
connection.subscribe("/queue/jobs.*", id="jobs", ack="client", receipt="subscribed")
expect("RECEIPT")
connection.send("/topic/device.ready", "süß".encode(), content_type="text/plain")

job = expect("MESSAGE")
assert job.headers["destination"] == "/queue/jobs.v1%2E2", job
if kind != "1.0":
    connection.nack(*names(job))
    job = expect("MESSAGE")
if kind == "1.2":
    # Either side would hang up in this time without the other's heart-beats.
    time.sleep(5)

transaction = connection.begin()
copied = {name: job.headers[name] for name in ["correlation-id", "note"]}
connection.send(
    job.headers["reply-to"], job.body, headers=copied, transaction=transaction
)
connection.ack(*names(job), transaction=transaction)
connection.commit(transaction, receipt="committed")
assert expect("RECEIPT").headers["receipt-id"] == "committed"

connection.send("/topic/$SYS.forged", "x", receipt="refused")
error = expect("ERROR")
assert (
    error.headers["receipt-id"] == "refused"
    and "may not write" in error.headers["message"]
)
