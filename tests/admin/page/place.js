const { api, assert, connect, eventually, isInSight, visit } = require('./rig');

const IDS = '.devices tbody a';

visit(async ({ page, see, open, follow, shows }) => {
  const numbers = Array.from({ length: 250 }, (_, index) => 100 + index);
  const fleet = numbers.slice(0, 110).map((it) => `node-${it}`);
  const [first] = await Promise.all(fleet.map((id) => connect(id)));
  await first.subscribeAsync(Array.from({ length: 2500 }, (_, index) => `filter/${index}`));
  await Promise.all(numbers.map((it) => first.publishAsync(`wide/${it}`, 'x', { qos: 1, retain: true })));
  const box = page.getByRole('searchbox');

  // A search is trimmed, and both ways back to the list lead to it.
  await follow('Devices');
  await box.fill('  node-105 ');
  await shows(IDS, ['node-105']);
  assert.equal(await box.inputValue(), '  node-105 ');
  for (const way of ['All devices', 'Devices']) {
    await follow('node-105');
    await see('Keep alive');
    await follow(way);
    await shows(IDS, ['node-105']);
    assert.equal(await box.inputValue(), 'node-105');
  }
  await open('topics');
  await box.fill(' wide/349 ');
  await shows('[role=treeitem] > .name', ['wide/349']);

  async function turn(control, firstRow) {
    await control.focus();
    await page.keyboard.press('Enter');
    await firstRow.waitFor();
    await eventually(() => isInSight(firstRow));
  }
  const next = page.getByRole('button', { name: 'Next' });
  await open('devices');
  await turn(next, page.getByRole('link', { name: 'node-150' }));
  await shows(':focus', ['Next']);
  await turn(next, page.getByRole('link', { name: 'node-200' }));
  await shows(':focus', ['Next']);

  await open('device', { id: 'node-100' });
  const { filters } = await api('GET', 'client?id=node-100');
  const later = await api('GET', `client?id=node-100&after=${filters.next}`);
  await turn(next, page.getByText(later.filters.items[0].filter, { exact: true }));
  await shows(':focus', ['Next']);

  await open('topics', { name: 'wide/100' });
  const row = (name) => page.getByRole('treeitem', { name });
  await turn(row('Next 100'), row(/^200/));
  await shows(':focus > .name', ['200']);
  await turn(row('Previous 100'), row(/^100/));
  await shows(':focus > .name', ['100']);

  // The form is as it was left, although its address names another topic.
  const [topic, payload] = ['Topic', 'Payload'].map((it) => page.getByLabel(it, { exact: true }));
  await open('publish', { topic: 'lamp' });
  await topic.fill('lamp/set');
  await payload.fill('6f 6e');
  for (const label of ['Hex', 'QoS 1', 'Retain']) await page.getByLabel(label).check();
  await payload.press('Control+Enter');
  await follow('lamp/set');
  await shows('.payload', ['on']);
  await page.goBack();
  await see('Published to');
  assert.deepEqual([await topic.inputValue(), await payload.inputValue()], ['lamp/set', '6f 6e']);
  await shows('label:has(:checked)', ['Hex', 'QoS 1', 'Retain']);
  await open('devices');
  await shows('h1', ['Devices']);
  await open('publish', { topic: 'lamp' });
  await eventually(() => topic.inputValue(), 'lamp');
});
