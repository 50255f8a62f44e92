const { api, assert, connect, signInLink, visit } = require('./rig');

const { ADMIN_URL, TOKEN } = process.env;

visit(async (first) => {
  await connect('pump');
  const second = await first.newTab();
  await second.open('device', { id: 'pump' });
  await second.shows('h1', ['pump']);

  // The token is in nothing that outlasts the tabs, or that goes to another port.
  const lasting = await first.page.context().storageState({ indexedDB: true });
  assert.deepEqual(lasting, { cookies: [], origins: [] });
  assert.ok(!second.page.url().includes(TOKEN));

  await first.follow('Publish');
  await first.page.getByLabel('Payload').fill('for the admin alone');
  await second.press('Sign out');
  await first.shows('h1', ['Sign in']);
  await second.page.reload();
  await second.shows('h1', ['Sign in']);

  // A link signs in each tab that waits, and each keeps its address.
  await second.page.goto(await signInLink());
  await second.shows('h1', ['pump']);
  await first.shows('h1', ['Publish']);
  assert.equal(await first.page.getByLabel('Payload').inputValue(), '');

  // Another origin is given nothing, although it is the same broker.
  const stranger = await first.page.context().newPage();
  await stranger.goto(ADMIN_URL.replace('127.0.0.1', 'localhost'));
  await stranger.getByLabel('Or paste the admin token').waitFor();

  // A tab hands on the token that it has, with its limits.
  await first.press('Sign out');
  await second.shows('h1', ['Sign in']);
  const { token } = await api('POST', 'tokens', { name: 'wall', read_only: true });
  await first.page.getByLabel('Or paste the admin token').fill(token);
  await first.press('Sign in');
  await second.see('Keep alive');
  await second.shows('main button:visible', []);
});
