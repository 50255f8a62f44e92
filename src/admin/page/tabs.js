// Signing in and out together with the browser's other tabs.
//
// The token stays in each tab's session storage, and so ends with the last tab. In local storage it
// would wait for whichever program next serves this port, and a cookie would go to every port.

import { ROOT, token } from './api.js';

/** Fires `signed-in` when another tab has given this one the token, and `signed-out`. */
export const tabs = new EventTarget();

// Any page of the origin can use the channel. Under a path prefix, those may be another program's.
const channel = ROOT === '/' ? new BroadcastChannel('culex-token') : null;

channel?.addEventListener('message', ({ data }) => {
  if (data.kind === 'wanted') offerToken();
  if (data.kind === 'offered' && !token.get()) {
    token.set(data.token);
    tabs.dispatchEvent(new Event('signed-in'));
  }
  if (data.kind === 'signed-out' && token.get()) tabs.dispatchEvent(new Event('signed-out'));
});

export const askForToken = () => channel?.postMessage({ kind: 'wanted' });

export function offerToken() {
  if (token.get()) channel?.postMessage({ kind: 'offered', token: token.get() });
}

/** A tab that stayed signed in would sign this one in again at its next reload. */
export const signOutOthers = () => channel?.postMessage({ kind: 'signed-out' });
