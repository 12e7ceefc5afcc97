// Sends forms without leaving the page, and says what came of each.
import { refresh } from "./live.js";

const TOAST = { done: 3500, failed: 8000 }; // Milliseconds.
let fading;

export function toast(words, outcome = "done") {
  const box = document.getElementById("toast");
  box.textContent = words;
  box.className = outcome;
  box.hidden = false;
  clearTimeout(fading);
  fading = setTimeout(() => (box.hidden = true), TOAST[outcome]);
}

export async function post(path, fields) {
  try {
    const headers = { accept: "application/json" };
    const answer = await fetch(path, { method: "POST", headers, body: new URLSearchParams(fields) });
    return { ok: answer.ok, answered: true, ...(await answer.json()) };
  } catch {
    return { ok: false, said: "The node did not answer. Check that its console is still on." };
  }
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.sure && !confirm(form.dataset.sure))) return;
  form.ariaBusy = "true";
  const fields = new FormData(form, event.submitter);
  const decided = form.hasAttribute("data-decides") ? fields : null;
  const answer = await post(form.action, fields);
  if (answer.ok && answer.go) {
    sessionStorage.setItem("said", answer.said);
    form.reset();
    location.assign(answer.go);
    return;
  }
  // With no answer the same key makes a second try safe. After a refusal it is a new message.
  if (answer.answered && form.elements.key) form.elements.key.value = newKey();
  if (answer.answered) form.closest("dialog")?.close();
  toast(answer.said, answer.ok ? "done" : "failed");
  if (answer.ok && decided) document.dispatchEvent(new CustomEvent("decided", { detail: decided }));
  await refresh();
  form.ariaBusy = null;
});

function newKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

// A page that the Back button restored must not send under the key of its last message.
addEventListener("pageshow", () => {
  for (const form of document.querySelectorAll("form:has([name=key])")) {
    form.elements.key.value = newKey();
    form.ariaBusy = null;
  }
});

if (sessionStorage.getItem("said")) toast(sessionStorage.getItem("said"));
sessionStorage.removeItem("said");
