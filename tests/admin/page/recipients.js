const { connect, subscribeAndLeave, visit } = require('./rig');

visit(async ({ page, see, open, press, follow, shows }) => {
  await (await connect('reader')).subscribeAsync('lamp', { qos: 1 });
  const denied = await connect('denied', { username: 'outsider' });
  await denied.subscribeAsync('#', { qos: 1 });
  await subscribeAndLeave('sleeper', 'lamp');

  await open('publish', { topic: 'lamp' });
  await page.getByLabel('Payload').fill('on');
  await press('Publish');
  await see('Of 3 subscribers: 2 missed it, 1 sent.');
  await shows('.recipients tr:has(.good) a', ['reader']);
  await page.getByRole('row', { name: /denied missed .*ACL/ }).waitFor();
  await page.getByRole('row', { name: /sleeper missed .*(offline|QoS 0)/i }).waitFor();

  await page.getByLabel('QoS 1').check();
  await page.getByLabel('Retain').check();
  await press('Publish');
  await see('Of 3 subscribers: 1 missed it, 1 queued, 1 sent.');
  await shows('.recipients a', ['denied', 'sleeper', 'reader']);

  await follow('denied');
  await see('Keep alive');
  await follow('Trace');
  await see('Waiting for a packet');
  await denied.subscribeAsync('+');
  await shows('.log li.bad .what > a', ['lamp']);
  await page.locator('.log li.bad').getByText('ACL').waitFor();
});
