// CommonJS, because only `require` finds the tools through the NODE_PATH that scripts/lint.sh sets.
const js = require("@eslint/js");
const globals = require("globals");

const NO_PROCESS_OR_NETWORK = "Shipped JavaScript must not start a process, and only the addon may use the network.";

module.exports = [
  { ignores: ["vendor/", "target/", "dist/", "**/fixtures/", "**/corpus/"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.nodeBuiltin },
    rules: {
      eqeqeq: ["error", "smart"],
      "no-unused-vars": ["error", { argsIgnorePattern: "^_", ignoreRestSiblings: true }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  {
    files: ["*.js", "{bin,lib,plugin,verify}/**/*.js"],
    rules: {
      "no-restricted-imports": ["error", { patterns: [{ regex: "child_process", message: NO_PROCESS_OR_NETWORK }] }],
      "no-restricted-globals": ["error", { name: "fetch", message: NO_PROCESS_OR_NETWORK }],
    },
  },
  // Code that runs in a browser page, including the functions that tests evaluate there.
  { files: ["src/**/*.js", "__test__/report/**/*.js"], languageOptions: { globals: globals.browser } },
];
