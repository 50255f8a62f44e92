const fs = require('node:fs');
const { assert, connect, eventually, subscribeAndLeave, visit } = require('./rig');

visit(async ({ page, see, press, follow, shows, tolerate }) => {
  await see('Bridge uplink has no connection');
  await subscribeAndLeave('archiver', 'log');
  const small = await connect('small', { properties: { maximumPacketSize: 100 } });
  await small.subscribeAsync('log');
  const writer = await connect('writer');
  await writer.publishAsync('log', 'x'.repeat(200), { qos: 1 });
  await shows('.card:has(h2:text("Largest backlogs")) tbody td:nth-child(2)', ['1']);
  await shows('.card:has(h2:text("Not delivered")) dl', ['Too large for the client1']);

  setInterval(() => writer.publish('tick', ''), 20);
  const incoming = page.locator('.charts .card').first();
  await eventually(async () => parseFloat(await incoming.textContent().then((it) =>
    it.replace('Messages a second', ''))) > 0);
  assert.match(await incoming.locator('.line').first().getAttribute('d'), /^M[\d.]+,[\d.]+/);

  // Updates leave the focus and the selection alone.
  const backlog = page.getByRole('link', { name: 'archiver' });
  await backlog.focus();
  await page.getByText(/up for/).evaluate((it) => getSelection().selectAllChildren(it));
  const selected = () => page.evaluate(() => String(getSelection()));
  const before = await selected();
  assert.match(before, /^Version/);
  for (let turn = 0; turn < 3; turn++) await page.waitForResponse(/status/);
  assert.equal(await selected(), before);
  await shows(':focus', ['archiver']);

  await press('Reload configuration');
  await see('The configuration is reloaded.');
  fs.appendFileSync('FILE', '\npid_file pid\n');
  await press('Reload configuration');
  await see('only in part. A change of pid_file');
  tolerate('409');
  fs.appendFileSync('FILE', '\nno_such_word 1\n');
  await press('Reload configuration');
  await see('no_such_word');

  for (let turn = 0; turn < 4; turn++) await connect('twin');
  await see('The client id twin was taken over');
  await follow('See the device');
  await shows('h1', ['twin']);
});
