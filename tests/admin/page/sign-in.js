const { assert, signInLink, visit } = require('./rig');

const { ADMIN_URL, TOKEN } = process.env;

visit(async ({ page, see, open, press, shows, tolerate }) => {
  assert.equal(page.url(), `${ADMIN_URL}#/`);
  await page.reload();
  await shows('h1', ['Overview']);

  await press('Sign out');
  await see(/culex ctl .*page/);
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);

  // A link works once.
  const link = await signInLink();
  await page.goto(link);
  await press('Sign out');
  tolerate('401');
  await page.goto(link);
  await see('That link is used or too old');

  // The token leads on to the view that was asked for.
  await open('publish');
  await page.getByLabel('admin token').fill('wrong');
  await press('Sign in');
  await see('That is not this broker’s token.');
  await page.getByLabel('admin token').fill(` ${TOKEN} `);
  await page.keyboard.press('Enter');
  await shows('h1', ['Publish']);

  tolerate('ERR_INTERNET_DISCONNECTED');
  await page.context().setOffline(true);
  await open('devices');
  await see('The broker cannot be reached.');
  await page.context().setOffline(false);
  await see('No devices yet');
  assert.equal(await page.getByRole('alert').count(), 0);

  await page.evaluate(() => sessionStorage.setItem('culex-token', 'an old one'));
  await see('The broker no longer takes this token');
});
