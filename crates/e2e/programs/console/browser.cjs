// Runs a scenario in Chromium: node SCENARIO.cjs URL ARGUMENT...
// CONSOLE_SCREENSHOTS names a folder for a picture of each screen, in both themes.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const MARKUP = "<img src=x onerror=window.ran=1>";
const TIMEOUT = 60_000;
const [url, ...parameters] = process.argv.slice(2);

const kubectl = (line, input) => execFileSync("kubectl", line.split(" "), { input, encoding: "utf8" });

async function scenario(steps) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const context = await browser.newContext({ viewport: { width: 1280, height: 720 } });
  context.setDefaultTimeout(TIMEOUT);
  const page = await context.newPage();
  const faults = [];
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`it loaded ${request.url()}`));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
  page.on("dialog", (dialog) => dialog.accept());

  // Waits, with no reload, until an element has all of these texts.
  const shows = (selector, ...texts) =>
    texts.reduce((found, hasText) => found.filter({ hasText }), page.locator(selector)).first().waitFor();
  const follow = async (name) => {
    await page.getByRole("link", { name, exact: true }).first().click();
    await page.waitForLoadState();
  };
  // Checks what must hold on every screen.
  const screen = async (name) => {
    assert.equal(await page.locator("main img, main script").count(), 0, `${name} has a tenant's markup`);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`);
    for (const colorScheme of process.env.CONSOLE_SCREENSHOTS ? ["dark", "light"] : []) {
      await page.emulateMedia({ colorScheme });
      await page.locator(`html[data-theme=${colorScheme}]`).waitFor();
      await page.screenshot({ path: `${process.env.CONSOLE_SCREENSHOTS}/${name}-${colorScheme}.png`, fullPage: true });
    }
  };

  try {
    await page.goto(url);
    await steps({ page, shows, follow, screen }, ...parameters);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error(error, `\nThe page ${page.url()} reads:\n${await page.innerText("body")}`);
    process.exitCode = 1;
  }
  await browser.close();
}

module.exports = { MARKUP, assert, kubectl, scenario, url };
