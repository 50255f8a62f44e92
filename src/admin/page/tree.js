// The topic tree: the levels that are open, as one flat list of rows that follows the ARIA pattern.

import { get, now } from './api.js';
import { h, patch } from './dom.js';
import { count, plural } from './format.js';
import { name } from './parts.js';
import { glimpse } from './payload.js';

/** How many rows of one level are shown at once. */
const PAGE = 100;
const DEEPEST_INDENT = 10;
/** For how many milliseconds a row is marked after a message. */
const FRESH = 1200;

/** The topics that are open. They outlast the view. */
const open = new Set();

export class Tree {
  node = h('div.tree', {
    role: 'tree',
    'aria-label': 'Topics',
    onkeydown: (event) => this.#press(event),
  });

  /** By parent, and null for the top: the listings that were last loaded. */
  #levels = new Map();
  /** By parent: where each page after the first starts, up to the one that is shown. */
  #pages = new Map();
  /** One for each child of `node`. */
  #rows = [];
  /** The key of the row that Tab reaches. */
  #active = null;
  #selected;
  /** Whether the picked topic has yet to be brought into view. */
  #isSeeking = false;
  /** The level whose page the user has turned, until the new page is shown. */
  #turned;
  #search;
  #select;
  #refresh;

  /** `select` is told of a topic that the user picks, and `refresh` that `load` is due. */
  constructor({ select, refresh }) {
    this.#select = select;
    this.#refresh = refresh;
    this.node.addEventListener('focusin', ({ target }) => this.#rove(target));
  }

  /** Marks a topic and opens the way to it. With `search`, lists matches in place of levels. */
  show(selected, search) {
    if (search !== this.#search) this.#pages.delete(null);
    if (selected !== undefined && selected !== this.#selected) {
      const levels = selected.split('/');
      for (let end = 1; end < levels.length; end++) open.add(levels.slice(0, end).join('/'));
      this.#active = `topic ${selected}`;
      this.#isSeeking = true;
    }
    if (selected === undefined) this.#isSeeking = false;
    [this.#selected, this.#search] = [selected, search];
  }

  /** Reads every level that is in view, and returns the listing of the top one. */
  async load(signal) {
    const levels = new Map();
    const visit = async (parent) => {
      const listing = await this.#list(parent, signal);
      levels.set(parent, listing);
      await Promise.all(listing.items.filter(isOpen).map((it) => visit(it.topic)));
    };
    await visit(null);
    this.#levels = levels;
    this.#draw();
    if (this.#turned !== undefined) {
      const first = this.#rows.find((row) => row.branch && row.parent === this.#turned);
      this.#reveal(first);
      this.#focus(first);
    } else if (this.#isSeeking) {
      this.#reveal(this.#rows.find((row) => row.branch?.topic === this.#selected), true);
    }
    this.#turned = undefined;
    this.#isSeeking &&= levels.get(null).loading;
    return levels.get(null);
  }

  /** Lists one level. While the picked topic is sought, that is the page on the way to it. */
  async #list(parent, signal) {
    const read = (start) =>
      get('topics', { parent, search: this.#search, ...start, limit: PAGE }, signal);
    const listing = await read(this.#pages.get(parent)?.at(-1));
    const prefix = parent === null ? '' : `${parent}/`;
    if (!this.#isSeeking || this.#search || !this.#selected.startsWith(prefix)) return listing;
    const from = prefix + this.#selected.slice(prefix.length).split('/')[0];
    const has = ({ items }) => items.some((it) => it.topic === from);
    const isWhole = listing.next === null && !this.#pages.get(parent)?.length;
    if (isWhole || has(listing)) return listing;
    const later = await read({ from });
    if (!has(later)) return listing;
    this.#pages.set(parent, [{ from }]);
    return later;
  }

  *#walk(parent, depth) {
    const listing = this.#levels.get(parent);
    if (!listing) return;
    const pages = this.#pages.get(parent) ?? [];
    const pager = (label, to) => ({ key: `${label} ${parent}`, parent, depth, label, to });
    if (pages.length) {
      yield pager(`${'from' in pages.at(-1) ? 'First' : 'Previous'} ${PAGE}`, pages.slice(0, -1));
    }
    for (const branch of listing.items) {
      const label = branch.topic.slice(parent === null ? 0 : parent.length + 1);
      yield { key: `topic ${branch.topic}`, parent, depth, label, branch };
      if (isOpen(branch)) yield* this.#walk(branch.topic, depth + 1);
    }
    if (listing.next !== null) yield pager(`Next ${PAGE}`, [...pages, { after: listing.next }]);
  }

  #draw() {
    const hadFocus = this.node.contains(document.activeElement);
    const place = this.#rows.findIndex((row) => row.key === this.#active);
    this.#rows = [...this.#walk(null, 0)];
    const active = this.#rows.find((row) => row.key === this.#active)
      ?? this.#rows[Math.min(Math.max(place, 0), this.#rows.length - 1)];
    patch(this.node, this.#rows.map((row) => this.#row(row, row === active)));
    this.node.hidden = this.#rows.length === 0;
    if (hadFocus && !this.node.contains(document.activeElement)) this.#focus(active);
  }

  #row(row, isActive) {
    const { key, depth, label, branch } = row;
    const attributes = {
      key,
      role: 'treeitem',
      tabindex: isActive ? 0 : -1,
      'aria-level': depth + 1,
      'aria-expanded': branch?.below > 0 && String(isOpen(branch)),
      'aria-selected': branch && String(branch.topic === this.#selected),
      onclick: () => this.#activate(row),
    };
    const indent = Array.from({ length: Math.min(depth, DEEPEST_INDENT) }, () => h('i.rung'));
    if (!branch) return h('div.more', attributes, indent, h('i.twisty'), label);
    const isFresh = now() - branch.updated_at < FRESH;
    return h('div', attributes,
      indent,
      h('i.twisty'),
      name(label),
      h('span.value', branch.last && glimpse(branch.last.payload)),
      branch.below > 0 && h('span.below', { title: plural(branch.below, 'topic') },
        count(branch.below)),
      h(isFresh ? 'i.pulse.fresh' : 'i.pulse'));
  }

  #activate({ parent, branch, to }) {
    if (!branch) {
      this.#pages.set(parent, to);
      [this.#turned, this.#isSeeking] = [parent, false];
      return this.#refresh();
    }
    if (branch.below) this.#toggle(branch);
    this.#select(branch);
  }

  #toggle({ topic }) {
    if (!open.delete(topic)) open.add(topic);
    this.#draw();
    this.#refresh();
  }

  #press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const rows = this.#rows;
    const index = [...this.node.children].indexOf(event.target);
    const row = rows[index];
    if (!row) return;
    const { branch, parent, depth } = row;
    switch (event.key) {
      case 'ArrowDown': this.#focus(rows[index + 1]); break;
      case 'ArrowUp': this.#focus(rows[index - 1]); break;
      case 'Home': this.#focus(rows[0]); break;
      case 'End': this.#focus(rows.at(-1)); break;
      case 'Enter':
      case ' ': this.#activate(row); break;
      case 'ArrowRight':
        if (branch?.below && !isOpen(branch)) this.#toggle(branch);
        else if (rows[index + 1]?.depth > depth) this.#focus(rows[index + 1]);
        break;
      case 'ArrowLeft':
        if (branch && isOpen(branch)) this.#toggle(branch);
        else this.#focus(rows.find((it) => it.branch?.topic === parent));
        break;
      default: {
        if (event.key.length !== 1) return;
        const onward = [...rows.slice(index + 1), ...rows.slice(0, index)];
        const letter = event.key.toLowerCase();
        this.#focus(onward.find((it) => it.branch && it.label.toLowerCase().startsWith(letter)));
      }
    }
    event.preventDefault();
  }

  #focus(row) {
    this.node.children[this.#rows.indexOf(row)]?.focus();
  }

  /** Scrolls the tree, and not the page, so that a row is near its top. */
  #reveal(row, isOnlyIfHidden) {
    const box = this.node.children[this.#rows.indexOf(row)]?.getBoundingClientRect();
    const { top, bottom } = this.node.getBoundingClientRect();
    if (!box || (isOnlyIfHidden && box.top >= top && box.bottom <= bottom)) return;
    this.node.scrollTop += box.top - top - 2 * box.height;
  }

  #rove(element) {
    if (element === this.node) return;
    this.#active = element.key;
    for (const it of this.node.querySelectorAll('[tabindex="0"]')) it.tabIndex = -1;
    element.tabIndex = 0;
  }
}

const isOpen = ({ topic, below }) => below > 0 && open.has(topic);
