// Each kind of request and each view, by whichever way and in whichever browser page.rs has chosen.

const { assert, connect, eventually, subscribeAndLeave, visit } = require('./rig');

const { ADMIN_URL } = process.env;

visit(async ({ page, newTab, see, open, press, follow, shows }) => {
  await subscribeAndLeave('sleeper', '$share/workers/plant/#');
  const pump = await connect('pump');
  await pump.subscribeAsync('plant/set');

  // One short line must get through, although it fills no proxy's buffer.
  await open('trace', { filter: 'plant/#' });
  await see('Waiting for a message');
  await pump.publishAsync('plant/flow', '{"litres":7}', { qos: 1, retain: true });
  await shows('.log li.in .body', ['{"litres":7}']);

  await follow('Publish');
  await page.getByLabel('Topic', { exact: true }).fill('plant/set');
  await page.getByLabel('Payload').fill('on');
  await press('Publish');
  await see('Of 2 subscribers:');
  await follow('Trace');
  await shows('.log li.in .body', ['{"litres":7}', 'on']);
  await press('Stop');

  await open('topics', { name: 'plant/flow' });
  await shows('.payload', ['{\n  "litres": 7\n}']);
  await page.reload();
  await shows('.topic h2', ['plant/flow']);

  await follow('Devices');
  await page.getByRole('searchbox').fill('pum');
  await shows('.devices tbody a', ['pump']);
  await follow('Refused clients');
  await see('No refusal is known');
  await follow('All devices');
  await follow('Shared groups');
  await follow('workers');
  await shows('.devices tbody a', ['sleeper']);
  await open('device', { id: 'pump' });
  await see('Keep alive');
  await press('Drop session');
  await page.getByRole('dialog').getByRole('button', { name: 'Drop session' }).click();
  await see('The session was dropped');
  await eventually(() => pump.connected, false);

  await open('history');
  await see('Events');
  await follow('Overview');
  await press('Reload configuration');
  await see('The configuration is reloaded.');
  assert.ok(await page.locator('.brand img').evaluate((it) => it.naturalWidth > 0));

  // Under a path, the origin's other pages may be another program's, so the token is not handed on.
  const other = await newTab();
  await other.open('devices');
  await other.shows('h1', [new URL(ADMIN_URL).pathname === '/' ? 'Devices' : 'Sign in']);
});
