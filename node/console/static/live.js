// Keeps the page true. An event says that something changed, and the page is fetched again.
import { morph } from "./morph.js";

const SHORTEST_PAUSE = 500; // Milliseconds between two fetches.
const RESTRAINT = 10; // The pause is this many times what a fetch took, so a busy node is spared.
const LONGEST_PAUSE = 5000;
const MOVING = 2000; // A log grows, and a run lengthens, with no event.
const STILL = 20000; // For relative times, and for a hidden tab's count.

let latest = 0;
let fetchedAt = Date.now();
let stale = false;
let busy = false;
let stream = null;

// Only the latest fetch is shown, so a slow one never undoes a newer one.
export async function refresh() {
  const turn = ++latest;
  fetchedAt = Date.now();
  try {
    const answer = await fetch(location.href);
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (answer.status === 401) show("lost", "signed out");
    if (!answer.ok || turn !== latest) return;
    document.title = fresh.title;
    for (const part of document.querySelectorAll("[data-live]")) {
      morph(part, fresh.getElementById(part.id));
    }
    document.dispatchEvent(new Event("refreshed"));
  } catch {
    show("lost", "not connected");
  }
}

async function changed() {
  stale = true;
  if (busy) return;
  busy = true;
  while (stale) {
    stale = false;
    const start = performance.now();
    await refresh();
    const pause = Math.max(SHORTEST_PAUSE, RESTRAINT * (performance.now() - start));
    await new Promise((resume) => setTimeout(resume, Math.min(pause, LONGEST_PAUSE)));
  }
  busy = false;
}

function show(tone, words) {
  const liveness = document.getElementById("liveness");
  liveness.className = `state is-${tone}`;
  liveness.textContent = words;
}

// A browser has six connections to a host, so a hidden tab gives its stream up.
function listen() {
  stream?.close();
  if (document.hidden) return;
  stream = new EventSource("/events");
  stream.onmessage = () => {
    show("live", "live");
    changed();
  };
  stream.onerror = () => show("lost", "not connected");
}

document.addEventListener("visibilitychange", listen);
listen();
setInterval(() => {
  const isMoving = !document.hidden && document.querySelector("[data-moving]");
  if (Date.now() - fetchedAt < (isMoving ? MOVING : STILL)) return;
  if (stream?.readyState === EventSource.CLOSED) listen();
  changed();
}, MOVING / 2);
