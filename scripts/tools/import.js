// Imports a package from this directory's node_modules, for modules outside the directory.
export default (/** @type {string} */ name) => import(name);
