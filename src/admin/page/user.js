// One user, and what can be done to it.

import { find, mayChange, send } from './api.js';
import { h, patch } from './dom.js';
import { date, visible } from './format.js';
import {
  act, card, choice, confirmed, empty, facts, foreign, form, heading, input, linkButton, name,
  note, outcome,
} from './parts.js';
import { poll } from './poll.js';
import { go } from './route.js';
import { backToUsers, credentials, known, run, standing } from './user-parts.js';

const OVERLAPS = [[86_400, '1 day'], [604_800, '1 week'], [2_592_000, '30 days'], [0, 'None']];
const KEPT = [['old', 'The old one'], ['current', 'The current one']];

/** For groups and roles: a noun, a command's key for one, and the commands to add and remove. */
const RANKED = {
  groups: ['group', 'groupname', 'addGroupClient', 'removeGroupClient'],
  roles: ['role', 'rolename', 'addClientRole', 'removeClientRole'],
};

export function user({ name: username = '' }, signal) {
  const [state, buttons, missing] = [h('span'), h('div.actions'), h('div')];
  const login = h('section.card');
  const [result, problem, secret] = [outcome(), outcome(), h('div.stack')];
  const params = { name: username };

  const change = (action) => act(result, async () => {
    const said = await action();
    refresh();
    return said;
  });

  const toggle = (verb, said) => () =>
    change(() => send('POST', `user/${verb}`, { params }).then(() => said));
  const disable = toggle('disable', 'It is disconnected, and cannot log in.');
  const enable = toggle('enable', 'It can log in again.');

  async function remove() {
    const loss = 'It is disconnected, and its password is gone for good.';
    if (!(await confirmed('Delete', ['Delete ', name(username), '?'], loss))) return;
    await act(result, () => send('DELETE', 'user', { params }).then(() => go('users')));
  }

  async function rotate(overlap, keep) {
    const loss = 'It is disconnected, and stays locked out until it has the new password.';
    if (overlap === '0' && !(await confirmed('Rotate', 'Rotate with no overlap?', loss))) return;
    await change(async () => {
      const answer = await send('POST', 'user/rotate', { params: { ...params, overlap, keep } });
      secret.replaceChildren(credentials(answer));
      secret.scrollIntoView({ block: 'center' });
    });
  }

  const parts = [
    mayChange() && rotation(rotate),
    ...Object.keys(RANKED).map((kind) => membership(kind, username, change, signal)),
  ].filter(Boolean);
  const cards = h('div.cards', { hidden: true }, login, parts.map((it) => it.node));

  const refresh = poll({ signal, problem, interval: 2000 }, async (turn) => {
    const found = await find('user', params, turn);
    cards.hidden = !found;
    patch(missing,
      !found && h('section.card', empty('No user has this name', 'It may have been deleted.')));
    patch(state, found && standing(found));
    patch(buttons, found && [
      linkButton('Its clients', 'devices', { username }),
      mayChange() && [
        h('button', { onclick: found.disabled ? enable : disable },
          found.disabled ? 'Enable' : 'Disable'),
        h('button.danger', { onclick: remove }, 'Delete user'),
      ],
    ]);
    if (!found) return;
    patch(login, h('h2', 'Login'), summary(found));
    for (const part of parts) part.show(found);
    return found;
  });

  const top = heading(name(username), state, buttons);
  const content = [backToUsers(), top, result, problem, secret, missing, cards];
  return { title: visible(username.slice(0, 80)), content };
}

function summary(it) {
  return facts({
    'Description': it.description && foreign(it.description),
    'Topics': it.filter && name(it.filter),
    'Client id': it.client_id === null ? h('span.muted', 'any') : name(it.client_id),
    'Password': it.has_password ? 'set' : 'none',
    'The old one works until': it.old_password_until && date(it.old_password_until),
    'Connected from': it.connections.join(', ') || h('span.muted', 'nowhere'),
  });
}

function rotation(rotate) {
  const second = h('div.stack', { hidden: true },
    note('The last overlap has not ended. Which password should work beside the new one?'),
    h('div.toolbar', choice('Password to keep', 'keep', KEPT)));
  const submit = ({ overlap, keep }) => rotate(overlap.value, second.hidden ? null : keep.value);
  const node = card('New password', form('stack', submit,
    note('The present password still works during the overlap.'),
    second,
    h('div.toolbar', choice('Overlap', 'overlap', OVERLAPS), h('button.last', 'Rotate'))));
  return { node, show: (found) => (second.hidden = found.old_password_until === null) };
}

function membership(kind, username, change, signal) {
  const [noun, key, adding, removing] = RANKED[kind];
  const [list, options] = [h('div'), h('datalist', { id: `known-${kind}` })];
  const command = (verb, it) => run({ command: verb, username, [key]: it });

  const submit = ({ entry }) => change(async () => {
    await command(adding, entry.value);
    entry.value = '';
  });
  // The suggestions are only a help: without them, a name can still be typed.
  const onfocus = () => known(kind, signal).then(
    ({ items }) => patch(options, items.map((it) => h('option', { value: it.name }))),
    () => patch(options));
  const label = `Name of a ${noun}`;
  const adder = form('toolbar', submit,
    input({
      name: 'entry', required: true, list: options.id, 'aria-label': label, placeholder: label,
      onfocus,
    }),
    options,
    h('button', `Add ${noun}`));

  async function remove(it) {
    const effect = `It is disconnected. Whatever the ${noun} allows or denies no longer counts.`;
    if (!(await confirmed('Remove', [`Remove the ${noun} `, name(it), '?'], effect))) return;
    await change(() => command(removing, it).then(() => null));
  }
  const item = (it) => h('li', { key: it }, name(it),
    mayChange() && h('button.quiet', { onclick: () => remove(it) }, 'Remove'));

  return {
    node: card(kind === 'groups' ? 'Groups' : 'Own roles', list, mayChange() && adder),
    show: ({ [kind]: names }) =>
      patch(list, names.length ? h('ul.entries', names.map(item)) : note('It has none.')),
  };
}
