// ESLint's settings for this sender. ESLint itself is the dashboard's.

const js = require("../../../ui/node_modules/@eslint/js");

module.exports = [
  js.configs.recommended,
  {
    languageOptions: {
      sourceType: "commonjs",
      globals: { console: false, fetch: false, process: false, setImmediate: false },
    },
  },
];
