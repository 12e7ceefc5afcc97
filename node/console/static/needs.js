// A card that has just come or moved takes no click, since that was aimed at what stood there before.
const SETTLING = 400; // Milliseconds.

const places = new WeakMap();

function note(isFirst) {
  for (const buttons of document.querySelectorAll(".need .acts")) {
    const place = Math.round(buttons.getBoundingClientRect().top + scrollY);
    if (!isFirst && places.get(buttons) !== place) {
      buttons.animate({ pointerEvents: ["none", "none"] }, SETTLING);
    }
    places.set(buttons, place);
  }
}

document.addEventListener("refreshed", () => note(false));
note(true);
