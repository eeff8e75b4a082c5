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
    if (!target.name) return;
    clearTimeout(timer);
    timer = setTimeout(refresh, target.matches("select") ? 0 : 180);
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
  if (!url.searchParams.has("done")) return;
  url.searchParams.delete("done");
  url.searchParams.delete("change");
  history.replaceState(null, "", url);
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
  dropReceiptFromAddress();
});
// Only now has the browser scrolled to the message that the address names.
addEventListener("load", () => requestAnimationFrame(scrollEndlessly));
