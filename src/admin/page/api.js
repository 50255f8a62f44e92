// Requests to the broker, the token that they carry, and what their answers say of the link.

/** The path that the page is served under. A proxy may have another broker under another. */
export const ROOT = new URL('.', location.href).pathname;
const TOKEN = `culex-token${ROOT === '/' ? '' : ROOT}`;
/** How long a question may take, in milliseconds. The broker bounds a change itself. */
const PATIENCE = 10_000;

/** Fires `reachable`, `unreachable`, and `unauthorized` when the token is turned down. */
export const link = new EventTarget();

/** The broker's latest status. It is known before any view is shown. */
export let status = null;
/** What the token may do. It is known whenever the status is. */
export let scope = null;
let skew = 0;

/** Whether the token may see more than messages. */
export const seesBroker = () => scope.filter === null;
export const seesCluster = () => status.node !== undefined;
export const mayPublish = () => !scope.read_only;
export const mayChange = () => seesBroker() && mayPublish();

/** The time by the broker's clock, which this machine's may differ from. */
export const now = () => Date.now() + skew;

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set(value) {
    sessionStorage.setItem(TOKEN, value);
    status = null;
  },
  forget: () => sessionStorage.removeItem(TOKEN),
};

/** An answer that says no, and why. */
export class Refusal extends Error {
  constructor(code, why) {
    super(why);
    this.code = code;
  }
}

export class Unreachable extends Error {
  constructor(wasChange) {
    super(wasChange
      ? 'No answer came from the broker, so this may have been done or not.'
      : 'The broker cannot be reached.');
  }
}

/** A query string, of those values that are not null. */
export function query(values = {}) {
  const given = Object.entries(values).filter(([, value]) => (value ?? null) !== null);
  return given.length ? `?${new URLSearchParams(given)}` : '';
}

export function get(path, params, signal) {
  const timely = AbortSignal.any([signal, AbortSignal.timeout(PATIENCE)]);
  return request('GET', path, { params, signal: timely }, (response) => response.json());
}

/** As `get`, but null for a thing that the broker does not know. */
export function find(path, params, signal) {
  return get(path, params, signal).catch((error) => {
    if (error.code === 404) return null;
    throw error;
  });
}

export function send(method, path, options = {}) {
  return request(method, path, options, (response) => response.json());
}

/** Passes the lines of a stream to `take`, in batches, until it ends. */
export function stream(path, params, signal, take) {
  return request('GET', path, { params, signal }, async (response) => {
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk, rest = ''; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split('\n');
      rest = lines.pop();
      take(lines.filter(Boolean));
    }
  });
}

export async function refreshStatus(signal) {
  if (!status || !seesBroker()) scope = await get('token', {}, signal);
  status = seesBroker() ? await get('status', {}, signal) : { now: scope.now };
  skew = status.now - Date.now();
  return status;
}

async function request(method, path, options, read) {
  const { params, body, file, signal, bearer = token.get(), isChange = method !== 'GET' } = options;
  const headers = {};
  if (bearer) headers.Authorization = `Bearer ${bearer}`;
  if (body) headers['Content-Type'] = 'application/json';
  if (file) headers['Content-Type'] = 'text/csv';
  try {
    const init = { method, headers, signal, body: file ?? (body && JSON.stringify(body)) };
    const response = await fetch(`api/v1/${path}${query(params)}`, init);
    // What is neither done nor refused in JSON comes from a proxy that has lost the broker.
    const refusal = response.ok ? null : await explain(response);
    link.dispatchEvent(new Event('reachable'));
    if (refusal) throw refusal;
    return await read(response);
  } catch (error) {
    if (error.code === 401 && bearer && bearer === token.get()) {
      link.dispatchEvent(new Event('unauthorized'));
    }
    if (error instanceof Refusal || signal?.reason?.name === 'AbortError') throw error;
    link.dispatchEvent(new Event('unreachable'));
    throw new Unreachable(isChange);
  }
}

async function explain(response) {
  const isTooLong = response.status === 414 || response.status === 431;
  const isJson = response.headers.get('Content-Type')?.includes('json');
  if (response.status === 413 && !isJson) {
    return new Refusal(413, 'that is too large for the proxy in front of the broker');
  }
  const why = isTooLong ? 'that name is too long to ask about' : (await response.json()).error;
  return new Refusal(response.status, why);
}
