const { api, assert, connect, visit } = require('./rig');

visit(async ({ page, see, open, press, follow, shows }) => {
  const meter = await connect('meter');
  const publish = (payload) => meter.publishAsync('a/b', payload, { qos: 1, retain: true });
  await publish('1');
  await open('topics', { name: 'a/b' });
  await see('From the store of retained messages');
  await see('published while you watch');

  await publish('2.5');
  await publish('-4');
  await page.getByRole('img', { name: 'A plot of 2 values, ending at -4' }).waitFor();
  await shows('.topic td.lead', ['-4', '2.5']);

  for (const volts of [229, 231]) {
    await publish(`{"id":12345678901234567890,"ac":{"volts":${volts}.0},"s":"a,\\"{","n":[ ]}`);
  }
  await shows('.payload', [[
    '{', '  "id": 12345678901234567890,', '  "ac": {', '    "volts": 231.0', '  },',
    '  "s": "a,\\"{",', '  "n": [ ]', '}',
  ].join('\n')]);
  await press('ac.volts');
  await page.getByRole('img', { name: 'A plot of 2 values, ending at 231' }).waitFor();

  await publish(Buffer.from([0xff, 0, 0x1a]));
  await shows('.payload', ['binary\nff 00 1a']);
  await publish('x'.repeat(32 * 1024));
  await see('This is the first 16 KiB of 32 KiB.');

  await press('Delete retained');
  await press('Delete');
  await see('Deleted 1 retained message on a/b.');
  await shows('.payload', ['empty']);
  assert.deepEqual((await api('GET', 'retained?filter=a/b')).items, []);

  await follow('Publish');
  assert.equal(await page.getByLabel('Topic', { exact: true }).inputValue(), 'a/b');
  await page.goBack();
  await follow('meter');
  await shows('h1', ['meter']);
});
