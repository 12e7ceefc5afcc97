// Makes an element like a newer copy of itself, and leaves alone all that is the same. So focus,
// selected text, ticks and typing survive. An element with an id never turns into another.

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-own") || old.isEqualNode(fresh)) return;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  const known = new Map();
  for (const child of [...old.childNodes]) {
    const key = keyOf(child);
    if (!keys.has(key)) child.remove();
    else if (known.has(key)) known.get(key).push(child);
    else known.set(key, [child]);
  }
  const pairs = wanted.map((child) => [known.get(keyOf(child))?.shift(), child]);
  for (const spare of [...known.values()].flat()) spare.remove();
  // Moving an element would take its focus, so only text and new elements are put in place.
  let place = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) morph(kept, child);
    while (kept?.nodeType === Node.ELEMENT_NODE && place?.nodeType === Node.TEXT_NODE) {
      const text = place;
      place = place.nextSibling;
      old.append(text);
    }
    if (kept && kept === place) place = place.nextSibling;
    else old.insertBefore(kept ?? child, place);
  }
}

function keyOf(node) {
  return `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
}
