// Filters what the template has rendered. It never turns text into markup, and
// the page reads well without it. The filter lives in the address, so that a
// view can be linked to.
"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const cases = all(".case");
const searchable = new Map([...cases, ...all("tr[data-rule]")].map((element) => [
  element, `${element.dataset.rule ?? element.dataset.rules} ${element.textContent}`.toLowerCase(),
]));
let filter = {};

function found(element) {
  const words = (filter.search ?? "").toLowerCase().split(/\s+/);
  return words.every((word) => searchable.get(element).includes(word));
}

function matches(element) {
  const { verdict, target, case: name, rules, broken } = element.dataset;
  const agrees = (wanted, actual) => !wanted || wanted === actual;
  const names = (wanted, list) => !wanted || list.split(" ").includes(wanted);
  return agrees(filter.verdict, verdict) && agrees(filter.target, target) && agrees(filter.case, name) &&
    names(filter.rule, rules) && names(filter.broken, broken) && found(element);
}

function showMatrix() {
  for (const row of all("tr[data-rule]")) {
    const cells = all(".cell", row);
    row.hidden = !found(row) || Boolean(filter.verdict) && !cells.some((cell) => cell.dataset.verdict === filter.verdict);
    for (const cell of cells) {
      cell.setAttribute("aria-pressed", row.dataset.rule === (filter.rule ?? filter.broken) && cell.dataset.target === filter.target);
    }
  }
  for (const group of all("#matrix tbody")) {
    group.hidden = !group.querySelector("tr[data-rule]:not([hidden])");
  }
  one("#no-rules").hidden = Boolean(one("#matrix tbody:not([hidden])"));
}

function showCases() {
  for (const element of cases) {
    element.hidden = !matches(element);
  }
  const shown = cases.filter((element) => !element.hidden);
  one("#shown").textContent = shown.length < cases.length ? `${shown.length} of ${cases.length}` : "";
  one("#no-cases").hidden = shown.length > 0;
  const focus = filter.rule ?? filter.broken ?? filter.case;
  one("#focus").hidden = !focus;
  one("#focus").textContent = `${focus} on ${filter.target ?? "any target"} ✕`;
  if (focus && (shown[0]?.dataset.broken || shown.length === 1)) {
    shown[0].open = true;
  }
}

function show(wanted) {
  filter = Object.fromEntries(Object.entries(wanted).filter(([, value]) => value));
  for (const chip of all("[data-filter]")) {
    chip.setAttribute("aria-pressed", chip.dataset.filter === (filter.verdict ?? ""));
  }
  one("#search").value = filter.search ?? "";
  showMatrix();
  showCases();
}

function choose(wanted) {
  show(wanted);
  history.replaceState(null, "", `#${new URLSearchParams(filter)}`);
}

function jump(wanted) {
  choose(wanted);
  const top = one("#cases").getBoundingClientRect().top;
  if (top < 0 || top > innerHeight / 2) {
    one("#cases").scrollIntoView();
  }
}

function chooseCell(cell) {
  const { verdict, target } = cell.dataset;
  const key = verdict === "fail" || verdict === "known" ? "broken" : "rule";
  const again = cell.getAttribute("aria-pressed") === "true";
  again ? choose({}) : jump({ target, [key]: cell.closest("tr").dataset.rule });
}

async function copy(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  button.addEventListener("blur", () => { button.textContent = "Copy"; }, { once: true });
}

const clicks = {
  "[data-filter]": (chip) => choose({ verdict: chip.dataset.filter, search: filter.search }),
  ".cell": chooseCell,
  "#baseline button": (button) => jump({ ...button.dataset }),
  "#focus": () => choose({}),
  ".copy": copy,
};
for (const [selector, act] of Object.entries(clicks)) {
  all(selector).forEach((element) => element.addEventListener("click", () => act(element)));
}
one("#search").addEventListener("input", (event) => choose({ ...filter, search: event.target.value }));

const followAddress = () => show(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
addEventListener("hashchange", followAddress);
followAddress();
one("#filters").hidden = false;
