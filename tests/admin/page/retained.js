const { api, assert, connect, eventually, isInSight, visit } = require('./rig');

const BADGE = '.origin .badge.good';

visit(async ({ page, see, open, press, follow, shows, tolerate }) => {
  const writer = await connect('writer');
  const retain = (topic, text, properties) =>
    writer.publishAsync(topic, text, { qos: 1, retain: true, properties });
  const stored = async () =>
    (await api('GET', 'retained?filter=z2m/%23')).items.map((it) => it.topic).sort();
  const plug = ['z2m/plug', 'z2m/plug/availability', 'z2m/plug/set'];
  for (const topic of [...plug, 'z2m/plugs', '$custom/x']) await retain(topic, 'on');

  // The rig would fail on a 404 to this first question.
  await open('topics', { name: '$custom/x' });
  await shows(BADGE, ['retained']);
  await shows('[aria-selected=true] > .name', ['x']);

  await open('topics', { name: 'z2m/plug' });
  await see('A message is retained here, and 2 messages under it.');
  await see(/It was retained on .*20\d\d/);
  for (const [label, filter] of [['Trace', 'z2m/plug'], ['Trace branch (3)', 'z2m/plug/#']]) {
    await follow(label);
    await eventually(() => page.getByLabel('Filter or client id').inputValue(), filter);
    await press('Stop');
    await page.goBack();
    await see('A message is retained here');
  }
  await press('Delete retained');
  await see('Delete 1 retained message on z2m/plug?');
  await press('Delete');
  await see('Nothing is retained here, but 2 messages under it.');
  await shows(BADGE, []);
  assert.deepEqual(await stored(), [...plug.slice(1), 'z2m/plugs']);
  await press('Delete branch (2)');
  await see('Delete 2 retained messages on z2m/plug/#?');
  await press('Delete');
  await see('Deleted 2 retained messages on z2m/plug/#.');
  assert.deepEqual(await stored(), ['z2m/plugs']);

  // A later message that is not retained leaves the retained one as it is.
  await open('topics', { name: 'z2m/plugs' });
  await shows(BADGE, ['retained']);
  await writer.publishAsync('z2m/plugs', 'off');
  await shows('.payload', ['off', 'on']);
  await shows(BADGE, []);
  await retain('z2m/plugs', 'brief', { messageExpiryInterval: 8 });
  await see(/A message is retained here, for \d s more/);
  await shows('.retention', []);
  await shows(BADGE, []);

  // Both bursts come while the tree is open, and faster than it samples.
  const burst = (text) =>
    Promise.all(Array.from({ length: 20_000 }, (_, at) => retain(`fleet/${10_000 + at}/state`, text)));
  await open('topics', { name: 'fleet' });
  tolerate('404');
  await burst('old');
  await see('Nothing is retained here, but 20,000 messages under it.');
  await burst('new');
  await page.getByRole('searchbox').fill('99/state');
  await shows('.tree .value', Array(100).fill('new'));

  await open('topics', { name: 'fleet/25000' });
  await page.reload();
  await see('It has no value of its own, and 1 topic under it.');
  await shows('[aria-selected=true] > .name', ['25000']);
  await eventually(() => isInSight(page.locator('[aria-selected=true]')));
  await page.getByRole('treeitem', { name: 'First 100' }).click();
  await shows(':focus > .name', ['10000']);

  // The broker's own words for a deletion that stopped half-way are shown, and no success.
  const error = 'the deletion stopped after 512 retained messages';
  await page.route((url) => url.pathname.endsWith('/retained'),
    (route) => route.fulfill({ status: 503, json: { error } }));
  tolerate('503');
  await open('topics', { name: 'fleet' });
  await press('Delete branch (20,000)');
  await press('Delete');
  await shows('.topic .notice', ['The deletion stopped after 512 retained messages.']);
});
