const { api, assert, connect, eventually, visit } = require('./rig');

const { ADMIN_URL, HOSTILE } = process.env;

visit(async ({ page, newTab, tolerate }) => {
  const writer = await connect('writer');
  const retain = (topic, payload, properties) =>
    writer.publishAsync(topic, payload, { qos: 1, retain: true, properties });
  await retain('plant/1', 'a\n\ndata: b\r\n');
  await retain('plant/2', Buffer.from([0xff, 0]));

  // An EventSource can set no header, so this stands in for a proxy that adds the token.
  const { token } = await api('POST', 'tokens', { name: 'wall', filter: 'plant/#' });
  const tab = await newTab();
  // A document with no script of its own, for which the browser asks for an icon in vain.
  tolerate('404');
  await tab.page.goto(`${ADMIN_URL}logo.svg`);
  await tab.page.setExtraHTTPHeaders({ Authorization: `Bearer ${token}` });
  await tab.page.evaluate(() => {
    const source = new globalThis.EventSource('/api/v1/follow');
    const seen = [];
    source.onmessage = ({ data }) => {
      const { topic, payload, payload_base64: binary } = JSON.parse(data);
      seen.push([topic, payload ?? { binary }]);
    };
    for (const name of ['open', 'ready', 'delete', 'lost']) {
      source.addEventListener(name, () => seen.push(name));
    }
    Object.assign(globalThis, { source, seen });
  });
  const sees = async (...events) => {
    await eventually(() => tab.page.evaluate(() => globalThis.seen), events);
    await tab.page.evaluate(() => globalThis.seen.splice(0));
  };
  await sees('open', ['plant/1', 'a\n\ndata: b\r\n'], ['plant/2', { binary: '/wA=' }], 'ready');
  await writer.publishAsync(`plant/${HOSTILE}`, HOSTILE, { qos: 1 });
  await retain('plant/2', '');
  await sees([`plant/${HOSTILE}`, HOSTILE], 'delete');

  // Markup from a device is saved as a file, and never shown.
  await retain('plant/1', '<script>alert(1)</script>', { contentType: 'text/html' });
  await sees(['plant/1', '<script>alert(1)</script>']);
  await page.setExtraHTTPHeaders({ Authorization: `Bearer ${token}` });
  await assert.rejects(page.goto(`${ADMIN_URL}api/v1/state/plant/1`), /Download is starting/);
  await page.close();

  // The source comes back by itself after a cut, and gives up at the refusal.
  tolerate('401', 'ERR_INCOMPLETE_CHUNKED_ENCODING');
  await api('DELETE', 'tokens?name=wall');
  await eventually(() => tab.page.evaluate(() => globalThis.source.readyState), 2);
  await sees();
});
