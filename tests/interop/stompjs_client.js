// stompjs as a worker: it NACKs a job, answers it in a transaction, and is refused a topic.

const assert = require('node:assert');
const { EventEmitter, once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const { Client } = require('@stomp/stompjs');

globalThis.WebSocket = require('ws');
setTimeout(() => process.exit(27), 60000).unref();

const events = new EventEmitter();
const emit = (name) => (frame) => events.emit(name, frame);
const next = async (name) => (await once(events, name))[0];
const client = new Client({
  brokerURL: `ws://127.0.0.1:${process.argv[2]}/ws`,
  heartbeatIncoming: 2000,
  heartbeatOutgoing: 2000,
  reconnectDelay: 0,
  // One frame then spans many messages.
  splitLargeFrames: true,
  maxWebSocketChunkSize: 16,
  onConnect: emit('connected'),
  onUnhandledReceipt: emit('receipt'),
  onStompError: emit('refused'),
});

async function main() {
  client.activate();
  assert.equal((await next('connected')).headers.version, '1.2');
  client.subscribe('/queue/jobs.*', emit('job'), { ack: 'client-individual', receipt: 'in' });
  await next('receipt');
  const headers = { 'content-type': 'text/plain' };
  client.publish({ destination: '/topic/device.ready', body: 'süß', headers });

  (await next('job')).nack();
  const job = await next('job');
  assert.equal(job.headers.destination, '/queue/jobs.v1%2E2');
  // Either side would hang up in this time without the other's heart-beats.
  await sleep(7000);

  const transaction = client.begin();
  const { 'reply-to': destination, 'correlation-id': id, note } = job.headers;
  const copied = { 'correlation-id': id, note, transaction: transaction.id };
  client.publish({ destination, binaryBody: job.binaryBody, headers: copied });
  job.ack({ transaction: transaction.id });
  transaction.commit();

  client.publish({ destination: '/topic/$SYS.forged', headers: { receipt: 'no' } });
  const error = await next('refused');
  assert.equal(error.headers['receipt-id'], 'no');
  assert.match(error.headers.message, /may not write/);
  await client.deactivate();
}

main();
