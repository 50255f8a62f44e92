// MQTT.js behind the few flags of mosquitto_pub and mosquitto_sub that the tests use.

const mqtt = require("mqtt");

const [role, ...words] = process.argv.slice(2);
const flag = (name) => (words.includes(name) ? words[words.indexOf(name) + 1] : undefined);
const version = {
  31: { protocolId: "MQIsdp", protocolVersion: 3 },
  311: { protocolVersion: 4 },
  5: { protocolVersion: 5 },
}[flag("-V")];
const options = { qos: Number(flag("-q")) };
setTimeout(() => process.exit(27), 1000 * (flag("-W") ?? 20)).unref();

async function main() {
  const client = await mqtt.connectAsync(`mqtt://${flag("-h")}:${flag("-p")}`, version);
  if (role === "pub") {
    await client.publishAsync(flag("-t"), flag("-m"), options);
    await client.endAsync();
  } else {
    client.on("message", (_, payload, packet) => console.log(`${packet.qos} ${payload}`));
    await client.subscribeAsync(flag("-t"), options);
  }
}

main();
