// Showing a payload, and finding the numbers in it.

import { h } from './dom.js';
import { bytes, visible } from './format.js';
import { absent, foreign, note } from './parts.js';

const NUMBER = /^\s*[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?\s*$/i;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/gs;
/** Valid UTF-8 with one of these is still not meant as text. */
const BINARY = /[\0-\x08\x0e-\x1a]/;
const GLIMPSE = 200;
const DEEPEST_INDENT = 16;
/** How far into a JSON object numbers are looked for. */
export const DEEPEST_FIELD = 8;

/** The start of a payload, for one line. */
export function glimpse(payload) {
  if (payload.size === 0) return absent('empty');
  const data = binary(payload);
  const text = data ? hex(data.subarray(0, GLIMPSE)) : payload.text;
  if (!text.trim() && !payload.truncated) return absent('blank');
  const more = payload.truncated || text.length > GLIMPSE ? '…' : '';
  return h('span.glimpse', data && [absent('binary'), ' '], foreign(text.slice(0, GLIMPSE) + more));
}

/** All that the broker gave of a payload. */
export function whole(payload) {
  const data = binary(payload);
  const given = () => (data ?? new TextEncoder().encode(payload.text)).length;
  return [
    h('pre.payload', { tabindex: 0, role: 'group', 'aria-label': 'Payload' },
      data ? [absent('binary'), '\n', dump(data)] : text(payload)),
    payload.truncated && note(`This is the first ${bytes(given())} of ${bytes(payload.size)}.`),
  ];
}

/** The numbers in a payload, as `fields` by their path. A bare number has an empty path. */
export function numbers(payload) {
  const found = new Map();
  let isTooDeep = false;
  const visit = (value, path) => {
    if (typeof value === 'string' && NUMBER.test(value)) value = Number(value);
    // Differences between larger numbers would overflow.
    if (typeof value === 'number' && Math.abs(value) < 1e300) found.set(path.join('.'), value);
    else if (value && typeof value === 'object' && path.length < DEEPEST_FIELD) {
      for (const [key, inner] of Object.entries(value)) visit(inner, [...path, key]);
    } else if (value && typeof value === 'object') isTooDeep = true;
  };
  if (!payload.truncated) visit(parsed(payload) ?? payload.text, []);
  return { fields: found, isTooDeep };
}

function text(payload) {
  if (!payload.text.trim()) return glimpse(payload);
  return parsed(payload) === undefined ? foreign(payload.text) : indented(payload.text);
}

function parsed({ text, truncated }) {
  try {
    return truncated ? undefined : JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Lays out the tokens of valid JSON as they were sent. To print its value would round numbers. */
function indented(json) {
  const tokens = json.match(JSON_TOKEN);
  let depth = 0;
  const line = (step) => `\n${'  '.repeat(Math.min((depth += step), DEEPEST_INDENT))}`;
  return tokens.map((token, index) => {
    if (token === '{' || token === '[') return token + line(1);
    if (token === '}' || token === ']') return line(-1) + token;
    if (token === ',') return token + line(0);
    if (token === ':') return ': ';
    const kind = tokens[index + 1] === ':' ? 'key' : token[0] === '"' ? 'string' : 'literal';
    return h(`bdi.${kind}`, { dir: 'ltr' }, visible(token));
  });
}

/** The bytes of a payload that is not text. */
function binary({ text, base64 }) {
  if (text === undefined) return Uint8Array.from(atob(base64), (it) => it.charCodeAt(0));
  return BINARY.test(text) ? new TextEncoder().encode(text) : null;
}

const hex = (data) => Array.from(data, (byte) => byte.toString(16).padStart(2, '0')).join(' ');

function dump(data) {
  const row = (_, index) => hex(data.subarray(16 * index, 16 * (index + 1)));
  return Array.from({ length: Math.ceil(data.length / 16) }, row).join('\n');
}
