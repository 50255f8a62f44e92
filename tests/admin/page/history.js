const { api, assert, connect, eventually, visit } = require('./rig');

const MINUTE = 60_000;

visit(async ({ page, see, follow, shows }) => {
  const figure = (title) => `.card:has(h2:text-is("${title}")) .figure strong`;

  // All of this happens while no page is open.
  const address = page.url();
  await page.goto('about:blank');
  const clients = await Promise.all(['a', 'b', 'c'].map((id) => connect(id)));
  await eventually(async () => (await api('GET', 'history')).items.at(-1)?.online >= 3);
  const { items } = await api('GET', 'history');
  await Promise.all(clients.map((it) => it.endAsync()));
  await api('POST', 'reload');

  await page.goto(address);
  await follow('Last 24 hours');
  await eventually(() => page.locator(figure('Clients online')).first().textContent(), '3');
  await shows('.events .badge', ['reload', 'bridge', 'start']);
  await page.getByLabel('Bridges').check();
  await shows('.events .badge', ['bridge']);
  await see('uplink');

  // No test can wait for a day, so this one is made up. It has a burst, and then an hour is absent.
  const last = items.at(-1);
  const day = Array.from({ length: 1440 }, (_, index) => ({
    ...last, at: last.at - (1439 - index) * MINUTE, queued: index === 500 ? 9000 : 10,
    partial: index === 501,
  })).toSpliced(502, 60);
  await page.route((url) => url.pathname.endsWith('/history'), (route) => {
    const since = Number(new URL(route.request().url()).searchParams.get('since'));
    return route.fulfill({ json: { step: MINUTE, items: day.filter((it) => it.at >= since) } });
  });
  await page.reload();
  await shows(figure('Queued messages'), ['9,000']);
  await see('The figures of 1 minute may be too low');
  assert.equal((await page.locator('.line').first().getAttribute('d')).match(/M/g).length, 2);
  await page.getByLabel('6 hours').check();
  await shows(figure('Queued messages'), ['10']);
});
