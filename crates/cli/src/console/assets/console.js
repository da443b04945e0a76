// Keeps the open page current, and sends its forms. The plugin renders and escapes all HTML.
"use strict";

const byId = (id) => document.getElementById(id);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const isHtml = (response) => response.headers.get("content-type")?.startsWith("text/html");

// Changes only what differs, so that the focus, a selection and a scroll position stay.
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  // An element with an id is never reused for another, so a focused button keeps its meaning.
  const ids = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    if (next?.nodeName === child.nodeName && next.id === child.id) {
      update(next, child);
      next = next.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

let timer;
let request;

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  if (document.hidden) return;
  const { signal } = (request = new AbortController());
  try {
    const response = await fetch(location.href, { signal });
    if (!isHtml(response)) throw new Error("another run of the console has this port");
    const fresh = parse(await response.text()).getElementById("content");
    const focused = document.activeElement;
    update(byId("content"), fresh);
    if (!focused.isConnected) byId("content").focus({ preventScroll: true });
    byId("offline").hidden = true;
  } catch {
    if (signal.aborted) return;
    byId("offline").hidden = false;
  }
  refreshLater();
}

function refreshLater() {
  // The call's form is outside the content, so that an error cannot take away what was typed.
  if (byId("send")) byId("send").disabled = Boolean(byId("read-only"));
  timer = setTimeout(refresh, byId("content").dataset.refresh * 1000);
}

async function post(form) {
  const result = byId("result");
  if (result.ariaBusy === "true" || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  result.ariaBusy = "true";
  result.textContent = "Working…";
  try {
    const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
    const text = await response.text();
    result.replaceChildren(...(isHtml(response) ? parse(text).body.childNodes : [text]));
  } catch {
    result.textContent = "The console did not answer, so the result is unknown.";
  }
  result.ariaBusy = "false";
  result.scrollIntoView({ block: "nearest" });
  refresh();
}

function search(form) {
  history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(new FormData(form))}`);
  refresh();
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (localStorage.theme ? localStorage.theme === "dark" : systemIsDark.matches);

function applyTheme() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  if (byId("theme")) byId("theme").textContent = isDark() ? "Light theme" : "Dark theme";
}

// Before the first paint, so that the other theme does not flash.
applyTheme();
systemIsDark.addEventListener("change", applyTheme);

document.addEventListener("DOMContentLoaded", () => {
  applyTheme();
  refreshLater();
  document.addEventListener("visibilitychange", refresh);
  byId("theme").addEventListener("click", () => {
    localStorage.theme = isDark() ? "light" : "dark";
    applyTheme();
  });
  // Following the link would drop the page's query.
  document.querySelector(".skip").addEventListener("click", (event) => {
    event.preventDefault();
    byId("main").focus();
  });
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  // `form.method` would be a field of that name.
  const send = form.matches(".search") ? search : form.getAttribute("method") === "post" && post;
  if (!send) return;
  event.preventDefault();
  send(form);
});

document.addEventListener("input", ({ target }) => target.form?.matches(".search") && search(target.form));

document.addEventListener("keydown", (event) => {
  const box = document.querySelector("input[type=search]");
  if (event.key === "/" && box && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    box.focus();
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.target.form?.requestSubmit();
  }
});
