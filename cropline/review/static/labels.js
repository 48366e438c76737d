// The field for a label. It offers the known classes that fit, so that a slip makes no new class.

import { $, bold, element, named } from "./page.js";

const SEPARATOR = ";";
const MOST_OFFERS = 200;

let page; // {names(), areTags(), tags(), submit(label), leave()}, for the focused image.
let offers = []; // Each is {name, isNew}.
let place = -1; // Of the marked offer.

export const tagsOf = (label) => (label ?? "").split(SEPARATOR).map((tag) => tag.trim()).filter(Boolean);
const folded = (text) => text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "");

// Returns the tags that are complete, and the name that is being typed.
function typed() {
  const parts = page.areTags() ? $("label").value.split(SEPARATOR) : [$("label").value];
  const last = parts.pop().trim().normalize("NFC");
  return [tagsOf(parts.join(SEPARATOR)), last];
}

function offer() {
  const [tags, text] = typed();
  const wanted = folded(text);
  const rank = (name) => [name === text, folded(name) === wanted, folded(name).startsWith(wanted), true].indexOf(true);
  const known = page.names();
  const fitting = known.filter((name) => !tags.includes(name) && folded(name).includes(wanted));
  offers = fitting.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_OFFERS).map((name) => ({ name }));
  if (text && !known.includes(text)) offers.push({ name: text, isNew: true });
  if (tags.includes(text)) offers.unshift({ name: text });
  $("names").replaceChildren(...offers.map(({ name, isNew }, n) => {
    const words = isNew ? [page.areTags() ? "New tag: " : "New class: ", bold(name)] : [named(name)];
    const onclick = () => { mark(n); if (page.areTags()) complete(); else submit(); };
    return element("li", { id: `offer-${n}`, role: "option", onclick }, ...words);
  }));
  showOffers(offers.length > 0);
  mark(text ? 0 : -1);
}

function showOffers(isShown) {
  $("names").hidden = !isShown;
  $("label").ariaExpanded = isShown;
  if (isShown) $("names").scrollIntoView({ block: "nearest" });
}

function mark(n) {
  place = n;
  [...$("names").children].forEach((row, own) => { row.ariaSelected = own === n; });
  $("label").setAttribute("aria-activedescendant", n < 0 ? "" : `offer-${n}`);
  $(`offer-${n}`)?.scrollIntoView({ block: "nearest" });
}

// Returns what the field and the marked offer say together. "Roses" means roses, if that is known.
function names() {
  const known = page.names();
  const spelled = (tag) => (known.includes(tag) ? tag : known.find((name) => name.toLowerCase() === tag.toLowerCase()) ?? tag);
  return [...new Set([...typed()[0].map(spelled), ...(offers[place] ? [offers[place].name] : [])])];
}

const fill = (tags) => { $("label").value = tags.map((tag) => `${tag}${SEPARATOR} `).join(""); };

function complete() {
  fill(names());
  offer();
}

function submit() {
  const given = names();
  if (!given.length && !page.areTags()) return;
  page.submit(given.sort().join(SEPARATOR));
  close();
}

function close() {
  $("label").value = "";
  page.leave();
}

function onKey(event) {
  if (event.isComposing) return; // An input method has its own use for Enter and the arrows.
  const actions = {
    ArrowDown: () => mark((place + 1) % offers.length),
    ArrowUp: () => mark((place > 0 ? place : offers.length) - 1),
    Escape: close,
    Tab: page.areTags() && place >= 0 && !event.shiftKey && complete,
  };
  if (!actions[event.key]) return;
  event.preventDefault();
  actions[event.key]();
}

export function reset() {
  $("label").value = "";
  $("label").placeholder = page.areTags() ? `Tags, with ${SEPARATOR} between them` : "Another class, or a new one";
}

export function start(given) {
  page = given;
  $("label").oninput = offer;
  $("label").onkeydown = onKey;
  $("label").onfocus = () => {
    if (page.areTags() && !$("label").value) fill(page.tags());
    offer();
  };
  $("label").onblur = () => showOffers(false);
  // A click on the button or on an offer leaves the focus in the field.
  $("other").onmousedown = (event) => { if (event.target !== $("label")) event.preventDefault(); };
  $("other").onsubmit = (event) => {
    event.preventDefault();
    if (document.activeElement === $("label")) submit();
    else $("label").focus();
  };
}
