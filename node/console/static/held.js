// The held queue. A decision always names the rows that were on the screen when it was made.
import { post, toast } from "./forms.js";
import { refresh } from "./live.js";

const SETTLING = 400; // Milliseconds for which a message that has just opened takes no key.

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const opened = () => one("[data-case]")?.dataset;
const boxes = () => all("#queue li input");
const ticked = () => boxes().filter((box) => box.checked).map((box) => box.value);
const counted = (count) => `${count.toLocaleString("en")} message${count === 1 ? "" : "s"}`;

let shown = null;
let shownAt = 0;
let wanted = null; // The row that was asked for, until it is on the screen.
let everything = null; // {through, count}, when the whole queue is chosen.

// A key may decide only on a message that has been open long enough to be seen.
export function isSettled() {
  return wanted === null && performance.now() - shownAt > SETTLING;
}

export function step(by) {
  const rows = all("#queue li a").map((link) => Number(link.dataset.number));
  const from = Number(wanted ?? shown ?? 0);
  const to = by > 0 ? rows.find((row) => row > from) : rows.findLast((row) => row < from);
  if (to) open(String(to));
}

export function tickOpen() {
  one(`#held-${shown} input`)?.click();
}

function pin(number) {
  const url = new URL(location.href);
  if (number) url.searchParams.set("m", number);
  else url.searchParams.delete("m");
  history.replaceState(null, "", url);
}

function open(number) {
  wanted = number;
  pin(number);
  return refresh();
}

// The address names the open message, so no refresh can put another in its place.
function settle() {
  const now = opened()?.case ?? null;
  if (now !== shown) {
    [shown, shownAt] = [now, performance.now()];
    one("#queue [aria-current]")?.scrollIntoView({ block: "nearest" });
    scrollTo(0, 0);
  }
  wanted = null;
  pin(now);
  showTicks();
}

function showTicks() {
  if (!one("#queue")) return;
  const count = ticked().length;
  const total = Number(one("#queue").dataset.total);
  const isWholePage = count > 0 && count === boxes().length;
  if (!count) everything = null;
  one("#tick-all").checked = isWholePage;
  one("#tick-all").indeterminate = count > 0 && !isWholePage;
  const chosen = everything?.count ?? count;
  one("#ticked").textContent = count ? `${chosen.toLocaleString("en")} ticked` : "Oldest first";
  one("#bulk").hidden = !count;
  one("#beyond").hidden = !isWholePage || total <= count || everything !== null;
  one("#beyond button").textContent = `Choose all ${counted(total)} in the queue`;
}

function ask(name, fields, words) {
  const dialog = document.getElementById(name);
  const form = dialog.querySelector("form");
  form.reset();
  for (const old of form.querySelectorAll("[type=hidden]")) old.remove();
  for (const [field, value] of fields) {
    const hidden = { type: "hidden", name: field, value };
    form.append(Object.assign(document.createElement("input"), hidden));
  }
  for (const gap of form.querySelectorAll("[data-fill]")) gap.textContent = words[gap.dataset.fill];
  dialog.showModal();
}

async function inBulk(what) {
  if (what === "all") {
    const { last, total } = one("#queue").dataset;
    everything = { through: last, count: Number(total) };
    return showTicks();
  }
  const fields = everything ? [["through", everything.through]] : ticked().map((n) => ["message", n]);
  const words = { what: everything ? `all ${counted(everything.count)}` : counted(fields.length) };
  if (what === "deny" || everything) return ask(what === "deny" ? what : "approve-all", fields, words);
  const answer = await post("/do/approve", fields);
  toast(answer.said, answer.ok ? "done" : "failed");
  if (answer.ok) moveOn(new URLSearchParams(fields));
  await refresh();
}

// Only the operator's own decision on the open message opens the next.
function moveOn(fields) {
  const through = Number(fields.get("through"));
  const isDecided = (number) => fields.getAll("message").includes(number) || number <= through;
  if (through) everything = null;
  if (wanted !== null || !isDecided(shown)) return;
  const left = boxes().map((box) => box.value).filter((number) => !isDecided(number));
  wanted = left.find((number) => Number(number) > Number(shown)) ?? left.at(-1) ?? "";
  pin(wanted);
}

if (one("main.on-held")) {
  document.addEventListener("refreshed", settle);
  document.addEventListener("decided", (event) => moveOn(event.detail));
  document.addEventListener("change", ({ target }) => {
    if (!target.closest("#queue")) return;
    if (target.id === "tick-all") for (const box of boxes()) box.checked = target.checked;
    everything = null;
    showTicks();
  });
  document.addEventListener("click", (event) => {
    const { number, asks, bulk } = event.target.closest("a, button")?.dataset ?? {};
    if (number && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      open(number);
    } else if (asks) {
      ask(asks, [["message", shown]], { ...opened(), what: `the message from ${opened().source}` });
    } else if (bulk) {
      inBulk(bulk);
    } else if (event.detail > 1 && event.target.closest("[data-weighty]")) {
      event.preventDefault(); // The second half of a double click would hit the next message.
    }
  });
  settle();
}
