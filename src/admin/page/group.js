// One shared group: its backlog and its members.

import { find, get, mayChange } from './api.js';
import { clientTable, sortMenu } from './client-table.js';
import { h, patch } from './dom.js';
import { dropBacklog } from './ending.js';
import { bytes, count, plural, visible } from './format.js';
import { pager } from './pager.js';
import {
  ago, card, empty, facts, heading, linkButton, misses, name, note, outcome, share,
} from './parts.js';
import { poll } from './poll.js';
import { href, replace } from './route.js';
import { selection } from './selection.js';

const PAGE = 50;

export function group(params, signal) {
  const { name: groupName = '', filter: givenFilter } = params;
  const [about, buttons, summary] = [h('span'), h('div.actions'), h('div.cards')];
  const [list, pages, result, problem] = [h('div.devices'), pager('group'), outcome(), outcome()];
  const reorder = (order) => {
    pages.forget();
    replace('group', { ...params, after: null, ...order });
  };
  const menu = sortMenu(reorder);
  const ticked = mayChange() ? selection(() => refresh()) : null;
  const members = h('div.stack', { hidden: true },
    h('div.toolbar', h('h2', 'Members'), h('div.actions.last', menu.node, pages.node)),
    h('section.card.flush', ticked?.bar, list));

  const refresh = poll({ signal, problem, interval: 2000 }, async (turn) => {
    const found = await find('group', { name: groupName, filter: givenFilter }, turn);
    const { sort, reverse, after } = params;
    const narrowing = found && { group: found.name, filter: found.filter };
    const listing = found
      && await get('clients', { ...narrowing, sort, reverse, after, limit: PAGE }, turn);
    members.hidden = !found;
    patch(about, found && ['A shared group on ', name(found.filter)]);
    patch(buttons, found && actions(found, () => dropBacklog(found, result).then(refresh)));
    patch(summary, found ? cards(found) : h('section.card',
      empty('No shared group has this name', 'A group ends when its last member leaves it.')));
    if (!found) return null;
    ticked?.narrow(narrowing);
    ticked?.count(found.members);
    const options = { order: params, reorder, picked: ticked?.picked, onpick: refresh };
    patch(list, listing.items.length
      ? clientTable(listing.items, options)
      : empty('No member is here', 'They may have left the group.'));
    menu.show(params);
    pages.show(params, listing.next);
    return listing.missing ? listing : found;
  });

  return {
    title: visible(groupName.slice(0, 80)),
    content: [
      h('a.back', { href: href('groups') }, 'All shared groups'),
      heading(name(groupName), about, buttons),
      result, ticked?.result, problem, summary, members,
    ],
    isFor: (fresh) => fresh.name === groupName && fresh.filter === givenFilter,
    update(fresh) {
      params = fresh;
      refresh();
    },
  };
}

function actions({ filter, queued }, drop) {
  const state = { 'aria-disabled': String(queued === 0), onclick: queued > 0 ? drop : null };
  return [
    linkButton('Trace', 'trace', { filter }),
    mayChange() && h('button.danger', state, 'Drop backlog'),
  ];
}

function cards(found) {
  const { members, online, queued, queued_bytes: size, waiting_since: since, missed } = found;
  return [
    card('Backlog', facts({
      'Members online': `${count(online)} of ${count(members)}`,
      'Waiting': `${plural(queued, 'message')}, ${bytes(size)}`,
      'The oldest': since && ago(since),
      'Its share': queued > 0 || found.suspended ? share(found) : null,
    })),
    card('Missed messages', missed ? misses(missed) : note('None is known.')),
  ];
}
