const { readFile } = require('node:fs/promises');
const { assert, connect, visit } = require('./rig');

visit(async ({ page, see, open, press, follow, shows, tolerate }) => {
  async function upload(text) {
    const file = { name: 'fleet.csv', mimeType: 'text/csv', buffer: Buffer.from(text) };
    await page.getByLabel('CSV file').setInputFiles(file);
    await press('Import');
  }
  async function downloadedBy(action) {
    const [download] = await Promise.all([page.waitForEvent('download'), action()]);
    return (await readFile(await download.path(), 'utf8')).trim().split('\n');
  }

  await open('import');
  tolerate('400');
  await upload('username\nann\nann\n');
  await shows('.faults li', ['line 3: ann is on line 2 too']);

  const names = Array.from({ length: 60 }, (_, at) => `pump-${100 + at}`);
  await upload(['username', ...names].join('\r\n'));
  await see('Added 60 users.');
  const rows = await downloadedBy(() => press('Download passwords'));
  assert.equal(rows.length, 61);
  const [username, password] = rows[60].split(',');
  await connect('last', { username, password });

  // Passwords that were not asked for are saved on leaving.
  await upload('username\nzed\n');
  await see('Added 1 user.');
  assert.match((await downloadedBy(() => follow('All users')))[1], /^zed,\w{32}$/);

  await press('Next');
  await shows('tbody a', [...names.slice(50), 'zed']);
  await page.getByRole('searchbox').fill('PUMP-12');
  await shows('tbody a', names.slice(20, 30));
});
