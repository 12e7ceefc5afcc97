// The keyboard, and dialogs.
import "./forms.js";
import "./needs.js";
import { isSettled, step, tickOpen } from "./held.js";

const CHORD = 1500; // Milliseconds for the key after `g`.
let chordAt = -CHORD;

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  x: tickOpen,
  g: () => (chordAt = performance.now()),
  "/": () => (document.getElementById("search") ? search() : location.assign("/mail#search")),
};

function search() {
  document.getElementById("search").select();
  document.getElementById("search").focus();
}

function control(attribute, key) {
  const all = [...document.querySelectorAll(`[${attribute}]`)];
  return all.find((each) => each.getAttribute(attribute) === key && !each.closest("[hidden]"));
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) return target.form?.requestSubmit();
  const isTyping = target.matches("textarea, select, input:not([type=checkbox])");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]")) return;
  const isChord = performance.now() - chordAt < CHORD;
  chordAt = -CHORD;
  const button = control(isChord ? "data-go" : "data-key", key);
  if (button) {
    event.preventDefault();
    if (!event.repeat && (isSettled() || !button.hasAttribute("data-weighty"))) button.click();
  } else if (!isChord && Object.hasOwn(KEYS, key)) {
    event.preventDefault();
    KEYS[key]();
  }
});

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.opens) document.getElementById(button.dataset.opens).showModal();
  if (button?.hasAttribute("data-closes")) button.closest("dialog").close();
});

if (location.hash === "#search" && document.getElementById("search")) search();
