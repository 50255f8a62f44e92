// Adding the users in a CSV file.

import { send } from './api.js';
import { h } from './dom.js';
import { plural } from './format.js';
import { act, field, foreign, form, heading, note, notice, outcome } from './parts.js';
import { backToUsers } from './user-parts.js';

const MAX_BYTES = 16 << 20;
/** Without this mark, Excel takes the file for another encoding than UTF-8. */
const BYTE_ORDER_MARK = '\ufeff';

export function importUsers(_, signal) {
  const [result, imported] = [outcome(), h('div.stack')];

  const submit = ({ list }) => act(result, async () => {
    const [file] = list.files;
    if (file.size > MAX_BYTES) throw new Error('a file may have at most 16 MiB');
    result.replaceChildren(notice('plain', 'Importing…'));
    const release = holdTab();
    try {
      imported.prepend(offer(await send('POST', 'users/import', { file }), signal));
      list.value = '';
      return null;
    } catch (error) {
      if (!error.message.includes('\n')) throw error;
      return badRows(error.message.split('\n').slice(1));
    } finally {
      release();
    }
  });

  const accept = '.csv,.tsv,.txt';
  const picker = h('input', { type: 'file', name: 'list', required: true, accept });
  const content = h('div.stack.slim',
    backToUsers(),
    heading('Import users', 'Either every row is added, or none is.'),
    form('card stack', submit,
      note('The first row names the columns. Only ', h('code', 'username'), ' is needed. ',
        'There may also be ',
        h('code', 'password, kind, topic, client_id, description, groups, roles'), '.'),
      h('pre.command', 'username,description\npump-7,North well\npump-8,South well'),
      field('CSV file', picker),
      h('div.toolbar', h('button.primary.last', 'Import'))),
    result,
    imported);
  return { title: 'Import users', content };
}

function badRows(lines) {
  return h('section.card',
    notice('bad', 'Nothing was imported.'),
    h('ul.faults', lines.map((line) => h('li', foreign(line)))));
}

/** Offers the new passwords. They exist nowhere else, so leaving the view saves them unasked. */
function offer({ added, passwords, ignored_columns: ignored }, signal) {
  const done = [
    `Added ${plural(added, 'user')}.`,
    ignored.length > 0 && [' These columns were passed over: ', foreign(ignored.join(', ')), '.'],
  ];
  if (passwords.trimEnd().split('\n').length === 1) {
    return notice('good', done, ' Each has the password from the file.');
  }
  const release = holdTab();
  let isSaved = false;
  function save() {
    const url = URL.createObjectURL(new Blob([BYTE_ORDER_MARK, passwords], { type: 'text/csv' }));
    h('a', { href: url, download: 'passwords.csv' }).click();
    isSaved = true;
    release();
  }
  if (signal.aborted) save();
  signal.addEventListener('abort', () => isSaved || save());
  return h('section.card',
    notice('good', done, ' Their passwords cannot be shown again.'),
    h('div.toolbar', h('button.primary', { onclick: save }, 'Download passwords')));
}

/** Has the browser ask before it closes the tab, until the returned function is called. */
function holdTab() {
  const ask = (event) => event.preventDefault();
  addEventListener('beforeunload', ask);
  return () => removeEventListener('beforeunload', ask);
}
