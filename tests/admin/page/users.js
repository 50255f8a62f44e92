const { api, assert, connect, eventually, visit } = require('./rig');

visit(async ({ page, see, press, follow, shows, tolerate }) => {
  const username = process.env.HOSTILE;
  const fill = (label, text) => page.getByLabel(label, { exact: true }).fill(text);
  const password = () => page.locator('.password').first().textContent();
  const fits = async () => assert.equal(await page.evaluate('document.body.scrollWidth'), 360);
  const stored = () => api('GET', `user?name=${encodeURIComponent(username)}`);
  await page.setViewportSize({ width: 360, height: 740 });

  await follow('Users');
  await see('No users yet');
  await follow('Add a device');
  tolerate('400');
  await fill('Name', 'a/b');
  await press('Add');
  await see('The name cannot hold / + or #');
  await fill('Name', username);
  await press('Add');
  await see('It cannot be shown again.');
  await fits();
  const first = await password();
  const device = await connect('device', { username, password: first });

  await follow('All users');
  await follow('Groups and roles');
  await fill('New role', 'alarms');
  await fill('May publish to', 'alarms/#');
  await press('Add role');
  await see('The role was added.');
  await fill('New group', 'north');
  await fill('Its roles, with commas between', 'alarms');
  await press('Add group');
  await shows('h3', ['device:devices/%u/#', 'north', 'alarms', 'device:devices/%u/#']);
  await fits();

  await follow('1 user');
  await shows('tbody .presence', ['online']);
  await fits();
  await page.locator('tbody a').click();
  await press('Rotate');
  await see('The last overlap has not ended.');
  await fits();
  const second = await password();
  assert.notEqual(second, first);
  assert.ok(device.connected);

  await fill('Name of a group', 'north');
  await press('Add group');
  await eventually(async () => (await stored()).groups, ['north', 'device:devices/%u/#']);
  const again = await connect('again', { username, password: second });
  await again.publishAsync('alarms/fire', '', { qos: 1 });

  await follow('Its clients');
  await see('These are the clients of');
  await shows('.devices tbody a', ['again', 'device']);
  await page.goBack();

  await press('Disable');
  await eventually(() => again.connected, false);
  await press('Enable');
  await see('It can log in again.');
  // The view may ask about the user once more before it is left.
  tolerate('404');
  await press('Delete user');
  await press('Delete');
  await see('No users yet');
});
