// The report, in a real browser.
import assert from "node:assert/strict";
import fs from "node:fs";
import { after, before, describe, test } from "node:test";
import { pathToFileURL } from "node:url";
import { appendEntries, openWriter, parseEntryBody, readLines, runAegisJson, signLine, writeKeyPair, writeLines } from "../log/helpers.js";
import { AEGIS, createSandbox } from "../support/sandbox.js";
import { launchBrowser, needsChromium } from "./browser.js";
import { createReportFixture, INJECTED_INSTRUCTION } from "./fixture.js";

function generateReport(sandbox, ...flags) {
  const { status, stderr } = sandbox.runAegis(["report", "--out", "report.html", ...flags]);
  assert.ok(status <= 1, stderr);
  return { status, html: sandbox.readFile("report.html"), url: pathToFileURL(sandbox.resolvePath("report.html")).href };
}

test("the file holds no diff or source line unless asked, and is private", async () => {
  const sandbox = createSandbox();
  await createReportFixture(sandbox);
  const findSensitiveText = ({ html }) => [INJECTED_INSTRUCTION, "203.0.113.9", "Ask before you spend"].map((text) => html.includes(text));
  assert.deepEqual([findSensitiveText(generateReport(sandbox)), findSensitiveText(generateReport(sandbox, "--with-content"))], [[false, false, false], [true, true, true]]);
  assert.equal(fs.statSync(sandbox.resolvePath("report.html")).mode & 0o777, 0o600);
  const log = sandbox.readFile(sandbox.log);
  assert.deepEqual([sandbox.runAegis(["report", "--out", sandbox.log]).status, sandbox.readFile(sandbox.log)], [2, log]);
});

test("the verdict matches the log, and entries past a failure are not shown", () => {
  const sandbox = createSandbox();
  const getVerdict = ({ status, html }) => [status, html.match(/class="answer \w+">([^.]*)/)[1]];
  assert.deepEqual(getVerdict(generateReport(sandbox)), [0, "Too early to say"]);
  appendEntries(sandbox, 3);
  assert.deepEqual(getVerdict(generateReport(sandbox)), [0, "Yes"]);
  const lines = readLines(sandbox);
  writeLines(sandbox, [...lines.slice(0, 2), signLine({ ...parseEntryBody(lines[2]), tool: "made_up" }, writeKeyPair(createSandbox()))]);
  const report = generateReport(sandbox);
  assert.deepEqual(getVerdict(report), [1, "No"]);
  assert.doesNotMatch(report.html, /made_up/);
  assert.match(report.html, /<code>aegis archive<\/code>/);
});

test("long names in many runs stay under 2 MB, and the page says what it left out", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  for (let index = 0; index < 6000; index++) log.append({ tool: '"'.repeat(250), agent: `agent-${index % 12}`, runId: `run-${index % 12}-${index >> 8}` });
  for (let index = 0; index < 300; index++) log.append({ tool: "t", agent: "agent-0", runId: "long", error: index === 0 });
  await log.flush();
  const { html } = generateReport(sandbox);
  assert.ok(Buffer.byteLength(html) < 2e6);
  const omittedCounts = [...html.matchAll(/Left out: (\d+) (?:earlier )?calls/g)].map(([, count]) => Number(count));
  assert.equal(omittedCounts[0] + omittedCounts[1] + html.match(/<td id="entry-/g).length, 6300);
  assert.match(html, /other agents/);
  assert.match(html, /id="entry-6000"/, "a failed call is retained when later successful calls are omitted");
  assert.equal(runAegisJson(sandbox, ["status"]).log.calls, 6300);
});

describe("in Chromium", needsChromium, () => {
  const sandbox = createSandbox();
  const MARKUP = '"><img src=x onerror=alert(1)></style><script>alert(1)</script>\u202e';
  let browser, fixture, url;
  before(async () => {
    fixture = await createReportFixture(sandbox);
    fixture.log.append({ tool: MARKUP, agent: MARKUP, runId: MARKUP });
    sandbox.writeFile(`${fixture.workspace}/AGENTS.md`, `${MARKUP}\n`);
    await fixture.log.flush();
    ({ url } = generateReport(sandbox, "--with-content"));
    browser = await launchBrowser();
  });
  after(() => browser?.close());

  async function openPage(t, options) {
    const page = await browser.newPage(options);
    const unexpectedEvents = [];
    page.on("console", (message) => unexpectedEvents.push(message.text())).on("request", (request) => request.url() === url || unexpectedEvents.push(request.url()));
    await page.goto(url);
    t.after(async () => (await page.close(), assert.deepEqual(unexpectedEvents, [])));
    return page;
  }

  test("the verdict, the decisions and their commands are on top, and agents' text stays text", async (t) => {
    const page = await openPage(t);
    assert.deepEqual(await page.locator(".tiles .state").allInnerTexts(), ["✓ Whole", "✓ Matches", "– Not set", "! 2 held", "✗ 1 to review"]);
    assert.equal(await page.locator("img, script").count(), 0);
    const text = await page.locator("body").textContent();
    assert.ok(text.includes(MARKUP.slice(0, -1)) && !text.includes("\u202e"));
    for (const command of await page.locator("#decisions .command:has-text('Approve') code").allInnerTexts()) {
      const result = sandbox.runProgram("sh", ["-c", `aegis() { "$0" "${AEGIS}" "$@"; }; ${command}`, process.execPath]);
      assert.equal(result.status, 0, command + result.stderr);
    }
    assert.equal(runAegisJson(sandbox, ["status"]).ok, true);
  });

  test("a change links to its call, even through a filter", async (t) => {
    const page = await openPage(t);
    await page.getByLabel("research").check();
    await page.locator(`#decisions a[href="#entry-${fixture.writeSeq}"], #decisions a[href="#entry-${fixture.writeSeq + 1}"]`).first().click();
    assert.match(await page.locator(`tr#entry-${fixture.writeSeq}:visible`).innerText(), /write\s+ok/);
  });

  test("the keyboard alone filters and opens runs, whose gaps and failures are marked", async (t) => {
    const page = await openPage(t);
    const tabToElement = async (selector) => {
      for (let pressCount = 0; !(await page.evaluate((expectedSelector) => document.activeElement.matches(expectedSelector), selector)); pressCount++) {
        assert.ok(pressCount < 40, `${selector} is not focused after 40 Tab presses`);
        await page.keyboard.press("Tab");
      }
    };
    const listVisibleRuns = () => page.locator("#runs summary:visible > code").allInnerTexts();
    await tabToElement("[name=agent]");
    await page.keyboard.press("ArrowRight");
    assert.deepEqual([await listVisibleRuns(), await page.locator("figure:visible").count()], [["run-4", "run-2", "run-0"], 1]);
    await page.keyboard.press("ArrowLeft");
    await tabToElement("#problems");
    await page.keyboard.press("Space");
    assert.deepEqual(await listVisibleRuns(), ["run-2", "run-1"]);
    for (let runIndex = 0; runIndex < 2; runIndex++) {
      await page.keyboard.press("Tab");
      await page.keyboard.press("Enter");
    }
    assert.deepEqual(await page.locator("#runs td:visible .tag").allInnerTexts(), ["exit 1", "no end"]);
  });

  test("the page fits a 360 px viewport in the light and dark color schemes", async (t) => {
    const backgrounds = [];
    for (const colorScheme of ["light", "dark"]) {
      const page = await openPage(t, { colorScheme, viewport: { width: 360, height: 740 } });
      await page.evaluate(() => document.querySelectorAll("details").forEach((element) => (element.open = true)));
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
      backgrounds.push(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    }
    assert.notEqual(...backgrounds);
  });
});
