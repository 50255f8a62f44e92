// A table of clients, which is sorted by its headings.

import { h } from './dom.js';
import { bytes, count } from './format.js';
import { ago, deviceLink, foreign, name, presence } from './parts.js';

/** Each is a title, a function from a client to its cell, any classes, and what it sorts by. */
const COLUMNS = [
  ['Client id', (it) => deviceLink(it.id), 'clip lead', 'id'],
  ['State', (it) => presence(it.state), 'state'],
  ['User', (it) => it.username && name(it.username), 'clip roomy wide'],
  ['Address', (it) => it.address && foreign(it.address), 'clip roomy muted address'],
  ['Protocol', (it) => it.version, 'number roomy widest muted'],
  ['Filters', (it) => count(it.subscriptions), 'number roomy widest'],
  ['Queued', (it) => h(it.queued ? 'strong' : 'span.muted', count(it.queued)), 'number', 'queued'],
  ['Size', (it) => it.queued > 0 && bytes(it.queued_bytes), 'number', 'queued_bytes'],
  ['Oldest', (it) => it.waiting_since && ago(it.waiting_since), 'number when', 'waiting_since'],
  ['Missed', (it) => it.missed && h('strong', count(it.missed.messages)), 'number roomy wide'],
  ['Last seen', (it) => ago(it.last_seen), 'number when muted', 'last_seen'],
];

/**
 * `order` has the listing's `sort` and `reverse`, and `reorder` is given the new ones. With
 * `picked`, a set of ids, each row has a box to tick, and `onpick` is called when the set changes.
 */
export function clientTable(items, { order, reorder, picked, onpick }) {
  const { sort = 'id', reverse } = order;
  // A narrow screen has room for one figure, which is the one that the rows are sorted by.
  const figure = sort === 'id' ? 'queued' : sort;
  const classesOf = ([, , classes, key]) =>
    (key && key !== 'id' && key !== figure ? `${classes} roomy` : classes);

  const box = (label, ids) => {
    const checked = ids.every((id) => picked.has(id));
    const onclick = ({ target }) => {
      for (const id of ids) picked[target.checked ? 'add' : 'delete'](id);
      onpick();
    };
    return h('input.pick', { type: 'checkbox', 'aria-label': label, checked, onclick });
  };

  const title = (column, index) => {
    const [text, , , key] = column;
    const onclick = () => reorder({ sort: key, reverse: key === sort && !reverse ? true : null });
    // The ids rise from the top, and every other order starts with the most or the longest.
    const direction = (key === 'id') === !reverse ? 'ascending' : 'descending';
    return h('th', { class: classesOf(column), 'aria-sort': key === sort && direction },
      picked && index === 0 && box('Select this page', items.map((it) => it.id)),
      key ? h('button.sort', { onclick }, text) : text);
  };
  const row = (item) => h('tr', { key: item.id }, COLUMNS.map((column, index) =>
    h('td', { class: classesOf(column) },
      picked && index === 0 && box(`Select ${item.id}`, [item.id]),
      column[1](item))));
  return h(picked ? 'table.clients.picking' : 'table.clients',
    h('thead', h('tr', COLUMNS.map(title))), h('tbody', items.map(row)));
}

/** Stands in for the headings that a narrow screen has no room for. */
export function sortMenu(reorder) {
  const option = ([title, , , key]) => key && h('option', { value: key }, `By ${title.toLowerCase()}`);
  const onchange = ({ target }) => reorder({ sort: target.value, reverse: null });
  const node = h('select.narrow', { 'aria-label': 'Sort', onchange }, COLUMNS.map(option));
  return { node, show: ({ sort = 'id' }) => (node.value = sort) };
}
