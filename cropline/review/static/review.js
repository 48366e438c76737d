// The review page. People's names for files and classes only ever become text nodes.

import { Outbox, newId } from "./saving.js";

const PAGE = 60; // Cards that a group shows at first, and adds each time.
const GROUPS = 12;
const KINDS = { suspect_label: "Likely wrong", outlier: "Outlier", conflict: "Conflict", new: "New" };

const $ = (id) => document.getElementById(id);
const number = (n) => n.toLocaleString("en");

let review, outbox, history;
let decisions = new Map(); // By id: {decision, label}.
let groups = new Map(); // By heading: the items that pass the filters.
let shown = []; // The items that have a card, in order.
let refreshes = 0; // Moves on with each decision too, so that a late reply can't hide it.
let focused = null;
let groupLimit = GROUPS;
const limits = new Map();
const refusals = new Map(); // By id: why the server refused it. It shows until that is decided again.
const selected = new Set();
const cards = new Map();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function pictureUrl(item, large = false) {
  return `pictures/${item.digest}?${new URLSearchParams({ box: item.box, large })}`;
}

const named = (label) => (label === "" ? "no tag" : label);

function outcome(item) {
  const made = decisions.get(item.id);
  if (!made) return "";
  return { keep: `✓ Kept as ${named(item.label)}`, relabel: `✓ ${named(made.label)}`, leave_out: "Left out" }[made.decision];
}

// Drawing

function drawCard(item) {
  const card = cards.get(item.id);
  if (!card) return;
  const made = decisions.get(item.id);
  const states = [item === focused && "focused", selected.has(item) && "selected", made && `decided ${made.decision}`];
  card.className = ["card", ...states.filter(Boolean)].join(" ");
  card.querySelector("input").checked = selected.has(item);
  card.querySelector(".outcome").textContent = outcome(item);
  card.querySelector(".question").hidden = Boolean(made);
}

function makeCard(item) {
  const question = element("div", { className: "question" });
  if (item.label !== null) question.append(named(item.label));
  if (item.suggested !== null) question.append(item.label === null ? "" : " → ", element("b", {}, named(item.suggested)), "?");
  const box = element("input", { type: "checkbox", tabIndex: -1, ariaLabel: "Select" });
  const card = element("div", { title: item.path },
    element("img", { src: pictureUrl(item), alt: "", loading: "lazy", draggable: false }),
    box,
    review.is_new ? "" : element("span", { className: "kind" }, KINDS[item.kind]),
    question,
    element("div", { className: "outcome" }));
  card.onclick = (event) => pick(item, event.shiftKey, event.ctrlKey || event.metaKey || event.target === box);
  cards.set(item.id, card);
  drawCard(item);
  return card;
}

function makeGroup([heading, items]) {
  const section = element("section");
  const button = (text, onclick, className = "") => element("button", { onclick, className }, text);
  if (heading) {
    const row = element("div", { className: "heading" }, element("h2", {}, heading), element("span", { className: "note" }, number(items.length)));
    if (heading.startsWith("Probably")) row.append(button("Confirm all", () => accept(undecided(items)), "primary confirm"));
    row.append(button("Select all", () => selectGroup(items), "select"));
    section.append(row);
  }
  const limit = limits.get(heading) ?? PAGE;
  const visible = items.slice(0, limit);
  shown = shown.concat(visible);
  section.append(element("div", { className: "grid" }, ...visible.map(makeCard)));
  if (items.length > limit) {
    const more = () => { limits.set(heading, limit + PAGE); drawQueue(); };
    section.append(button(`Show more of ${number(items.length - limit)}`, more, "more"));
  }
  return section;
}

function drawQueue() {
  shown = [];
  cards.clear();
  const sections = [...groups].slice(0, groupLimit).map(makeGroup);
  if (groups.size > groupLimit) {
    const onclick = () => { groupLimit += GROUPS; drawQueue(); };
    sections.push(element("button", { className: "more", onclick }, `Show more of ${number(groups.size - groupLimit)} groups`));
  }
  if (!groups.size) sections.push(element("p", { className: "note" }, "No image fits these filters."));
  $("queue").replaceChildren(...sections);
  focus(cards.has(focused?.id) ? focused : undecided(shown)[0] ?? shown[0] ?? null, false);
}

function filter() {
  const [kind, name] = [$("kind").value, $("class").value];
  groups = new Map();
  for (const item of review.items) {
    const labels = [item.label, item.suggested].flatMap((label) => (areTags(item) ? label?.split(";") : label));
    if ((kind && item.kind !== kind) || (name && !labels.includes(name)) || ($("open").checked && decisions.has(item.id))) continue;
    if (!groups.has(item.section)) groups.set(item.section, []);
    groups.get(item.section).push(item);
  }
  selected.clear();
  drawQueue();
}

const areTags = (item) => review.choices[item.column]?.are_tags ?? false;

function about(item) {
  const parts = item.label === null ? [] : ["Labelled ", element("b", {}, named(item.label)), ". "];
  if (item.kind === "outlier") parts.push("It is unlike the other images, and may belong to no class.");
  else if (item.kind === "conflict") parts.push("A copy of it is labelled ", element("b", {}, named(item.suggested)), ".");
  else if (item.suggested !== null) parts.push("It looks like ", element("b", {}, named(item.suggested)), ".");
  else parts.push("Select the photos of one class, and type its name.");
  return parts;
}

async function drawNeighbours(item) {
  const reply = await fetch(`api/neighbours?${new URLSearchParams({ id: item.id })}`).catch(() => null);
  const near = reply?.ok ? await reply.json() : [];
  if (item !== focused) return;
  $("near-title").hidden = !near.length;
  $("near").replaceChildren(...near.map((other) => element("figure", { title: other.path },
    element("img", { src: pictureUrl(other), alt: "" }), element("figcaption", {}, named(other.label) ?? ""))));
}

function drawActions() {
  const items = chosen();
  $("selection").hidden = !selected.size;
  $("selected").textContent = `${number(selected.size)} selected`;
  $("accept").hidden = !items.some((item) => item.suggested !== null);
  $("keep").hidden = review.is_new;
}

function drawStatus() {
  const total = review.items.length;
  const done = review.items.length - undecided(review.items).length;
  document.body.dataset.state = !total ? "empty" : done === total ? "done" : "working";
  Object.assign($("bar"), { max: total || 1, value: done });
  $("count").textContent = `${number(done)} of ${number(total)} decided`;
  $("undo").disabled = !history.length;
  $("next").hidden = Boolean(total) && !done;
  const nothing = review.is_new ? "There is no new photo to label." : "No label looks doubtful.";
  $("next-title").textContent = !total ? nothing : done === total ? "All decided." : "";
  $("next-text").textContent = decisions.size ? "To train with your decisions, run" : "To train, run";
  $("next-command").textContent = review.next_command;
}

function drawSaving(problem, refused = []) {
  const waiting = outbox.waiting.length;
  for (const { id, reason } of refused) refusals.set(id, reason);
  $("saved").textContent = waiting ? "Saving…" : refusals.size ? "Not all saved" : "Saved";
  if (problem) showProblem(`${number(waiting)} not saved yet. ${problem}`);
  else if (refusals.size) showProblem(`${number(refusals.size)} not saved, and undecided again. ${[...refusals.values()][0]}`);
  else if (!waiting) $("problem").hidden = true;
  if (!waiting) refreshDecisions();
}

function byId(saved) {
  const ids = new Map(review.items.map((item) => [[item.digest, item.box, item.column].join("|"), item.id]));
  return new Map(Object.entries(saved).map(([subject, made]) => [ids.get(subject) ?? subject, made]));
}

// Shows what the table really holds, which another page may have changed too.
async function refreshDecisions() {
  const asked = ++refreshes;
  const saved = await fetch("api/decisions").then((reply) => reply.ok && reply.json()).catch(() => null);
  if (!saved || asked !== refreshes) return;
  decisions = byId(saved);
  shown.forEach(drawCard);
  drawStatus();
}

function showProblem(text) {
  Object.assign($("problem"), { textContent: text, hidden: false });
}

// Choosing

const undecided = (items) => items.filter((item) => !decisions.has(item.id));
const chosen = () => (selected.size ? [...selected] : focused ? [focused] : []);

function focus(item, scroll = true) {
  const before = focused;
  focused = item;
  [before, item].filter(Boolean).forEach(drawCard);
  $("detail").hidden = !item;
  if (!item) return;
  drawActions();
  if (scroll) cards.get(item.id)?.scrollIntoView({ block: "nearest" });
  if (item === before) return;
  $("large").src = pictureUrl(item, true);
  $("path").textContent = item.path + (item.column ? ` (${item.column})` : "");
  $("about").replaceChildren(...about(item));
  $("label").placeholder = areTags(item) ? "Tags, with ; between them" : "Another class, or a new one";
  drawNeighbours(item);
}

function pick(item, isRange, toggles) {
  if (isRange && focused) {
    const [from, to] = [shown.indexOf(focused), shown.indexOf(item)].sort((a, b) => a - b);
    shown.slice(from, to + 1).forEach((each) => selected.add(each));
  } else if (toggles && !selected.delete(item)) selected.add(item);
  shown.forEach(drawCard);
  focus(item, false);
}

function selectGroup(items) {
  selected.clear();
  undecided(items).forEach((item) => selected.add(item));
  shown.forEach(drawCard);
  focus(undecided(items).find((item) => cards.has(item.id)) ?? focused, false);
}

function clearSelection() {
  selected.clear();
  shown.forEach(drawCard);
  drawActions();
}

function move(steps) {
  const place = shown.indexOf(focused) + steps;
  if (place >= shown.length) [...document.querySelectorAll("#queue .more")].at(-1)?.click();
  focus(shown[Math.max(0, Math.min(place, shown.length - 1))] ?? null);
}

function columns() {
  const grid = cards.get(focused?.id)?.parentElement;
  return grid ? getComputedStyle(grid).gridTemplateColumns.split(" ").length : 1;
}

// Deciding

// An undo has no decision, and `before` is what the page showed until then.
function show(answers) {
  refreshes++;
  for (const { id, decision, label, before } of answers) {
    refusals.delete(id);
    const made = decision ? { decision, label } : before;
    if (made) decisions.set(id, made);
    else decisions.delete(id);
  }
}

function record(answers) {
  show(answers);
  outbox.add(answers);
  try {
    sessionStorage.setItem(`cropline-history ${review.table}`, JSON.stringify(history.slice(-50)));
  } catch {
    // Too long for the storage, so it lasts only until a reload.
  }
  selected.clear();
  if ($("open").checked) filter();
  shown.forEach(drawCard);
  drawStatus();
}

function decide(items, decision, labelOf = () => "") {
  if (!items.length) return;
  const review_id = newId();
  history.push(items.map(({ id }) => ({ id, review_id, decision: null, before: decisions.get(id) })));
  const after = shown.slice(shown.indexOf(focused));
  record(items.map((item) => ({ id: item.id, review_id, decision, label: labelOf(item) })));
  if (!undecided(shown).length) document.querySelector("#queue .more")?.click();
  focus(undecided(after).find((item) => cards.has(item.id)) ?? undecided(shown)[0] ?? focused);
}

const accept = (items) => decide(items.filter((item) => item.suggested !== null), "relabel", (item) => item.suggested);

function undo() {
  const answers = history.pop();
  if (!answers) return;
  record(answers);
  focus(shown.find((item) => item.id === answers[0].id) ?? focused);
}

function knownNames() {
  const typed = [...decisions.values()].filter((made) => made.decision === "relabel").map((made) => made.label);
  return [...new Set([...Object.values(review.choices).flatMap((own) => own.names), ...typed])].filter(Boolean).sort();
}

function listNames() {
  $("names").replaceChildren(...knownNames().map((value) => element("option", { value })));
}

function label(event) {
  event.preventDefault();
  const typed = $("label").value.trim();
  if (!typed) return;
  // "Roses" means the class roses, where there is one.
  const names = knownNames();
  const name = names.includes(typed) ? typed : names.find((known) => known.toLowerCase() === typed.toLowerCase()) ?? typed;
  decide(chosen(), "relabel", () => name);
  $("label").value = "";
  $("label").blur();
  listNames();
}

const KEYS = {
  ArrowLeft: () => move(-1),
  ArrowRight: () => move(1),
  ArrowUp: () => move(-columns()),
  ArrowDown: () => move(columns()),
  " ": () => focused && pick(focused, false, true),
  Escape: clearSelection,
  a: () => accept(chosen()),
  k: () => review.is_new || decide(chosen(), "keep"),
  x: () => decide(chosen(), "leave_out"),
  l: () => $("label").focus(),
  s: () => focused && selectGroup(groups.get(focused.section)),
  u: undo,
};

function onKey(event) {
  if (event.target === $("label")) {
    if (event.key === "Escape") $("label").blur();
    return;
  }
  const isCommand = event.ctrlKey || event.metaKey || event.altKey;
  const action = isCommand ? event.key === "z" && undo : KEYS[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || event.target.tagName === "SELECT") return;
  event.preventDefault();
  action();
}

function fill(select, values, words) {
  select.replaceChildren(new Option("All", ""), ...values.map((value) => new Option(words?.[value] ?? value, value)));
  select.parentElement.hidden = values.length < 2;
  select.onchange = () => { select.blur(); filter(); };
}

async function start() {
  const reply = await fetch("api/state");
  review = await reply.json();
  if (reply.status === 401) {
    $("sign-in").hidden = false;
    throw new Error("Open the whole address that `cropline review` printed, or sign in below.");
  }
  if (!reply.ok) throw new Error(review.error);
  decisions = byId(review.decisions);
  history = JSON.parse(sessionStorage.getItem(`cropline-history ${review.table}`) ?? "[]");
  outbox = new Outbox(review.table, drawSaving);
  show(outbox.waiting);
  if (outbox.waiting.length) outbox.send();

  $("title").textContent = review.is_new ? "Label new photos" : "Check doubtful labels";
  fill($("kind"), [...new Set(review.items.map((item) => item.kind))], KINDS);
  fill($("class"), [...new Set(Object.values(review.choices).flatMap((own) => own.names))]);
  $("open").onchange = filter;
  const clicks = { accept: KEYS.a, keep: KEYS.k, leave: KEYS.x, undo, clear: clearSelection };
  for (const [id, action] of Object.entries(clicks)) $(id).onclick = action;
  $("other").onsubmit = label;
  document.onkeydown = onKey;
  window.onbeforeunload = (event) => { if (outbox.waiting.length) event.preventDefault(); };
  listNames();
  drawStatus();
  filter();
}

start().catch((error) => {
  document.body.dataset.state = "failed";
  showProblem(`The queue can't be loaded. ${error instanceof TypeError ? "Is `cropline review` still running?" : error.message}`);
});
