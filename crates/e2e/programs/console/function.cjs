// The function `orders` has two versions and an alias, and `payments` lacks its Secret.
const { MARKUP, assert, kubectl, scenario } = require("./browser.cjs");

scenario(async ({ page, shows, follow, screen }, tenant, ...routes) => {
  await shows("#function-payments", "SecretNotFound", "stripe");
  await shows("#function-orders", "Ready");
  assert.equal(await page.getByRole("link", { name: "Tenants" }).count(), 0);

  // The charts count from their first sample on, and add up both routers.
  await shows("#chart-calls", "min ago");
  for (const route of routes) {
    for (const query of ["", "", "sleep=300", "status=404", "status=500"]) await (await fetch(`${route}?${query}`)).text();
  }
  await shows("#chart-calls strong", /^10$/);
  await shows("#chart-errors strong", "5xx: 2, 4xx: 2");
  await shows("#chart-latency strong", /p95 ≤ (500 ms|[0-9.]+ s)/);
  await shows("#chart-pods strong", /^[1-9]/);
  await shows("#function-orders", "Ready, with errors");
  await screen("functions");

  // By keyboard alone.
  await page.keyboard.press("/");
  await page.keyboard.type("PAY");
  await page.locator("#function-orders").waitFor({ state: "detached" });
  while (!(await page.evaluate(() => document.activeElement.matches("#function-payments a")))) await page.keyboard.press("Tab");
  await page.waitForResponse((response) => response.url().includes("q=PAY"));
  await page.keyboard.press("Enter");
  await shows(".notice", "SecretNotFound", "Fix: create that Secret");
  await shows("tr", "function", "Broken");
  await screen("function-broken");
  await follow("Call");
  await page.getByRole("button", { name: "Send" }).click();
  await shows("#result", "500", "gave no response");
  await follow("overview");
  await shows(".notice", "SecretNotFound");
  kubectl(`create secret generic stripe -n ${tenant}`);
  await page.locator("main .notice").waitFor({ state: "detached" });

  await follow("Functions");
  await follow("orders");
  await shows("tr", "pods", /[1-9] ready/);
  await screen("function");

  await follow("Call");
  await page.getByLabel("Headers").fill("no colon");
  await page.getByRole("button", { name: "Send" }).click();
  await shows("#result", "no colon", "Name: value");
  await page.getByLabel("Method").selectOption("POST");
  await page.getByLabel("Path and query").fill(`/a?print=${encodeURIComponent(MARKUP)}`);
  await page.getByLabel("Headers").fill(`\nX-Note: ${MARKUP}\n`);
  await page.getByLabel("Body").fill("@/etc/hostname");
  await page.keyboard.press("Control+Enter");
  await shows("#result h2", "200 OK");
  const echo = JSON.parse(await page.textContent("#response"));
  assert.deepEqual([echo.code, echo.method, echo.headers["x-note"], echo.body_length], ["second", "POST", MARKUP, 14]);
  await screen("call");
  await page.getByLabel("Queue it").check();
  await page.getByRole("button", { name: "Send" }).click();
  await shows("#result", "queued");
  await page.locator("#result a").click();
  await shows(".fields", "succeeded");
  await page.goBack();

  await follow("Logs");
  await shows("#log", MARKUP);
  await (await fetch(`${routes[0]}?print=later`)).text();
  await shows("#log", "later");
  await screen("logs");
  await page.getByRole("searchbox").fill("nothing like it");
  await shows("main", "No recent line matches");

  await follow("Releases");
  await shows("#version-orders-v2", "Current");
  await screen("releases");
  await page.locator("#version-orders-v1").getByRole("button").click();
  await shows("#result", "Function orders is rolled back to orders-v1");
  await page.locator("#version-orders-v2").getByRole("button").waitFor();
  await page.locator("#alias-prod").getByRole("button").click();
  await shows("#alias-prod", "orders-v1 (100 %)");

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.getByRole("button", { name: "Dark theme" }).press("Enter");
  await page.reload();
  assert.notEqual(await background(), light);
});
