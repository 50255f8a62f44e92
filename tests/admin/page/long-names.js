const { assert, connect, eventually, visit } = require('./rig');

const STEMS = ['urn:dev:factory-north:hall-7:line-12:temperature-sensor-', 'long-'.repeat(100)];
const NAMES = STEMS.flatMap((stem) => [`${stem}0001`, `${stem}0002`]);

/** Whether the last character of the element's text is drawn, and nothing covers or cuts it. */
function showsItsEnd(element) {
  const document = element.ownerDocument;
  element.scrollIntoView({ block: 'center' });
  const [text, range] = [element.querySelector('bdi').lastChild, document.createRange()];
  range.setStart(text, text.length - 1);
  range.setEnd(text, text.length);
  const { x, y, width, height } = range.getBoundingClientRect();
  return width > 0 && element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}

visit(async ({ page, see, open }) => {
  async function check(selector) {
    const names = page.locator(selector);
    await eventually(async () => (await names.allTextContents()).sort(), [...NAMES].sort());
    for (const width of [1280, 360]) {
      await page.setViewportSize({ width, height: 740 });
      for (const name of await names.all()) {
        assert.ok(await name.evaluate(showsItsEnd), `${selector} is cut at ${width}`);
        assert.ok((await name.boundingBox()).height < 200, `${selector} is too tall at ${width}`);
      }
    }
  }

  await open('trace', { filter: '#' });
  await see('Waiting for a message');
  for (const name of NAMES) {
    await (await connect(name)).publishAsync(name, 'x', { qos: 1, retain: true });
  }
  await check('.log li.in .who .name');
  await check('.log li.in .what > a .name');
  await open('devices');
  await check('td.lead .name');
  await open('topics');
  await check('[role=treeitem] > .name');
});
