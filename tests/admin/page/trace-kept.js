const { connect, visit } = require('./rig');

const PAYLOADS = '.log li.in .body';

visit(async ({ page, newTab, see, open, press, follow, shows }) => {
  const writer = await connect('writer');
  const publish = (text) => writer.publishAsync('t', text, { qos: 1 });
  const state = (word) => shows('.toolbar .badge', [word]);

  await open('trace', { filter: 't' });
  await state('live');
  await publish('one');
  await shows(PAYLOADS, ['one']);

  // It goes on while the user looks at a device.
  await follow('writer');
  await see('Keep alive');
  await publish('two');
  await page.goBack();
  await shows(PAYLOADS, ['one', 'two']);

  await press('Stop');
  await see('The trace was stopped here.');
  await publish('unseen');
  await follow('writer');
  await see('Keep alive');
  await page.goBack();
  await state('stopped');
  await shows(PAYLOADS, ['one', 'two']);
  await press('Start');
  await state('live');
  await publish('three');
  await shows(PAYLOADS, ['one', 'two', 'three']);

  await open('trace', { client: 'other' });
  await see('Waiting for a packet');
  await page.goBack();
  await see('The trace was stopped here, for another trace.');
  await shows(PAYLOADS, ['one', 'two', 'three']);
  await state('live');

  // A browser has six connections to the broker, so the oldest traces give way.
  const tabs = [];
  while (tabs.length < 6) {
    tabs.push(await newTab());
    await tabs.at(-1).open('trace', { filter: 't' });
    await tabs.at(-1).shows('.toolbar .badge', ['live']);
  }
  await publish('four');
  for (const tab of tabs.slice(2)) await tab.shows(PAYLOADS, ['four']);
  for (const tab of tabs.slice(0, 2)) await tab.shows('.toolbar .badge', ['stopped']);
  await see('a browser has room for only 4 traces at once');
  await shows(PAYLOADS, ['one', 'two', 'three']);
  await press('Start');
  await state('live');
  await tabs[2].shows('.toolbar .badge', ['stopped']);
});
