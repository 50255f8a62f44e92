// What is shown without a token.

import { ROOT, send, token } from './api.js';
import { h, patch } from './dom.js';
import { act, failure, field, form, input, note, outcome } from './parts.js';

const TOKEN = /^[!-~]+$/;

export function signIn({ done, error }) {
  const result = outcome();
  if (error) patch(result, failure(error));

  const submit = ({ secret }) => act(result, async () => {
    const bearer = secret.value.trim();
    const wrong = new Error('that is not this broker’s token');
    if (!TOKEN.test(bearer)) throw wrong;
    await send('GET', 'token', { bearer }).catch((error) => {
      throw error.code === 401 ? wrong : error;
    });
    token.set(bearer);
    done();
  });

  const content = h('section.card.sign-in',
    h('img', { src: 'logo.svg', alt: '', width: 48, height: 48 }),
    h('h1', 'Sign in'),
    note('Run this on the broker’s machine, and open the link that it prints.'),
    h('pre.command', `culex ctl ${portOption()}page`),
    form('stack', submit,
      field('Or paste the admin token',
        input({ name: 'secret', type: 'password', required: true })),
      h('button.primary', 'Sign in')),
    result,
    note('The broker’s log says which file holds the token. An MQTT login does not work here.'));
  return { title: 'Sign in', content };
}

function portOption() {
  const { protocol, port } = location;
  return protocol === 'http:' && ROOT === '/' && port && port !== '9883' ? `-p ${port} ` : '';
}
