const { connect, eventually, visit } = require('./rig');

const PLOTTED = '.chip[aria-pressed=true]';

visit(async ({ page, see, open, press, follow, shows, tolerate }) => {
  const meter = await connect('meter');
  const publish = (json) => meter.publishAsync('m', JSON.stringify(json), { qos: 1 });
  const plots = (text) => page.getByRole('img', { name: `A plot of ${text}` }).waitFor();
  tolerate('404');
  await open('topics', { name: 'm' });
  await see('No message has been seen here');
  await see('published while you watch');

  // A time is known by its name or by its size.
  for (const watts of [5, 6]) await publish({ ts: watts, t: Date.now(), watts, volts: 225 + watts });
  await plots('2 values, ending at 6');
  await shows(PLOTTED, ['watts']);

  await press('volts');
  await publish({ battery: 80 });
  await shows('.chip', ['ts', 't', 'watts', 'volts', 'battery']);
  await plots('2 values, ending at 231');
  await follow('meter');
  await see('Keep alive');
  await page.goBack();
  await shows(PLOTTED, ['volts']);

  const nested = (depth) => (depth ? { n: nested(depth - 1) } : 1);
  await publish({ ...Array(30).fill(7), ...nested(8) });
  await see('16 of 36 fields are offered.');
  await press('More fields');
  await eventually(() => page.locator('.chip').count(), 36);
  await press('n.n.n.n.n.n.n.n');
  await see('The plot starts with the next value.');
  await publish(nested(9));
  await see('Fields more than 8 levels deep cannot be plotted.');
});
