// The groups of users, and the roles.

import { mayChange } from './api.js';
import { h, patch } from './dom.js';
import { plural } from './format.js';
import {
  act, badge, card, confirmed, field, form, heading, input, name, note, outcome,
} from './parts.js';
import { poll } from './poll.js';
import { href } from './route.js';
import { backToUsers, known, run, separated } from './user-parts.js';

const RULE_KINDS = {
  publishClientSend: 'publish',
  publishClientReceive: 'receive',
  subscribeLiteral: 'subscribe to exactly',
  subscribePattern: 'subscribe',
  unsubscribeLiteral: 'unsubscribe from exactly',
  unsubscribePattern: 'unsubscribe',
};
const READING = ['publishClientReceive', 'subscribePattern', 'unsubscribePattern'];

export function roles(_, signal) {
  const [groupList, roleList, result, problem] = [h('div'), h('div'), outcome(), outcome()];

  const change = (command, said, clear = []) => act(result, async () => {
    await run(command);
    for (const control of clear) control.value = '';
    refresh();
    return said;
  });

  function entry(noun, command, it, details) {
    async function remove() {
      const effect = 'Those who have it are disconnected, and its rules no longer count for them.';
      if (!(await confirmed('Delete', [`Delete the ${noun} `, name(it.name), '?'], effect))) return;
      await change({ command, [`${noun}name`]: it.name }, `The ${noun} was deleted.`);
    }
    const holders = h('a', { href: href('users', { [noun]: it.name }) }, plural(it.users, 'user'));
    return h('li', { key: it.name },
      h('div', h('h3', name(it.name)), it.users > 0 && h('p.small', holders), details),
      mayChange() && !it.anonymous && h('button.quiet', { onclick: remove }, 'Delete'));
  }

  const refresh = poll({ signal, problem, interval: 5000 }, async (turn) => {
    const [allGroups, allRoles] = await Promise.all([known('groups', turn), known('roles', turn)]);
    patch(groupList, listed(allGroups, (it) => entry('group', 'deleteGroup', it, held(it))));
    patch(roleList, listed(allRoles, (it) => entry('role', 'deleteRole', it, rules(it))));
  });

  const about = 'A user’s own roles decide first, and then those of its groups.';
  const content = [
    backToUsers(), heading('Groups and roles', about), result, problem,
    h('div.split',
      h('div.stack', card('Groups', groupList), mayChange() && newGroup(change)),
      h('div.stack', card('Roles', roleList), mayChange() && newRole(change))),
  ];
  return { title: 'Groups and roles', content };
}

function listed({ items, next }, item) {
  return [
    items.length ? h('ul.entries', items.map(item)) : note('There are none yet.'),
    next !== null && note('There are more. ', h('code', 'culex ctl users'), ' lists them all.'),
  ];
}

function held({ roles: names, anonymous }) {
  return h('p.muted.small',
    anonymous && 'For anonymous clients. ',
    names.length ? ['Roles: ', withCommas(names)] : 'No roles');
}

/** A line for each run of rules that are of one kind and have one effect, in their order. */
function rules({ rules: all }) {
  const runs = [];
  for (const { kind, allow, filter } of all) {
    const last = runs.at(-1);
    if (last?.kind === kind && last.allow === allow) last.filters.push(filter);
    else runs.push({ kind, allow, filters: [filter] });
  }
  const line = ({ kind, allow, filters }) => h('li.small',
    badge(allow ? 'good' : 'plain', allow ? 'allow' : 'deny'),
    h('span.muted', ` ${RULE_KINDS[kind]} `),
    withCommas(filters));
  return h('ol.rules', runs.map(line));
}

const withCommas = (names) => names.map((it, at) => [at > 0 && ', ', name(it)]);

function newGroup(change) {
  const submit = ({ group, given }) => change({
    command: 'createGroup',
    groupname: group.value.trim(),
    roles: separated(given.value).map((rolename) => ({ rolename })),
  }, 'The group was added.', [group, given]);
  return form('card stack', submit,
    field('New group', input({ name: 'group', required: true })),
    field('Its roles, with commas between', input({ name: 'given' })),
    h('div.toolbar', h('button.last', 'Add group')));
}

function newRole(change) {
  const allow = (kinds, control) => separated(control.value)
    .flatMap((topic) => kinds.map((acltype) => ({ acltype, topic, allow: true })));
  const submit = ({ title, publish, subscribe }) => change({
    command: 'createRole',
    rolename: title.value.trim(),
    acls: [...allow(['publishClientSend'], publish), ...allow(READING, subscribe)],
  }, 'The role was added.', [title, publish, subscribe]);
  return form('card stack', submit,
    field('New role', input({ name: 'title', required: true })),
    field('May publish to', input({ name: 'publish', placeholder: 'alarms/%u, status/#' })),
    field('May subscribe to', input({ name: 'subscribe', placeholder: 'firmware/#' })),
    h('div.toolbar', h('button.last', 'Add role')));
}
