// The tenant is empty at first, and the user may only read it.
const { once } = require("node:events");
const { createServer } = require("node:http");
const { assert, kubectl, scenario, url } = require("./browser.cjs");

// A page of another origin, which has even learnt the console's URL.
async function tryFromAnotherPage(context, tenant) {
  const server = createServer((_, response) => response.setHeader("content-type", "text/html").end("<body>"));
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const page = await context.newPage();
  await page.goto(`http://127.0.0.1:${server.address().port}`);
  const target = `${url}ns/${tenant}/functions`;
  assert.equal(await page.evaluate((target) => fetch(target).then(() => "read", () => "refused"), target), "refused");

  await page.setContent(`<iframe src="${target}"></iframe>`);
  assert.ok(!(await page.frames()[1].content()).includes(tenant + " ·"), "it can be framed");

  await page.setContent(`<form method="post" action="${url}ns/${tenant}/queues/purge"><button name="all" value="true">Go`);
  const [refusal] = await Promise.all([page.waitForResponse(/purge/), page.getByRole("button").click()]);
  assert.equal(refusal.status(), 403);
  assert.equal((await page.goto(`${new URL(url).origin}/ns/${tenant}/functions`)).status(), 403);
  await page.close();
}

scenario(async ({ page, shows, follow, screen }, tenant, other) => {
  await shows(".empty", "no functions yet", `kubectl fissile deploy hello -n ${tenant}`);
  await screen("empty");
  for (const [section, text] of [
    ["Triggers", "no triggers yet"],
    ["Builds", "Nothing here is built"],
    ["Queues", "no dead letters"],
    ["Usage", "Nothing was recorded"],
    ["Functions", "no functions yet"],
  ]) {
    await follow(section);
    await shows(".empty", text);
  }

  const spec = { environment: { name: "test" }, package: { packageref: { name: "none" } } };
  kubectl(`apply -n ${tenant} -f -`, JSON.stringify({ apiVersion: "fission.io/v1", kind: "Function", metadata: { name: "f" }, spec }));
  await shows("#function-f", "PackageNotFound");
  await follow("f");
  await follow("Call");
  await shows("main", "You may only read this namespace");
  await page.locator("#send:disabled").waitFor();
  await page.getByLabel("Body").press("Control+Enter");
  await shows("#result", "fissile-tenant-edit");

  await page.goto(`${url}ns/${tenant}/functions/missing/logs`);
  await shows("[role=alert]", "there is no Function missing");
  await page.getByLabel("Namespace").fill(other);
  await page.keyboard.press("Enter");
  await shows("main [role=alert]", "forbidden", "fissile-tenant-view");
  await screen("forbidden");
  await page.goto(`${url}tenants`);
  await shows("main .notice", "for operators");

  await tryFromAnotherPage(page.context(), tenant);

  await page.bringToFront();
  await page.context().setOffline(true);
  await shows("#offline", "The console has stopped");
  await screen("stopped");
  await page.context().setOffline(false);
  await page.locator("#offline").waitFor({ state: "hidden" });
});
