// Sending a message.

import { now, send } from './api.js';
import { h } from './dom.js';
import { remembered } from './memory.js';
import { act, choice, field, form, heading, input, outcome } from './parts.js';
import { report } from './recipients.js';

const FORMATS = [['text', 'Text'], ['hex', 'Hex']];
const LEVELS = [0, 1, 2].map((qos) => [qos, `QoS ${qos}`]);

/** The same message again within this many milliseconds is a double tap, or a key that is held. */
const BOUNCE = 500;

export function publish(params) {
  let isNew = false;
  const { content, result } = remembered('publish', () => {
    isNew = true;
    return editor();
  });
  // The address gives the topic only once, so that Back does not undo what was typed since.
  if (params.topic !== undefined && (isNew || !history.state?.hasGivenTopic)) {
    content.querySelector('[name=topic]').value = params.topic;
    result.replaceChildren();
    history.replaceState({ hasGivenTopic: true }, '');
  }
  return { title: 'Publish', content };
}

function editor() {
  const result = outcome();
  let last = { message: null, at: 0 };

  function submit(controls) {
    const message = JSON.stringify([...new FormData(controls.topic.form)]);
    const isBounce = message === last.message && performance.now() - last.at < BOUNCE;
    last = { message, at: performance.now() };
    if (!isBounce) transmit(controls);
  }

  const transmit = ({ topic, payload, format, qos, retain }) => act(result, async () => {
    const body = { topic: topic.value, qos: Number(qos.value), retain: retain.checked };
    if (format.value === 'hex') body.base64 = hexToBase64(payload.value);
    else body.text = payload.value;
    return report(body, await send('POST', 'publish', { body }), now());
  });

  const onkeydown = ({ key, ctrlKey, metaKey, target }) => {
    if (key === 'Enter' && (ctrlKey || metaKey)) target.form.requestSubmit();
  };
  const content = h('div.stack.slim',
    heading('Publish', 'Send a message as the broker itself. No ACL limits the topic.'),
    form('card stack', submit,
      field('Topic', input({
        name: 'topic', required: true, placeholder: 'home/kitchen/light/set',
      })),
      field('Payload', h('textarea', {
        name: 'payload', rows: 8, spellcheck: 'false', placeholder: '{"state": "on"}', onkeydown,
      })),
      h('div.toolbar',
        choice('Format', 'format', FORMATS),
        choice('Quality of service', 'qos', LEVELS),
        h('label.check', h('input', { type: 'checkbox', name: 'retain' }), 'Retain'),
        h('button.primary.last', 'Publish')),
      h('p.muted.small', 'To retain an empty payload deletes the topic’s retained message.')),
    result);
  return { content, result };
}

function hexToBase64(text) {
  const digits = text.replace(/\s/g, '');
  if (digits.length % 2 || /[^\da-f]/i.test(digits)) {
    throw new Error('hex needs two digits for each byte, as in 00 ff 1a');
  }
  return btoa(digits.replace(/../g, (pair) => String.fromCharCode(parseInt(pair, 16))));
}
