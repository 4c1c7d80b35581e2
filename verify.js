import "./verify/index.js";
