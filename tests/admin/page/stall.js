const { assert, connect, eventually, isInSight, visit } = require('./rig');

const signalBroker = (name) => process.kill(Number(process.env.BROKER_PID), name);

visit(async ({ page, see, press, follow, shows, tolerate }) => {
  const [reader, got] = [await connect('reader'), []];
  await reader.subscribeAsync('lamp');
  reader.on('message', (_, payload) => got.push(String(payload)));
  const payload = page.getByLabel('Payload');
  const button = page.getByRole('button', { name: 'Publish' });

  await page.setViewportSize({ width: 360, height: 640 });
  await follow('Publish');
  await page.getByLabel('Topic', { exact: true }).fill('lamp');
  await payload.fill('once');
  // The second click of a double click comes after the answer to the first.
  await button.click();
  await see('Published to');
  await eventually(() => isInSight(page.locator('.notice')));
  await button.hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await payload.fill('twice');
  await button.dblclick();
  await eventually(() => got, ['once', 'twice']);
  await see('Published to');

  signalBroker('SIGSTOP');
  await payload.fill('stalled');
  await press('Publish');
  assert.equal(await page.getByText('Published to').count(), 0);
  await see('Waiting for the broker');
  await payload.fill('turned down');
  await press('Publish');
  await see('That press did nothing');
  await press('Stop waiting');
  await see('It may still carry that out.');
  signalBroker('SIGCONT');
  await see('Published to');
  await payload.fill('last');
  await press('Publish');
  await eventually(() => got, ['once', 'twice', 'stalled', 'last']);
  await see('Published to');

  tolerate('ERR_');
  signalBroker('SIGSTOP');
  await payload.fill('unknown');
  await press('Publish');
  await see('Waiting for the broker');
  signalBroker('SIGKILL');
  await shows('.notice', ['No answer came from the broker, so this may have been done or not.']);
});
