const { connect, eventually, visit } = require('./rig');

visit(async ({ page, see, press, follow, tolerate }) => {
  const [reader, got] = [await connect('reader'), []];
  await reader.subscribeAsync('lamp', { qos: 2, rap: true });
  reader.on('message', (_, payload, { qos, retain }) => got.push([[...payload], qos, retain]));

  await follow('Publish');
  const [topic, payload] = ['Topic', 'Payload'].map((it) => page.getByLabel(it, { exact: true }));
  await topic.fill('lamp');
  await payload.fill('ü');
  await press('Publish');
  await see('Of 1 subscriber: 1 sent.');

  await page.getByLabel('Hex').check();
  await press('Publish');
  await see('Hex needs two digits');
  await payload.fill('00 FF');
  await page.getByLabel('QoS 2').check();
  await page.getByLabel('Retain').check();
  await payload.press('Control+Enter');
  await eventually(() => got, [[[0xc3, 0xbc], 0, false], [[0, 0xff], 2, true]]);
  await see('Of 1 subscriber: 1 sent.');

  tolerate('400');
  await topic.fill('lamp/#');
  await press('Publish');
  await see('cannot hold + or #');
});
