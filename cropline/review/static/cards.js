// The grid of images: its groups, the focused card and the selection.

import { decisionOn, undecided } from "./decisions.js";
import { $, bold, element, named, number, thumbnail } from "./page.js";

const PAGE = 60; // Cards that a group shows at first, and adds each time.
const GROUPS = 12;
export const KINDS = { suspect_label: "Likely wrong", outlier: "Outlier", conflict: "Conflict" };

export let focused = null;
export let listed = []; // The items in their order, also those that have no card yet.
export const selected = new Set();
export const events = { focus() {}, confirm() {} }; // The page sets what these do.

let groups = new Map(); // By heading: its items.
let isQueue = true; // Otherwise a search has found the items.
let emptyText = "";
let groupLimit = GROUPS;
const limits = new Map(); // By heading.
let cards = new Map(); // By item.

export const chosen = () => (selected.size ? [...selected] : focused ? [focused] : []);
const headingOf = (item) => (isQueue ? item.section : "");

export function outcome(item) {
  const { decision, label } = decisionOn(item);
  const words = { keep: ["✓ Kept as ", named(item.label)], relabel: ["✓ ", named(label)], leave_out: ["Left out"] };
  return element("span", { className: `outcome ${decision}` }, ...words[decision]);
}

function captionOf(item) {
  if (decisionOn(item)) return [element("div", {}, outcome(item))];
  const label = item.label === null ? [] : [element("div", {}, named(item.label))];
  const suggestion = item.suggested === null ? [] : [element("div", {}, label.length ? "→ " : "", bold(item.suggested), "?")];
  return [...label, ...suggestion];
}

function drawCard(item) {
  const card = cards.get(item);
  if (!card) return;
  const look = JSON.stringify([item === focused, selected.has(item), decisionOn(item)]);
  if (card.look === look) return;
  card.look = look;
  card.classList.toggle("focused", item === focused);
  card.classList.toggle("decided", Boolean(decisionOn(item)));
  card.tabIndex = item === focused ? 0 : -1;
  card.ariaSelected = selected.has(item);
  card.querySelector(".caption").replaceChildren(...captionOf(item));
}

export function drawCards() {
  for (const item of cards.keys()) drawCard(item);
  for (const row of $("queue").querySelectorAll(".heading")) {
    const left = undecided(groups.get(row.dataset.heading)).length;
    row.querySelector(".note").textContent = left ? `${number(left)} left` : "all decided";
    for (const button of row.querySelectorAll("button")) button.disabled = !left;
  }
}

function makeCard(item) {
  const tick = element("span", { className: "tick", ariaHidden: true });
  const card = element("div", { className: "card", title: item.path, role: "option" },
    thumbnail(item),
    tick,
    item.kind in KINDS ? element("span", { className: "kind" }, KINDS[item.kind]) : "",
    element("div", { className: "caption" }),
    element("div", { className: "file" }, named(item.path.split("/").at(-1).replace(/^[0-9a-f]{32,}-/, ""))));
  card.onclick = (event) => {
    if (event.shiftKey) selectRange(item);
    else if (event.ctrlKey || event.metaKey || event.target === tick) toggle(item);
    focus(item);
  };
  return card;
}

// The keys do what these buttons do, so Tab passes them over and leads straight out of the grid.
const button = (text, className, onclick) => element("button", { className, onclick, tabIndex: -1 }, text);

function makeGroup([heading, items], earlier) {
  const section = element("section");
  if (heading) {
    const row = element("div", { className: "heading" }, element("h2", {}, heading), element("span", { className: "note" }));
    row.dataset.heading = heading;
    if (heading.startsWith("Probably")) row.append(button("Confirm all", "primary confirm", () => events.confirm(undecided(items))));
    row.append(button("Select all", "select", () => selectGroup(items[0])));
    section.append(row);
  }
  const limit = limits.get(heading) ?? PAGE;
  const visible = items.slice(0, limit);
  for (const item of visible) cards.set(item, earlier.get(item) ?? makeCard(item));
  const list = { className: "grid", role: "listbox", ariaMultiSelectable: true, ariaLabel: heading || "Images" };
  section.append(element("div", list, ...visible.map((item) => cards.get(item))));
  if (items.length > limit) section.append(button(`Show more of ${number(items.length - limit)}`, "more", () => focus(items[limit])));
  return section;
}

function draw() {
  const earlier = cards;
  cards = new Map();
  const all = [...groups];
  const sections = all.slice(0, groupLimit).map((group) => makeGroup(group, earlier));
  if (all.length > groupLimit) {
    sections.push(button(`Show more of ${number(all.length - groupLimit)} groups`, "more", () => focus(all[groupLimit][1][0])));
  }
  $("queue").replaceChildren(...(all.length ? sections : [element("p", { className: "note" }, emptyText)]));
  drawCards();
}

// Shows these items, with the focus on `wanted` if it is among them.
export function list(items, options, wanted = focused) {
  ({ isQueue, emptyText } = options);
  groups = Map.groupBy(items, headingOf);
  listed = [...groups.values()].flat();
  const present = new Set(listed);
  for (const item of selected) if (!present.has(item)) selected.delete(item);
  draw();
  focus(present.has(wanted) ? wanted : (isQueue && undecided(listed)[0]) || (listed[0] ?? null));
}

function reveal(item) {
  const heading = headingOf(item);
  const enough = (place, step) => (Math.floor(place / step) + 1) * step;
  groupLimit = Math.max(groupLimit, enough([...groups.keys()].indexOf(heading), GROUPS));
  limits.set(heading, Math.max(limits.get(heading) ?? 0, enough(groups.get(heading).indexOf(item), PAGE)));
  draw();
}

export function focus(item) {
  const before = focused;
  focused = item;
  if (item && !cards.has(item)) reveal(item);
  [before, item].forEach(drawCard);
  events.focus(item, item !== before);
  if ($("queue").contains(document.activeElement)) takeKeys();
  keepFocus();
  scrollToFocus();
}

export const scrollToFocus = () => cards.get(focused)?.scrollIntoView({ block: "nearest" });

// Gives the browser's focus to the focused card, so that the keys act on it.
export const takeKeys = () => (cards.get(focused) ?? $("queue")).focus({ preventScroll: true });

// Does that if the element that had the focus is gone, hidden or disabled.
export function keepFocus() {
  if (document.activeElement.matches("body, :disabled, [hidden], [hidden] *")) takeKeys();
}

function select(items) {
  for (const item of items) selected.add(item);
  drawCards();
}

export function toggle(item) {
  select(selected.delete(item) ? [] : [item]);
  focus(item);
}

function selectRange(item) {
  const [from, to] = [listed.indexOf(focused), listed.indexOf(item)].sort((a, b) => a - b);
  select(listed.slice(from, to + 1).filter((each) => cards.has(each) || each === item));
}

export function selectGroup(member) {
  const group = groups.get(headingOf(member));
  selected.clear();
  select(isQueue ? undecided(group) : group);
  focus(selected.has(focused) ? focused : [...selected][0] ?? focused);
}

export function clearSelection() {
  selected.clear();
  drawCards();
  focus(focused);
}

export function move(across, down, selects) {
  if (!focused) return;
  const target = down ? rowFromFocus(down) : listed[listed.indexOf(focused) + across];
  if (target && selects) selectRange(target);
  focus(target ?? focused);
}

// Returns the item above or below the focused one, which may be in another group.
function rowFromFocus(down) {
  const columns = getComputedStyle(cards.get(focused).parentElement).gridTemplateColumns.split(" ").length;
  const rowsOf = (items) => Array.from({ length: Math.ceil(items.length / columns) }, (_, n) => items.slice(n * columns, (n + 1) * columns));
  const rows = [...groups.values()].flatMap(rowsOf);
  const place = rows.findIndex((row) => row.includes(focused));
  const next = rows[place + down];
  return next?.[rows[place].indexOf(focused)] ?? next?.at(-1);
}
