// The report, as a tab of the Control UI.
import { setTimeout as sleep } from "node:timers/promises";
import { getAddon } from "../lib/addon.js";

const ROUTE_PATH = "/plugins/aegis-signer/report";
/** After this timeout, a request gets a placeholder page that reloads itself. */
const RENDER_TIMEOUT_MS = 250;
/** How long a rendered page that no request has received stays valid. */
const CACHE_TTL_MS = 5000;

/** @param {import("./context.js").Context} context */
export function registerPage(context) {
  /** @type {{ html: Promise<string>, finishedAt: number } | undefined} */
  let job;

  /** Requests share one job, so that reloading cannot fill the thread pool. */
  async function getPageHtml() {
    if (!job || Date.now() - job.finishedAt > CACHE_TTL_MS) {
      const newJob = { finishedAt: Infinity, html: getAddon().renderReportPage(context.getHandle()) };
      const recordFinishTime = () => (newJob.finishedAt = Date.now());
      newJob.html.then(recordFinishTime, recordFinishTime);
      job = newJob;
    }
    const awaitedJob = job;
    try {
      return (await Promise.race([awaitedJob.html, sleep(RENDER_TIMEOUT_MS, undefined, { ref: false })])) ?? getAddon().renderWaitingPage();
    } finally {
      if (job === awaitedJob && awaitedJob.finishedAt !== Infinity) job = undefined;
    }
  }

  context.api.registerHttpRoute({
    path: ROUTE_PATH,
    auth: "gateway",
    /**
     * @param {import("node:http").IncomingMessage} request
     * @param {import("node:http").ServerResponse} response
     */
    async handler(request, response) {
      const headers = { "cache-control": "no-store", "x-content-type-options": "nosniff" };
      const sendResponse = (/** @type {number} */ status, /** @type {string} */ contentType, /** @type {string} */ body) =>
        response.writeHead(status, { ...headers, "content-type": `${contentType}; charset=utf-8` }).end(body);
      try {
        if (request.method === "GET" || request.method === "HEAD") sendResponse(200, "text/html", await getPageHtml());
        else sendResponse(405, "text/plain", "Method not allowed; use GET or HEAD.");
      } catch (error) {
        sendResponse(500, "text/plain", `Failed to build the report: ${/** @type {Error} */ (error).message}`);
      }
      return true;
    },
  });
  context.api.session.controls.registerControlUiDescriptor({
    surface: "tab",
    id: "report",
    label: "AEGIS",
    description: "Can I trust my agents today?",
    icon: "shield",
    group: "control",
    path: ROUTE_PATH,
    requiredScopes: ["operator.read"],
  });
}
