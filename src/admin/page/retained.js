// What is retained on a topic and under it, and deleting either.

import { mayPublish, now, send } from './api.js';
import { h } from './dom.js';
import { bytes, count, date, duration, plural } from './format.js';
import { act, ask, confirmed, missingShards, name, note, notice } from './parts.js';

/** `retained` is the topic's own message, and `below` how many are under it, or null if unknown. */
export function retention({ topic, retained, below }, place, refresh) {
  if (!retained && below === 0) return null;
  const button = (label, filter) => h('button.danger',
    { key: filter, onclick: () => deleteRetained(filter, place).then(refresh) }, label);
  const total = below === null ? '' : ` (${count(below + (retained ? 1 : 0))})`;
  const expiry = retained?.expires_at && `, for ${duration(retained.expires_at - now())} more`;
  const since = retained?.retained_at && ` It was retained on ${date(retained.retained_at)}.`;
  return h('div.toolbar.retention', { key: 'retention' },
    note(retained ? ['A message is retained here', expiry] : 'Nothing is retained here',
      below > 0 && `, ${retained ? 'and' : 'but'} ${plural(below, 'message')} under it`, '.', since),
    mayPublish() && h('div.actions.last',
      retained && button('Delete retained', topic),
      below !== 0 && button(`Delete branch${total}`, `${topic}/#`)));
}

async function deleteRetained(filter, place) {
  const params = { filter };
  const before = await ask(place, () => send('GET', 'retained/count', { params }));
  if (!before) return;
  const { messages, deletable } = before;
  const own = (number) => number > 0 && ` The broker keeps ${count(number)} of its own.`;
  if (deletable === 0) {
    await act(place, async () => notice('warn', 'There is nothing to delete.', own(messages)));
    return;
  }
  const question = [`Delete ${plural(deletable, 'retained message')} on `, name(filter), '?'];
  const effect = [
    deletable === messages ? `That is ${bytes(before.bytes)}. ` : [own(messages - deletable), ' '],
    'Subscribers get an empty message for each, and new ones get nothing.',
  ];
  if (!(await confirmed('Delete', question, effect, missingShards(before)))) return;
  await act(place, async () => {
    const answer = await send('DELETE', 'retained', { params });
    return notice(answer.missing ? 'warn' : 'good',
      `Deleted ${plural(answer.deleted, 'retained message')} on `, name(filter), '.',
      own(answer.kept), missingShards(answer));
  });
}
