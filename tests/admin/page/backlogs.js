const { eventually, visit } = require('./rig');

const { HOSTILE } = process.env;

visit(async ({ page, see, open, press, shows }) => {
  await see('The backlog of the shared group workers is suspended');
  await shows('.card:has(h2:text("Largest backlogs")) .badge.bad', ['suspended', 'suspended']);
  const groups = page.locator('.card:has(h2:text("Shared groups"))');
  await groups.getByText('Missed by a suspended backlog').waitFor();

  await press('Drop backlog');
  await see(/\d+ messages \(.*\) will be lost/);
  await press('Drop backlog');
  await see('The backlog was dropped');
  await eventually(async () => (await groups.textContent()).includes('0 messages waiting'));

  await open('device', { id: 'worker' });
  await see('Its group has 0 messages waiting, and has missed 1,000');

  await open('device', { id: HOSTILE });
  await shows('.card:has(h2:text("Missed messages")) dt',
    ['Missed by a suspended backlog', 'The first', 'The last']);
  await shows('.card:has(h2:text("Session")) .badge', ['suspended']);
});
