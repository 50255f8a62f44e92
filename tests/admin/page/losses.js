const { api, assert, connect, eventually, subscribeAndLeave, visit } = require('./rig');

visit(async ({ page, see, open, press, follow, shows, tolerate }) => {
  const writer = await connect('writer');
  const fill = (topic, number) => Promise.all(
    Array.from({ length: number }, () => writer.publishAsync(topic, 'x', { qos: 1 })));
  const dialog = page.getByRole('dialog');
  async function agree(verb, ...texts) {
    await press(verb);
    for (const text of texts) await dialog.getByText(text).first().waitFor();
    await dialog.getByRole('button', { name: verb }).click();
  }

  for (const id of ['worker-1', 'worker-2']) await subscribeAndLeave(id, '$share/workers/jobs/#');
  await fill('jobs/a', 1000);
  await follow('Devices');
  await follow('Shared groups');
  await follow('workers');
  await see('0 of 2');
  await see('1,000 messages,');
  await shows('.devices tbody a', ['worker-1', 'worker-2']);

  await page.getByLabel('Select worker-1').check();
  await press('Drop sessions');
  await dialog.getByText('No message will be lost.').waitFor();
  await dialog.getByRole('button', { name: 'Drop session' }).click();
  await shows('.devices tbody a', ['worker-2']);

  await follow('worker-2');
  await see('See the group');
  await agree('Drop session', '1,000 messages for the shared group workers will be lost');
  await see('The session was dropped, with 1,000 messages.');
  tolerate('404');
  await page.goBack();
  await see('No shared group has this name');

  // This one has a clean session, and acknowledges nothing.
  const stuck = await connect('stuck', {
    properties: { receiveMaximum: 5 }, customHandleAcks: () => {},
  });
  await stuck.subscribeAsync('news', { qos: 1 });
  await fill('news', 30);
  await open('device', { id: 'stuck' });
  await see('25 messages,');
  await press('Disconnect');
  // The second click of a double click does not agree to a dialog that has opened under it.
  await dialog.getByRole('button', { name: 'Disconnect' }).hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await press('Cancel');
  assert.equal((await api('GET', 'client?id=stuck')).state, 'online');
  await shows('dialog', []);
  await agree('Disconnect', '30 messages will be lost.', '5 messages in flight will be lost');
  await see(/25 queued messages \(.*\) were lost/);
  await see('5 messages in flight were lost');
  await eventually(async () => (await api('GET', 'client?id=stuck')).state, 'gone');
});
