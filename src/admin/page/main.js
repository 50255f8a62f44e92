// The frame round the views: which one is shown, signing in, and whether the broker answers.
//
// A view is a function of its address's parameters and of a signal that aborts when it is left. It
// returns its `title`, its `content`, and perhaps `update`, to take new parameters in place.
// If it cannot take all of them so, `isFor` says which.

import { add } from './add.js';
import {
  Unreachable, link, mayChange, mayPublish, refreshStatus, seesBroker, seesCluster, send, status,
  token,
} from './api.js';
import { cluster } from './cluster.js';
import { device } from './device.js';
import { devices } from './devices.js';
import { h } from './dom.js';
import { group } from './group.js';
import { groups } from './groups.js';
import { pastDay } from './history.js';
import { importUsers } from './import.js';
import { forgetAll } from './memory.js';
import { overview } from './overview.js';
import { outcome } from './parts.js';
import { poll } from './poll.js';
import { publish } from './publish.js';
import { refused } from './refused.js';
import { roles } from './roles.js';
import { current, href, lastHref, places } from './route.js';
import { signIn } from './sign-in.js';
import { askForToken, offerToken, signOutOthers, tabs } from './tabs.js';
import { topics } from './topics.js';
import { trace } from './trace.js';
import { user } from './user.js';
import { users } from './users.js';
import { webhook } from './webhook.js';

const always = () => true;

/** Each view, whether the token is good for it, and the tab that it lies under if it has none. */
const VIEWS = new Map(Object.entries({
  '': [overview, seesBroker],
  history: [pastDay, seesBroker, ''],
  webhook: [webhook, seesBroker, ''],
  devices: [devices, seesBroker],
  device: [device, seesBroker, 'devices'],
  refused: [refused, seesBroker, 'devices'],
  groups: [groups, seesBroker, 'devices'],
  group: [group, seesBroker, 'devices'],
  users: [users, seesBroker],
  user: [user, seesBroker, 'users'],
  roles: [roles, seesBroker, 'users'],
  add: [add, mayChange, 'users'],
  import: [importUsers, mayChange, 'users'],
  topics: [topics, always],
  publish: [publish, mayPublish],
  trace: [trace, always],
  cluster: [cluster, seesCluster],
}));

const [main, nav, banner, signOut] = ['main', 'nav', '#unreachable', '#sign-out'].map((selector) =>
  document.querySelector(selector));

/** The views that their tab leads back to as they were left. */
const RESUMED = ['devices', 'users', 'topics', 'trace'];
/** How many milliseconds a new tab gives the others to sign it in, before it asks the user. */
const HANDOVER = 300;

const tabViews = new Map([...nav.children].map((it) => [it, it.hash.slice('#/'.length)]));
let shown = null;
/** The address that a sign-in link leads on to. */
let wanted = href('');

function show(view, params) {
  const isSame = shown?.view === view && (shown.isFor?.(params) ?? true);
  if (isSame && shown.update) return shown.update(params);
  const isFirst = !shown;
  shown?.life.abort();
  const life = new AbortController();
  shown = { view, life, ...view(params, life.signal) };
  document.title = `${shown.title} · culex`;
  nav.hidden = signOut.hidden = !token.get();
  main.replaceChildren(h('div.view', shown.content));
  scrollTo(0, 0);
  if (!isFirst) main.focus({ preventScroll: true });
}

function route() {
  const code = new URLSearchParams(location.hash.slice(1)).get('code');
  if (code !== null) {
    history.replaceState(null, '', wanted);
    return show(waiting, { until: () => redeem(code) });
  }
  wanted = location.hash || wanted;
  if (!token.get()) return show(signIn, { done: enter });
  if (!status) return show(waiting, { until: (signal) => refreshStatus(signal).then(route) });

  const { view, params } = current();
  const isOpen = (name) => VIEWS.get(name)?.[1]();
  if (!isOpen(view)) return location.replace(href(seesBroker() ? '' : 'topics'));
  const [draw, , tab = view] = VIEWS.get(view);
  if (RESUMED.includes(view)) places().set(view, params);
  for (const [it, name] of tabViews) {
    it.ariaCurrent = name === tab ? 'page' : null;
    it.hidden = !isOpen(name);
    it.href = name === view ? href(name) : lastHref(name);
  }
  show(draw, params);
}

/** The view for as long as the broker has not answered a first question. */
function waiting({ until }, signal) {
  const problem = outcome();
  poll({ signal, problem }, until);
  return { title: 'Connecting', content: problem };
}

async function redeem(code) {
  try {
    token.set((await send('POST', 'sign-in', { body: { code }, bearer: null })).token);
  } catch (error) {
    if (error instanceof Unreachable) throw error;
    // A used link does not sign out a tab that is signed in.
    if (!token.get()) return show(signIn, { done: enter, error });
    return route();
  }
  enter();
}

/** Follows a sign-in. What the last token showed may be more than this one is good for. */
function enter() {
  forgetAll();
  offerToken();
  route();
}

function leave(error) {
  token.forget();
  show(signIn, { done: enter, error });
  forgetAll();
}

link.addEventListener('reachable', () => (banner.hidden = true));
link.addEventListener('unreachable', () => (banner.hidden = false));
link.addEventListener('unauthorized', () =>
  leave(new Error('the broker no longer takes this token, so sign in again')));
tabs.addEventListener('signed-in', route);
tabs.addEventListener('signed-out', () => leave());
signOut.onclick = () => {
  signOutOthers();
  leave();
};
addEventListener('hashchange', route);

// The broker can answer between the two clicks of a double click. The second would then act again,
// or press a button of the dialog that the first has opened.
addEventListener('click', (event) => {
  if (event.detail < 2 || !event.target.matches('form button, .actions > button')) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

// Not every view asks by itself, and so would not find that the broker is back.
poll({ signal: new AbortController().signal, problem: outcome(), interval: 3000 }, (signal) =>
  banner.hidden || refreshStatus(signal));

if (token.get() || location.hash.startsWith('#code=')) {
  route();
} else {
  askForToken();
  setTimeout(() => shown || route(), HANDOVER);
}
