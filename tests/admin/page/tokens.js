const { api, connect, eventually, visit } = require('./rig');

// The rig fails on any refused request, so no view may ask for more than its token allows.
visit(async ({ page, see, open, press, shows }) => {
  async function signIn(limits) {
    const { token } = await api('POST', 'tokens', limits);
    await press('Sign out');
    await page.getByLabel('Or paste the admin token').fill(token);
    await press('Sign in');
  }
  const tabs = (...names) => eventually(() => page.locator('nav a:visible').allInnerTexts(), names);
  async function hasNoButton(view, params, text) {
    await open(view, params);
    await see(text);
    await shows('main button:visible', []);
  }

  const { password } = await api('POST', 'users', { name: 'pump' });
  await connect('pump-1', { username: 'pump', password });
  await api('POST', 'publish', { topic: 'plant/flow', text: '7', retain: true });
  await api('POST', 'publish', { topic: 'office/door', text: 'open', retain: true });

  await signIn({ name: 'wall', read_only: true });
  await see('Messages a second');
  await tabs('Overview', 'Devices', 'Users', 'Topics', 'Trace');
  await hasNoButton('', {}, 'Messages a second');
  await hasNoButton('device', { id: 'pump-1' }, 'Keep alive');
  await hasNoButton('user', { name: 'pump' }, 'Connected from');
  await hasNoButton('roles', {}, 'unsubscribe');
  await hasNoButton('topics', { name: 'office/door' }, 'Trace');
  await shows('main a.button', ['Trace']);
  await open('users');
  await shows('main a.button', ['Groups and roles']);
  await open('add');
  await see('Messages a second');

  await signIn({ name: 'plant', filter: 'plant/#' });
  await see('1 topic,');
  await tabs('Topics', 'Publish', 'Trace');
  await open('trace', { filter: 'plant/#' });
  await see('Pause');
});
