// The rules for the scripts that .ci/run lists. It finds these modules through NODE_PATH.

const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  js.configs.recommended,
  { rules: { eqeqeq: 'error', 'no-var': 'error', 'prefer-const': 'error' } },
  { files: ['src/**'], languageOptions: { globals: globals.browser } },
  {
    files: ['tests/**', '.eslint.config.js'],
    languageOptions: { sourceType: 'commonjs', globals: globals.node },
  },
];
