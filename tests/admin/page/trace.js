const { assert, connect, eventually, visit } = require('./rig');

visit(async ({ page, see, open, press, follow, shows, tolerate }) => {
  const small = await connect('small', { properties: { maximumPacketSize: 100 } });
  await small.subscribeAsync('t/big');
  const writer = await connect('writer');
  const lines = page.locator('.log li');

  await follow('Trace');
  await page.getByLabel('Filter or client id').fill('t/#');
  await press('Start');
  await see('Waiting for a message');
  await writer.publishAsync('t/big', 'x'.repeat(200));
  await shows('.log .badge', ['received', 'dropped']);
  await shows('.log li.bad .who', ['small']);

  await press('Pause');
  await writer.publishAsync('t/other', 'later');
  await see('2 new lines');
  assert.equal(await lines.count(), 2);
  await press('Resume');
  await shows('.log .badge', ['received', 'dropped', 'received', 'unrouted']);
  await press('Clear');
  await shows('.log li', []);

  await press('Pause');
  for (let number = 0; number < 300; number++) await writer.publishAsync('t/n', 'x', { qos: 1 });
  await see('600 new lines');
  await press('Resume');
  await see('200 lines not shown');
  await eventually(() => lines.count(), 401);

  // More at once than the broker keeps for a viewer.
  await eventually(async () => {
    for (let number = 0; number < 3000; number++) writer.publish('t/n', 'x');
    await page.getByText('Lines are missing').first().waitFor({ timeout: 10_000 });
    return true;
  });
  await eventually(() => lines.count(), 500);

  await open('trace', { client: 'late' });
  await see('Waiting for a packet');
  await (await connect('late', { username: 'u', password: 'hunter2' })).endAsync();
  await shows('.log strong', ['CONNECT', 'CONNACK', 'DISCONNECT']);
  assert.doesNotMatch(await page.locator('.log').textContent(), /hunter2/);

  tolerate('400');
  await open('trace', { filter: 'a/#/b' });
  await page.locator('.notice.bad').waitFor();
});
