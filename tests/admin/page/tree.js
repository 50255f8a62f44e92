const { assert, connect, visit } = require('./rig');

const ROWS = '[role=treeitem] > .name';

visit(async ({ page, see, follow, shows }) => {
  const writer = await connect('writer');
  const many = Array.from({ length: 150 }, (_, index) => `wide/${100 + index}`);
  await Promise.all(['/lead', 'home/hall/lamp', 'home/porch', ...many].map((topic) =>
    writer.publishAsync(topic, 'on', { qos: 1, retain: true })));
  await follow('Topics');
  await shows(ROWS, ['empty', 'home', 'wide']);

  const key = async (name, focused) => {
    await page.keyboard.press(name);
    await shows(':focus > .name', [focused]);
  };
  await page.getByRole('searchbox').focus();
  await key('Tab', 'empty');
  await key('ArrowDown', 'home');
  await key('ArrowRight', 'home');
  await shows(ROWS, ['empty', 'home', 'hall', 'porch', 'wide']);
  await key('ArrowRight', 'hall');
  await key('p', 'porch');
  await key('Enter', 'porch');
  await shows('.topic h2', ['home/porch']);
  await shows('[aria-selected=true] > .name', ['porch']);

  // A new row above does not move the focus.
  await writer.publishAsync('home/attic', 'x');
  await shows(ROWS, ['empty', 'home', 'attic', 'hall', 'porch', 'wide']);
  await key('ArrowUp', 'hall');
  await key('ArrowLeft', 'home');
  await key('ArrowLeft', 'home');
  await shows(ROWS, ['empty', 'home', 'wide']);
  await key('Home', 'empty');
  await key('End', 'wide');
  assert.equal(await page.locator('.tree [tabindex="0"]').count(), 1);

  await key('ArrowRight', 'wide');
  await see('Next 100');
  await page.keyboard.press('End');
  await key('Enter', '200');
  await shows(ROWS, ['empty', 'home', 'wide', ...many.slice(100).map((it) => it.slice(5))]);

  await page.getByRole('searchbox').fill('LAMP');
  await shows(ROWS, ['home/hall/lamp']);
});
