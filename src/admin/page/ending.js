// Disconnecting clients and dropping sessions or a group's backlog, with the loss said before and
// after.

import { send } from './api.js';
import { h } from './dom.js';
import { bytes, count, plural, sentence } from './format.js';
import { act, ask, confirmed, foreign, missingShards, name, notice } from './parts.js';

/** How many groups, and how many clients that were passed over, are named. */
const NAMED = 5;

/** Asks first, unless it is one client and no message is lost. Resolves to the broker's answer. */
export function disconnect(ids, place) {
  return end('clients/disconnect', ids, place, {
    verb: 'Disconnect',
    question: ['Disconnect ', ids.length === 1 ? name(ids[0]) : plural(ids.length, 'client'), '?'],
    isHarmless: ({ loss, missing }) => ids.length === 1 && loss.messages === 0 && !missing,
    report: (done) => (ids.length === 1
      ? 'It was disconnected. Nothing keeps it from connecting again.'
      : `Disconnected ${plural(done, 'client')}. Nothing keeps them from connecting again.`),
  });
}

/** Asks first, and resolves to the broker's answer. */
export function dropSessions(ids, place) {
  const isOne = ids.length === 1;
  return end('clients/drop', ids, place, {
    verb: isOne ? 'Drop session' : 'Drop sessions',
    question: isOne
      ? ['Drop the session of ', name(ids[0]), '?']
      : `Drop the sessions of ${plural(ids.length, 'client')}?`,
    isHarmless: () => false,
    isDrop: true,
    report: (done, { messages }) => (isOne
      ? `The session was dropped, with ${plural(messages, 'message')}.`
      : `Dropped ${plural(done, 'session')}, with ${plural(messages, 'message')}.`),
  });
}

export async function dropBacklog({ name: group, filter }, place) {
  const params = { name: group, filter };
  const before = await ask(place, () => send('GET', 'group', { params }));
  if (!before) return;
  const size = `${plural(before.queued, 'message')} (${bytes(before.queued_bytes)})`;
  const effect = `${size} will be lost, with any that come meanwhile. Its members stay in it.`;
  const question = ['Drop the backlog of ', name(group), '?'];
  if (!(await confirmed('Drop backlog', question, effect, missingShards(before)))) return;
  await act(place, async () => {
    const { dropped, dropped_bytes: lost } = await send('DELETE', 'group', { params });
    return `The backlog was dropped, with ${plural(dropped, 'message')} (${bytes(lost)}).`;
  });
}

async function end(path, ids, place, { verb, question, isHarmless, report, isDrop }) {
  const trial = await ask(place, () =>
    send('POST', path, { body: { ids, dry_run: true }, isChange: false }));
  if (!trial) return null;
  if (trial.done === 0) {
    await act(place, async () => notice('bad', 'Nothing was done.', passedOver(trial)));
    return null;
  }
  const total = trial.loss.messages ? plural(trial.loss.messages, 'message') : 'No message';
  const details = [losses(trial.loss, false, isDrop), passedOver(trial), missingShards(trial)];
  if (!isHarmless(trial) && !(await confirmed(verb, question, `${total} will be lost.`, details))) {
    return null;
  }
  let answer = null;
  await act(place, async () => {
    answer = await send('POST', path, { body: { ids } });
    const { done, loss, missing } = answer;
    if (done === 0) return notice('bad', 'The broker did not confirm it.', passedOver(answer));
    return notice(done < ids.length || missing ? 'warn' : 'good',
      report(done, loss), losses(loss, true, isDrop), passedOver(answer), missingShards(answer));
  });
  return answer;
}

/** The parts of a loss that `isPast`, or that is yet to come. */
function losses(loss, isPast, isDrop) {
  const line = (number, noun, which, fate) => {
    const past = number === 1 ? 'was' : 'were';
    const verb = isPast ? past : 'will be';
    return number > 0 && h('li', plural(number, noun), which, ` ${verb} ${fate}.`);
  };
  const named = loss.groups.slice(0, NAMED);
  const unnamed = named.reduce((rest, it) => rest - it.queued, loss.group_queued);
  const group = (it) => line(it.queued, 'message', [' for the shared group ', name(it.name)],
    'lost with its last member');
  return h('ul.points',
    line(loss.queued, 'queued message', ` (${bytes(loss.queued_bytes)})`, 'lost'),
    line(loss.in_flight, 'message', ' in flight', 'lost, unless already received'),
    named.map(group),
    line(unnamed, 'message', ' for other shared groups', 'lost with their last members'),
    line(loss.returned, 'message', '', 'given back to a shared group'),
    line(loss.kept, 'message', '', 'kept for the next connection'),
    line(loss.sessions, 'session', '', `ended, with ${plural(loss.subscriptions, 'subscription')}`),
    isDrop && line(loss.connections, 'connected client', '', 'disconnected'),
    line(loss.wills, 'will message', '', 'published, or set to be after a delay'));
}

function passedOver({ items }) {
  const failed = items.filter((it) => it.error !== null);
  const item = ({ id, error }) => h('li', name(id), ': ', foreign(sentence(error)));
  return failed.length > 0 && h('ul.points.passed',
    failed.slice(0, NAMED).map(item),
    failed.length > NAMED && h('li', `It fails for ${count(failed.length - NAMED)} more.`));
}
