// The tenant has a trigger of each kind, three builds, a canary and three dead letters.
const { MARKUP, scenario } = require("./browser.cjs");

scenario(async ({ page, shows, follow, screen }, _tenant, redriven, deleted) => {
  await follow("cart");
  await follow("Releases");
  await shows("#canary-next", "InProgress", "cart → new-cart: 20 %");
  await screen("canary");

  await follow("Triggers");
  await shows("#httptriggers-cart", "new-cart weight 20");
  await shows("#timetriggers-yearly", "@yearly", "-01-01 00:00:00 UTC", "Ready");
  await shows("#messagequeuetriggers-mails", "built in", "Ready");
  await shows("#kuberneteswatchtriggers-services", "app=none", "Ready");
  await shows("#functions-mailer", MARKUP);
  await shows("#routepolicies-mailer", "1 API key", "Ready");
  await screen("triggers");
  await page.getByRole("searchbox").fill("/new-cart");
  await page.locator("#httptriggers-cart").waitFor({ state: "detached" });
  await shows("#httptriggers-new-cart", "Ready");

  await follow("Builds");
  await shows("#package-working", "Succeeded");
  await shows("#package-failing", "Failed");
  await shows("#package-running", "Running");
  await screen("builds");
  await follow("failing");
  await shows("#log", MARKUP);
  await screen("build");
  await follow("Builds");
  await follow("running");
  await shows("#log", "hanging");

  await follow("Queues");
  await shows(".tiles .card", /^Dead letters3$/);
  await screen("queues");
  await page.locator(`[id="call-${deleted}"] th a`).click();
  await shows("pre", MARKUP);
  await screen("dead-letter");
  await follow("Queues");
  await page.locator(`[id="call-${redriven}"]`).getByRole("button", { name: "Redrive" }).click();
  await shows("#result", "Redriven: 1 dead letter");
  await page.locator("#content:focus").waitFor();
  await page.locator(`[id="call-${deleted}"]`).getByRole("button", { name: "Delete" }).click();
  await shows("#result", "Deleted: 1 dead letter");
  await page.getByRole("button", { name: "Redrive all" }).click();
  await shows("main", "Redriven: 1 dead letter", "There are no dead letters");

  await follow("Usage");
  await shows("#limit-routes", /routes34/);
  await shows("#usage-mailer", /^mailer5/);
  await screen("usage");
  await page.setViewportSize({ width: 400, height: 800 });
  await follow("Functions");
  await screen("narrow");
});
