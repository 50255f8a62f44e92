const { api, assert, connect, eventually, subscribeAndLeave, visit } = require('./rig');

const IDS = '.devices tbody a';

visit(async ({ page, see, open, press, follow, shows }) => {
  const fleet = Array.from({ length: 60 }, (_, index) => `node-${10 + index}`);
  await Promise.all(fleet.map((id) => connect(id)));
  await subscribeAndLeave('sleeper', 'news');
  const will = { topic: 'pump/state', payload: 'lost' };
  const pump = await connect('pump', { username: 'plant', will });
  await pump.subscribeAsync('pump/set');
  await pump.publishAsync('news', 'x', { qos: 1 });

  await follow('Devices');
  await shows(IDS, fleet.slice(0, 50));
  await press('Next');
  await shows(IDS, [...fleet.slice(50), 'pump', 'sleeper']);
  await press('Previous');
  await shows(IDS, fleet.slice(0, 50));
  await page.getByRole('searchbox').fill('PLANT');
  await shows(IDS, ['pump']);

  await follow('pump');
  for (const text of ['pump/set', 'pump/state', 'lost', 'MQTT 5', 'plant']) await see(text);
  await press('Disconnect');
  await eventually(() => pump.connected, false);
  await see(/administrator/i);
  await follow('All devices');
  await page.getByRole('searchbox').fill('');
  await page.getByLabel('Offline').check();
  await shows(IDS, ['sleeper']);
  await follow('sleeper');
  await page.goBack();
  await shows(IDS, ['sleeper']);
  assert.ok(await page.getByLabel('Offline').isChecked());

  await follow('sleeper');
  await see('1 message,');
  await press('Drop session');
  await press('Cancel');
  assert.equal((await api('GET', 'client?id=sleeper')).state, 'offline');
  await shows('dialog', []);
  await press('Drop session');
  await page.getByRole('dialog').getByRole('button', { name: 'Drop session' }).click();
  await see('The session was dropped, with 1 message.');
  await shows('.presence', ['gone']);

  await Promise.all(['pump-1', 'pump-10'].map((it) => connect(`of-${it}`, { username: it })));
  await open('devices', { username: 'pump-1' });
  await shows(IDS, ['of-pump-1']);
  await press('Select all 1');
  await see('1 selected');
  await press('Drop sessions');
  await see('1 connected client will be disconnected.');
  await press('Cancel');
  await follow('Show all');
  await shows(IDS, fleet.slice(0, 50));
});
