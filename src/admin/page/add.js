// Adding a device or a back end.

import { send } from './api.js';
import { h } from './dom.js';
import { act, choice, field, form, heading, input, outcome } from './parts.js';
import { backToUsers, credentials, separated } from './user-parts.js';

/** Each kind's label, its usual filter, and what it may do. */
const KINDS = {
  device: ['Device', 'devices/%u/#', 'It may use only these topics. %u stands for its name.'],
  backend: ['Back end', 'devices/#', 'It may use only these topics, and share subscriptions.'],
  reader: ['Reader', 'devices/#', 'It may subscribe only to these topics, and cannot publish.'],
  plain: ['Plain', '', 'It has only the groups and roles that you give it.'],
};

export function add() {
  const [problem, added, about] = [outcome(), h('div.stack'), h('p.muted.small')];
  const filter = input({ name: 'filter' });
  const topics = field('Topics', filter);

  function explain(kind) {
    [, filter.placeholder, about.textContent] = KINDS[kind];
    topics.hidden = kind === 'plain';
  }
  explain('device');

  const submit = ({ user, kind, id, description, groups, roles }) => act(problem, async () => {
    const given = (control) => control.value.trim() || null;
    const body = {
      name: user.value.trim(),
      kind: kind.value,
      filter: topics.hidden ? null : given(filter),
      client_id: given(id),
      description: given(description),
      groups: separated(groups.value),
      roles: separated(roles.value),
    };
    // The earlier passwords stay, since they may not have been copied yet.
    added.prepend(credentials(await send('POST', 'users', { body })));
    added.firstChild.scrollIntoView({ block: 'center' });
    user.value = id.value = description.value = '';
  });

  const kinds = Object.entries(KINDS).map(([kind, [label]]) => [kind, label]);
  const content = h('div.stack.slim',
    backToUsers(),
    heading('Add a device', 'It gets a random password, which is shown once.'),
    form('card stack', submit,
      field('Name', input({ name: 'user', required: true, placeholder: 'pump-7' })),
      h('div.toolbar', choice('Kind', 'kind', kinds, ({ target }) => explain(target.value))),
      topics,
      about,
      h('details',
        h('summary', 'More'),
        h('div.stack',
          field('Description', input({ name: 'description' })),
          field('Client id', input({ name: 'id', placeholder: 'any' })),
          field('Groups, with commas between', input({ name: 'groups' })),
          field('Roles, with commas between', input({ name: 'roles' })))),
      h('div.toolbar', h('button.primary.last', 'Add'))),
    problem,
    added);
  return { title: 'Add a device', content };
}
