// The listeners take users, tokens and certificates, in that order.

const { readFileSync } = require('node:fs');
const mqtt = require('mqtt');
const { api, assert, connect, eventually, visit } = require('./rig');

const { HOSTILE } = process.env;
const [USERS, TOKENS, CERTIFICATES] = process.env.MQTT_URLS.split(' ');

const FORGED = [{ alg: 'HS256' }, { sub: 'u' }, 'no signature']
  .map((it) => Buffer.from(JSON.stringify(it)).toString('base64url')).join('.');

const refuse = (url, options) => assert.rejects(
  mqtt.connectAsync(url, { protocolVersion: 5, reconnectPeriod: 0, ...options }, false));

visit(async ({ page, see, open, press, follow, shows, tolerate }) => {
  const login = async (name) =>
    ({ username: name, password: (await api('POST', 'users', { name })).password });
  const [pump, valve] = [await login('pump'), await login('valve')];
  await connect('taken', valve);

  await refuse(USERS, { clientId: 'pump-1', username: 'pump', password: 'wrong' });
  await refuse(USERS, { clientId: HOSTILE, username: 'nobody', password: 'wrong' });
  await refuse(USERS, { clientId: 'taken', ...pump });
  await refuse(TOKENS, { clientId: 'bearer', username: 'u', password: FORGED });
  await refuse(CERTIFICATES.replace('mqtt:', 'mqtts:'),
    { ca: readFileSync('server.crt'), servername: 'localhost' });
  // One that tries all the time does not push out those that tried once.
  for (let turn = 0; turn < 300; turn++) await refuse(USERS, { clientId: 'noisy' });

  await follow('See who was refused');
  await see('6 clients');
  await eventually(async () => (await page.locator('.refused .badge').allTextContents()).sort(),
    ['certificate', 'id taken', 'no credentials', 'token', 'unknown user', 'wrong password']);
  await see('300 attempts');
  assert.equal(await page.locator('main img').count(), 0);
  await page.getByRole('searchbox').fill(' NOBODY ');
  await shows('.refused a', [HOSTILE.replace('\u202e', '‹U+202E›')]);

  await open('devices', { search: 'pump-1' });
  await follow('1 refused client');
  await shows('.refused .badge', ['wrong password']);
  tolerate('404');
  await follow('pump-1');
  await shows('main .badge', ['refused', 'wrong password']);
  assert.equal(await page.getByText('No client has this id').count(), 0);

  await connect('pump-1', pump);
  await shows('main .badge', ['wrong password', 'let in since']);
  await press('Disconnect');
  await see('It was disconnected.');
});
