// Three nodes with six shards. Each shard has one client, and shard 3 is down.

const { assert, visit } = require('./rig');

const NOTICE = 'Shard 3 is missing, so this is incomplete.';

visit(async ({ page, see, follow, shows }) => {
  await see('shard 3 did not answer');
  await follow('Cluster');
  await see('6 shards on 3 nodes');
  await see(NOTICE);
  await shows('.shards td.lead:has(.bad)', ['3 down']);
  await shows('.shards td:nth-child(6)', ['1', '1', '1', '–', '1', '1']);
  assert.equal(await page.locator('.nodes .card').count(), 3);

  for (const width of [360, 780, 870, 970]) {
    await page.setViewportSize({ width, height: 700 });
    for (const selector of ['html', '#bar', 'nav', 'nav a >> nth=0', '.shards']) {
      const overflow = await page.locator(selector).evaluate((it) => it.scrollWidth - it.clientWidth);
      assert.ok(overflow <= 0, `${selector} is ${overflow} pixels too wide at ${width}`);
    }
  }

  for (const view of ['Devices', 'Refused clients', 'Topics']) {
    await follow(view);
    await shows('h1', [view]);
    await see(NOTICE);
  }

  await follow('Overview');
  await follow('Last 24 hours');
  await page.getByLabel('Failovers').check();
  await page.locator('.events').getByText('Shard 3 does not answer').first().waitFor();
});
