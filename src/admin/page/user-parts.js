// The pieces that the views of users share.

import { get, send } from './api.js';
import { h } from './dom.js';
import { date } from './format.js';
import { badge, facts, name, note, notice, presence } from './parts.js';
import { href, lastHref } from './route.js';

export const userLink = (user) => h('a', { href: href('user', { name: user }) }, name(user));

export const backToUsers = () => h('a.back', { href: lastHref('users') }, 'All users');

export function standing({ disabled, connections, old_password_until: until }) {
  if (disabled) return badge('bad', 'disabled');
  const state = presence(connections.length ? 'online' : 'offline');
  return [state, ' ', until !== null && badge('warn', 'rotating')];
}

/** A new password, which the broker will not give again. */
export function credentials({ name: user, password, filter, command, old_password_until: until }) {
  return h('section.card',
    notice('good', 'This is the password of ', userLink(user), '. It cannot be shown again.'),
    h('pre.command.password', password),
    facts({ 'Topics': filter && name(filter), 'The old one works until': until && date(until) }),
    command === null
      ? note('No listener that has these users takes a password directly.')
      : [note('Try it:'), h('pre.command', command)]);
}

/** Carries out commands of Mosquitto's dynamic security, all or none. */
export const run = (...commands) => send('POST', 'users/commands', { body: { commands } });

/** The first thousand groups or roles, and whether there are more. */
export const known = (kind, signal) => get(`users/${kind}`, { limit: 1000 }, signal);

/** The names in a field that takes several. */
export const separated = (text) => text.split(',').map((it) => it.trim()).filter(Boolean);
