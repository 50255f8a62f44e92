const { assert, connect, visit } = require('./rig');

visit(async ({ page, see, open, shows }) => {
  const fact = (label) => `.facts > div:has(dt:text-is("${label}")) dd`;
  const silent = await connect('silent', { keepalive: 4 });
  // It neither pings nor closes the connection, as if it had lost its power.
  silent.keepaliveManager.destroy();

  for (let turn = 0; turn < 4; turn++) await connect('quiet-twin');
  for (let turn = 0; turn <= 300; turn++) await connect('noisy-twin');
  await see(/noisy-twin was taken over 300 times/);
  await see(/quiet-twin was taken over 3 times/);
  await open('device', { id: 'noisy-twin' });
  await shows(fact('Takeovers'), ['300']);

  await open('device', { id: 'silent' });
  await see(/timeout/);
  const moment = async (label) =>
    Date.parse(await page.locator(`${fact(label)} time`).getAttribute('datetime'));
  assert.ok((await moment('When')) - (await moment('Last seen')) >= 4000);
});
