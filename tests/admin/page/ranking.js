const { api, assert, connect, eventually, subscribeAndLeave, visit } = require('./rig');

const IDS = '.devices tbody a';

visit(async ({ page, see, press, follow, shows }) => {
  const writer = await connect('writer');
  const fill = (topic, number, payload) => Promise.all(
    Array.from({ length: number }, () => writer.publishAsync(topic, payload, { qos: 1 })));
  const tiny = [1, 2, 3, 4, 5].map((it) => `tiny-${it}`);
  const idle = Array.from({ length: 60 }, (_, index) => `idle-${10 + index}`);
  for (const id of tiny) await subscribeAndLeave(id, 'ticks');
  await subscribeAndLeave('video', 'frames');
  await Promise.all(idle.map((id) => subscribeAndLeave(id, 'nothing')));
  await fill('ticks', 120, 'x');
  await fill('frames', 34, 'x'.repeat(100_000));

  await shows('.card:has(h2:text("Largest backlogs")) tbody tr:first-child a', ['video']);

  // A backlog is said to grow only while it does.
  const growing = page.getByText('the backlog is growing').first();
  await see('120 messages wait for');
  const trickle = setInterval(() => writer.publish('ticks', 'x', { qos: 1 }), 200);
  await growing.waitFor();
  clearInterval(trickle);
  await growing.waitFor({ state: 'detached', timeout: 45_000 });

  const top = (pattern) => eventually(async () =>
    pattern.test(await page.locator(IDS).first().textContent()));
  await follow('All devices, by size');
  await top(/video/);
  await shows('.matches', ['67 devices']);
  await shows('th[aria-sort=descending]', ['Size']);
  await press('Oldest');
  await top(/tiny/);
  await shows(':focus', ['Oldest']);
  await press('Client id');
  await top(/idle-10/);
  await press('Client id');
  await top(/writer/);
  await page.setViewportSize({ width: 360, height: 740 });
  await page.getByLabel('Sort').selectOption('By size');
  await top(/video/);
  await shows('th:visible', ['Client id', 'State', 'Size']);

  // Another search leaves nothing selected that cannot be seen.
  await page.getByLabel('Select video').check();
  await see('1 selected');
  await page.getByRole('searchbox').fill('idle');
  await shows('.matches', ['60 devices']);
  await see('0 selected');
  await press('Select all 60');
  await see('60 selected');
  await page.getByLabel('Select idle-20').uncheck();
  await press('Drop sessions');
  await see('Drop the sessions of 59 clients?');
  await page.getByRole('dialog').getByRole('button', { name: 'Drop sessions' }).click();
  await see('Dropped 59 sessions, with 0 messages.');
  const left = (await api('GET', 'clients?state=offline')).items.map((it) => it.id);
  assert.deepEqual(left, ['idle-20', ...tiny, 'video']);

  // Those that it cannot be done to are named.
  await page.getByRole('searchbox').fill('r');
  await shows(IDS, ['writer']);
  await page.getByRole('searchbox').fill('');
  await shows('.matches', ['67 devices']);
  for (const id of ['video', 'tiny-1']) await page.getByLabel(`Select ${id}`).check();
  await press('Disconnect');
  await see('Nothing was done.');
  await shows('.passed .name', ['tiny-1', 'video']);
});
