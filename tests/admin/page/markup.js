const { assert, connect, visit } = require('./rig');

const { HOSTILE } = process.env;
const NAME = HOSTILE + 'W'.repeat(500);
const SHOWN = NAME.replace('\u202e', '‹U+202E›');

visit(async ({ page, see, open, follow, shows }) => {
  async function check(...selectors) {
    for (const selector of selectors) await shows(selector, [SHOWN]);
    assert.equal(await page.locator('main img').count(), 0);
    assert.doesNotMatch(await page.locator('html').textContent(), /\u202e/);
    const overflow = await page.locator('html').evaluate((it) => it.scrollWidth - it.clientWidth);
    assert.ok(overflow <= 0, `${page.url()} is ${overflow} pixels too wide`);
  }
  await page.setViewportSize({ width: 375, height: 700 });

  let client;
  for (let turn = 0; turn < 4; turn++) {
    client = await connect(NAME, { username: NAME, will: { topic: NAME, payload: NAME } });
  }
  await client.subscribeAsync(NAME);
  await client.publishAsync(NAME, NAME, { qos: 1, retain: true });
  await see('The client id <img');
  await check();
  // The broker has kept only the start of so long an id, which would lead to no device.
  await shows('.warnings a', []);

  await follow('Devices');
  await check('td.lead', 'td:nth-child(3)');
  await page.locator('td.lead a').dispatchEvent('click');
  await check('h1', '.payload', 'dd a', 'td .name');
  await follow('Trace');
  await see('Waiting for a packet');
  await client.publishAsync(NAME, NAME, { properties: { userProperties: { [HOSTILE]: NAME } } });
  await check('.log li.in .who', '.log li.in .what > a');

  await follow('Topics');
  await page.getByRole('treeitem', { name: '<img' }).click();
  await check('.topic h2', '.payload');
  await client.publishAsync(NAME, JSON.stringify({ [NAME]: 1, text: NAME }));
  await check('.chip', '.origin a');

  await open('publish', { topic: NAME });
  await page.getByRole('button', { name: 'Publish' }).click();
  await check('.notice a');
});
