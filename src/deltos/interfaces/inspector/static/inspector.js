// Conveniences. Every page works without them. This runs before the first paint, for the theme.
"use strict";

const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

root.classList.add("has-script");
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  // A choice that agrees with the system goes back to following it.
  if (root.dataset.theme === system) localStorage.removeItem("theme");
  else localStorage.theme = root.dataset.theme;
}

/** The server's own page at `url`, already escaped. Nothing here builds markup from text. */
async function fetchPage(url, signal) {
  const response = await fetch(url, { signal });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

/** Answers a form while it is being filled in. */
function answerLive(form) {
  let timer, running;
  async function refresh() {
    running?.abort();
    running = new AbortController();
    const given = [...new FormData(form)].filter(([, value]) => value);
    const url = `${location.pathname}?${new URLSearchParams(given)}`;
    try {
      const page = await fetchPage(url, running.signal);
      // Without an answer it is an error's page, which must not pass for the last results.
      if (!page.querySelector("#answer")) return location.assign(url);
      for (const part of ["#answer", ".tabs"]) {
        document.querySelector(part)?.replaceWith(page.querySelector(part));
      }
      history.replaceState(null, "", url);
    } catch (error) {
      if (error.name !== "AbortError") location.assign(url);
    }
  }
  form.addEventListener("input", ({ target }) => {
    // A date field reports each digit of a year that is being typed.
    if (!target.name || !target.validity.valid) return;
    if (target.type === "date") form.elements.ending.value = "";
    clearTimeout(timer);
    timer = setTimeout(refresh, target.matches("select, [type=checkbox]") ? 0 : 180);
  });
  form.addEventListener("submit", () => {
    clearTimeout(timer);
    running?.abort();
  });
}

/** Loads more of a conversation as either end comes near, keeping the reader's place. */
function scrollEndlessly() {
  const watcher = new IntersectionObserver(
    (entries) => entries.filter((entry) => entry.isIntersecting).forEach(({ target }) => load(target)),
    { rootMargin: "300px" },
  );
  async function load(end) {
    watcher.unobserve(end);
    const page = await fetchPage(end.querySelector("a").href);
    const lines = all(`.talk > :is(.said, [data-more="${end.dataset.more}"])`, page);
    if (!lines.length) return;
    const place = end.nextElementSibling ?? end.previousElementSibling;
    const top = place.getBoundingClientRect().top;
    end.replaceWith(...lines);
    scrollBy(0, place.getBoundingClientRect().top - top);
    lines.filter((line) => line.dataset.more).forEach((line) => watcher.observe(line));
  }
  all("[data-more]").forEach((end) => watcher.observe(end));
}

function selectInBulk(form) {
  const every = form.querySelector("[data-select-all]");
  const boxes = all("input[form=bulk]");
  function update({ target } = {}) {
    if (target === every) boxes.forEach((box) => (box.checked = every.checked));
    const count = boxes.filter((box) => box.checked).length;
    every.checked = count === boxes.length;
    every.indeterminate = count > 0 && !every.checked;
    form.querySelector("[data-selected]").textContent = count ? `${count} selected` : "Select all";
    all("button", form).forEach((button) => (button.disabled = !count));
  }
  document.addEventListener("change", update);
  update();
}

function onKey(event) {
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (typing && event.key === "Escape" && !event.target.closest("[popover]")) {
    event.preventDefault();
    event.target.blur();
  }
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    const field = document.querySelector("[data-search]");
    if (field) field.select();
    else location.assign("/search");
  } else if (event.key === "j" || event.key === "k") {
    const rows = all("[data-row]");
    const next = rows.indexOf(document.activeElement) + (event.key === "j" ? 1 : -1);
    rows[Math.max(next, 0)]?.focus();
  } else {
    all("[data-key]").find((each) => each.dataset.key === event.key)?.click();
  }
}

/** A receipt is shown once, and not again after a reload. */
function dropReceiptFromAddress() {
  const url = new URL(location);
  if (!url.searchParams.has("done")) return false;
  for (const name of ["done", "change", "skipped"]) url.searchParams.delete(name);
  history.replaceState(null, "", url);
  return true;
}

const address = () => `${location.pathname}?${new URLSearchParams(location.search)}`;

/** Notes where the reader is, as they leave by a link or a form. */
function notePlace({ target }) {
  const message = target.closest("[data-message]");
  if (message && target.closest("a")) {
    // What was loaded by scrolling is gone after Back, so the address must name this message.
    const url = new URL(location);
    for (const name of ["before", "after"]) url.searchParams.delete(name);
    url.searchParams.set("at", message.dataset.message);
    url.hash = "";
    history.scrollRestoration = "manual";
    history.replaceState({ top: message.getBoundingClientRect().top }, "", url);
  } else if (target.matches("form") && !location.pathname.startsWith("/preview/")) {
    // The change may add or remove rows further up, so the place is that of the form's section.
    const section = target.closest("section[id]") ?? target.closest("main") ?? document.body;
    const { top } = section.getBoundingClientRect();
    sessionStorage.place = JSON.stringify({ address: address(), id: section.id, top, scrollY });
  }
}

/** Goes back to that place, or else to the first match in a long message. */
function returnToPlace(isAfterForm) {
  const here = document.querySelector("#here");
  const place = JSON.parse(sessionStorage.place ?? "{}");
  if (here && history.state) {
    scrollBy(0, here.getBoundingClientRect().top - history.state.top);
  } else if (isAfterForm && place.address === address()) {
    const section = document.getElementById(place.id);
    if (section) scrollBy(0, section.getBoundingClientRect().top - place.top);
    else scrollTo(0, place.scrollY);
  } else if (performance.getEntriesByType("navigation")[0]?.type === "navigate") {
    document.querySelector(":is(#here, .statement) mark")?.scrollIntoView({ block: "center" });
  }
}

addEventListener("DOMContentLoaded", () => {
  addEventListener("keydown", onKey);
  all("[data-theme-switch]").forEach((button) => button.addEventListener("click", switchTheme));
  all("[data-back]").forEach((link) =>
    link.addEventListener("click", (event) => {
      if (history.length < 2) return;
      event.preventDefault();
      history.back();
    }),
  );
  all("form[data-live]").forEach(answerLive);
  all("#bulk").forEach(selectInBulk);
  addEventListener("click", notePlace);
  addEventListener("submit", notePlace);
});
// Only now has the browser scrolled to the message that the address names.
addEventListener("load", () => {
  const isAfterForm = dropReceiptFromAddress();
  requestAnimationFrame(() => {
    returnToPlace(isAfterForm);
    scrollEndlessly();
  });
});
