"""paho-mqtt behind the few flags of mosquitto_pub and mosquitto_sub that the tests use."""

import signal
import sys

from paho.mqtt import client as mqtt

role, *words = sys.argv[1:]
flags = dict(zip(words[::2], words[1::2]))
version = {"31": mqtt.MQTTv31, "311": mqtt.MQTTv311, "5": mqtt.MQTTv5}[flags["-V"]]
topic, qos = flags["-t"], int(flags["-q"])
signal.alarm(int(flags.get("-W", 20)))

client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=version)
if role == "pub":
    client.on_connect = lambda *_: client.publish(topic, flags["-m"], qos)
    client.on_publish = lambda *_: client.disconnect()
else:
    client.on_connect = lambda *_: client.subscribe(topic, qos)
    client.on_message = lambda _, __, got: print(got.qos, got.payload.decode(), flush=True)
client.connect(flags["-h"], int(flags["-p"]))
client.loop_forever()
