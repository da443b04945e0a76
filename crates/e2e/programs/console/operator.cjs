// One tenant is suspended, and another namespace is not a tenant yet.
const { kubectl, scenario } = require("./browser.cjs");

scenario(async ({ page, shows, follow, screen }, suspended, later) => {
  await shows("h2", /[0-9] tenants/);
  await page.getByRole("searchbox").fill(later);
  await shows("main", "Nothing matches");
  kubectl(`label namespace ${later} fission.io/managed=true`);
  await shows(`#tenant-${later}`, "ActiveActiveActiveActive");
  await page.getByRole("searchbox").fill("console-");
  await shows(`#tenant-${suspended}`, "Active");
  await screen("tenants");

  await page.getByLabel("Only problems").check();
  await page.locator(`#tenant-${later}`).waitFor({ state: "detached" });
  await shows(`#tenant-${suspended}`, "Suspended");
  await follow(suspended);
  for (const component of ["executor", "router", "buildermgr", "eventing"]) await shows("tr", component, "Leader", "Active");
  await screen("tenant");
  await follow("Usage");
  await shows(".notice", "suspended");
});
