// Prints the time to load the plugin and, with the argument `serve`, to serve its page. Runs in a new process, as a gateway does.
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";

let routeHandler;
const noOpProxy = new Proxy(() => {}, { get: () => noOpProxy });
const apiOverrides = { config: {}, pluginConfig: {}, registrationMode: "discovery", rootDir: undefined, logger: console, registerHttpRoute: ({ handler }) => (routeHandler = handler) };

const startTime = performance.now();
const { default: plugin, openLog } = await import("../../index.js");
plugin.register(new Proxy(apiOverrides, { get: (target, name) => (name in target ? target[name] : noOpProxy) }));
const registeredTime = performance.now();
const log = openLog();
const timings = { registerMs: registeredTime - startTime, addonMs: performance.now() - registeredTime };

if (process.argv[2] === "serve") {
  const requestPage = () => new Promise((resolve) => routeHandler({ method: "GET" }, { writeHead: () => ({ end: resolve }) }));
  const [delayHistogram, keepAliveTimer] = [monitorEventLoopDelay({ resolution: 1 }), setInterval(() => {}, 1000)];
  while ((await requestPage()).includes("Verifying the log"));
  for (let index = 0; index < 100; index++) log.append({ tool: "exec" });
  await log.flush();
  delayHistogram.enable();
  await sleep(5);
  const requestTime = performance.now();
  const html = await requestPage();
  const pageMs = performance.now() - requestTime;
  await sleep(5);
  if (html.includes("Verifying the log")) throw new Error("the page was still verifying the log after 100 new entries");
  Object.assign(timings, { pageMs, maxDelayMs: delayHistogram.max / 1e6 });
  clearInterval(keepAliveTimer);
}
console.log(JSON.stringify(timings));
