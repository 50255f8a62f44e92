// The service rejects each message once, and always fails for the payload `crash`.

const { assert, connect, visit } = require('./rig');

const { HOSTILE } = process.env;

visit(async ({ page, see, press, follow, shows }) => {
  const till = await connect('till');
  for (const [topic, payload] of [[HOSTILE, HOSTILE], [2, 'x'.repeat(300)], [3, '3'], [4, 'crash']]) {
    await till.publishAsync(`orders/${topic}`, payload, { qos: 1 });
  }
  await see('1 message waiting, 3 set aside');
  await follow('orders');
  await see('it answers 500 Internal Server Error');
  await see('400 Bad Request: <img src=x');
  assert.equal(await page.locator('main img').count(), 0);
  await press('Show');
  await shows('.payload', ['x'.repeat(300)]);
  await page.setViewportSize({ width: 390, height: 800 });
  assert.ok(await page.locator('html').evaluate((it) => it.scrollWidth <= it.clientWidth));

  const row = (index) => page.locator('.set-aside > li').nth(index);
  await row(0).getByRole('button', { name: 'Discard' }).click();
  await press('Discard');
  await see('Discarded 1 message.');
  await shows('.set-aside .name', ['orders/2', 'orders/3']);
  await row(0).getByRole('button', { name: 'Resend' }).click();
  await shows('.set-aside .name', ['orders/3']);
  await press('Resend all');
  await shows('.set-aside .name', []);

  await press('Try now');
  await see('It does not wait any longer.');
  await press('Set the next one aside');
  await see('skipped by an administrator');
  await shows('main .badge', ['working']);
  await press('Discard all');
  await press('Discard');
  await shows('.set-aside .name', []);
  await shows('.facts div:has(dt:text-is("Delivered")) dd', ['2']);
});
