// The review page: what it lists, what its keys and buttons do, and its status.

import * as cards from "./cards.js";
import * as decisions from "./decisions.js";
import { drawDetail } from "./detail.js";
import * as labels from "./labels.js";
import { $, ask, bold, count, element, named, number } from "./page.js";
import * as training from "./training.js";

const TYPING_MS = 200;
const MOST_UNREADABLE = 100;
const SEARCHES = { decided: "All decisions", all: "All images" }; // The server lists these.

let review; // The server's state, with the queue as `items`.
let silence = null; // Why the server can't be reached.
let searches = 0;
let typing; // The timer of the next search.
let placeInQueue = null; // The item to go back to after a search.
let isQueueShown = true;

const areTags = (item) => review.choices[item?.column]?.are_tags ?? false;
const namesIn = (item, label) => (areTags(item) ? labels.tagsOf(label) : [label]);
const alphabet = new Intl.Collator(undefined, { numeric: true });
const sorted = (names) => [...new Set(names)].filter(Boolean).sort(alphabet.compare);

function knownNames(column) {
  const given = decisions.givenLabels(column).flatMap((label) => namesIn({ column }, label));
  return sorted([...(review.choices[column]?.names ?? []), ...given]);
}

// The status

function drawStatus() {
  const [total, left] = [review.items.length, decisions.undecided(review.items).length];
  document.body.dataset.state = !total ? "empty" : left ? "working" : "done";
  Object.assign($("bar"), { max: total || 1, value: total ? total - left : 1 });
  $("count").textContent = total ? `${number(total - left)} of ${number(total)} decided, ${number(left)} left` : "Nothing left";
  $("next").hidden = Boolean(left);
  $("next-title").textContent = total ? "All decided." : review.is_new ? "There is no new photo to label." : "No label looks doubtful.";

  const { total: made, waiting, problem, refusals, canUndo } = decisions.status();
  const unsaved = (problem ? waiting : 0) + refusals.size;
  $("saved").dataset.state = waiting && !problem ? "saving" : unsaved ? "unsaved" : "saved";
  const words = { saving: "Saving…", unsaved: `${number(unsaved)} not saved`, saved: made ? `${count(made, "decision")} saved` : "No decisions yet" };
  $("saved").textContent = words[$("saved").dataset.state];
  $("undo").disabled = !canUndo;
  if (problem && waiting) showProblem(`${number(waiting)} not saved yet. ${problem}`);
  else if (refusals.size) showProblem(`${number(refusals.size)} not saved, and undecided again. ${[...refusals.values()][0]}`);
  else showProblem(silence);
  cards.keepFocus();
}

function showProblem(text) {
  $("problem").hidden = !text;
  if (text && $("problem").textContent !== text) $("problem").textContent = text;
}

function onDecisions() {
  cards.drawCards();
  drawDetail(cards.focused);
  drawStatus();
  listClasses();
}

// What is listed

function fill(select, options) {
  const isSame = options.length === select.length && options.every(([value], n) => value === select.options[n].value);
  if (isSame) return;
  const before = select.value;
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (options.some(([value]) => value === before)) select.value = before;
}

function listClasses() {
  const names = sorted([...Object.keys(review.choices), ""].flatMap(knownNames));
  fill($("class"), [["", "Any class"], ...names.map((name) => [name, name])]);
}

function listQueue(wanted = cards.focused) {
  const [show, name] = [$("show").value, $("class").value];
  const isShown = (item) => show === "queue" || show === item.kind || (show === "open" && !decisions.decisionOn(item));
  const hasName = (item) => [item.label, item.suggested, decisions.labelNow(item)].some((label) => namesIn(item, label).includes(name));
  const items = review.items.filter((item) => isShown(item) && (!name || hasName(item)));
  const emptyText = review.items.length ? "No image of the queue fits. “All images” has the others." : "The queue is empty. You can still find any image, and change its label.";
  $("found").textContent = "";
  const place = isQueueShown ? wanted : placeInQueue;
  isQueueShown = true;
  cards.list(items, { isQueue: true, emptyText }, place);
}

async function list() {
  clearTimeout(typing);
  const asked = ++searches;
  if (!($("show").value in SEARCHES)) return listQueue();
  const query = new URLSearchParams({ text: $("find").value, name: $("class").value, decided: $("show").value === "decided" });
  await decisions.allSaved().catch(() => {});
  const { items, total, message } = await ask(`api/images?${query}`).catch((error) => ({ items: [], total: 0, message: error.message }));
  if (asked !== searches) return;
  if (isQueueShown) placeInQueue = cards.focused;
  isQueueShown = false;
  $("found").textContent = total > items.length ? `The first ${number(items.length)} of ${number(total)}` : `${number(total)} found`;
  cards.list(items, { isQueue: false, emptyText: message ?? "No image fits." });
}

function onTyping() {
  if ($("show").value !== "decided") $("show").value = $("find").value ? "all" : "queue";
  clearTimeout(typing);
  typing = setTimeout(list, TYPING_MS);
}

function backToQueue() {
  [$("find").value, $("class").value, $("show").value] = ["", "", "queue"];
  list();
  cards.takeKeys();
}

function showReview(state) {
  // The images that the user is at stay as they are, so that no key lands on another by surprise.
  const kept = document.activeElement === $("label") ? cards.chosen() : decisions.undecided(cards.chosen());
  const inHand = new Map((isQueueShown ? kept : []).map((item) => [decisions.subjectOf(item), item]));
  const asked = new Set(state.items.map(decisions.subjectOf));
  const items = [...[...inHand].filter(([subject]) => !asked.has(subject)).map(([, item]) => item),
    ...state.items.map((item) => inHand.get(decisions.subjectOf(item)) ?? item)];
  review = { ...state, items: [...new Set(items)] };

  $("title").textContent = review.is_new ? "Label new photos" : "Check doubtful labels";
  $("next-command").textContent = review.next_command;
  $("train").title = review.next_command;
  $("saved").title = review.table;
  const kinds = Object.entries(cards.KINDS).filter(([kind]) => items.some((item) => item.kind === kind));
  fill($("show"), [["queue", "Queue"], ["open", "Undecided"], ...(kinds.length > 1 ? kinds : []), ...Object.entries(SEARCHES)]);
  listClasses();
  $("unreadable").hidden = !review.unreadable.length;
  $("unreadable").querySelector("summary").textContent = `Passed over ${count(review.unreadable.length, "file")} that can't be used`;
  $("unreadable").querySelector("ul").replaceChildren(...review.unreadable.slice(0, MOST_UNREADABLE).map((line) => element("li", {}, `${line}.`)));
  drawStatus();
  if (isQueueShown) listQueue();
}

async function onTraining({ new_queue }) {
  if (!new_queue || new_queue === review.id) return;
  const state = await ask("api/state").catch(() => null);
  if (!state || state.id === review.id) return;
  showReview(state);
  decisions.refresh();
  $("notice").textContent = "The queue is refreshed. Your earlier decisions are under “All decisions”.";
}

// Deciding

const subjectWords = (items) => (items.length === 1 ? named(items[0].path.split("/").at(-1)) : count(items.length, "image"));

function decide(items, decision, labelOf = () => "") {
  if (!items.length) return;
  const place = cards.listed.indexOf(cards.focused);
  cards.selected.clear();
  decisions.decide(items, decision, labelOf);
  const given = new Set(items.map(labelOf));
  const labelled = given.size === 1 ? ["Labelled ", bold([...given][0])] : ["Labelled as suggested"];
  $("notice").replaceChildren(...{ relabel: labelled, keep: ["Kept"], leave_out: ["Left out"] }[decision], ": ", subjectWords(items));
  if (!isQueueShown) return cards.focus((items.length === 1 && cards.listed[place + 1]) || cards.focused);
  const next = decisions.undecided([...cards.listed.slice(place), ...cards.listed.slice(0, place)])[0] ?? cards.focused;
  if ($("show").value === "open") listQueue(next);
  else cards.focus(next);
}

const accept = (items) => decide(items.filter((item) => item.suggested !== null), "relabel", (item) => item.suggested);

function undo() {
  const undone = decisions.undo();
  if (!undone.length) return;
  cards.clearSelection();
  $("notice").replaceChildren("Undid the last decision: ", subjectWords(undone));
  if ($("show").value === "open") listQueue();
  cards.focus(cards.listed.find((item) => decisions.subjectOf(item) === decisions.subjectOf(undone[0])) ?? cards.focused);
}

// Keys and buttons

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS = {
  a: () => accept(cards.chosen()),
  k: () => decide(cards.chosen().filter((item) => item.label !== null), "keep"),
  x: () => decide(cards.chosen(), "leave_out"),
  l: () => $("label").focus(),
  s: () => cards.focused && cards.selectGroup(cards.focused),
  u: undo,
  " ": () => cards.focused && cards.toggle(cards.focused),
  "/": () => $("find").select(),
  Escape: () => (cards.selected.size ? cards.clearSelection() : backToQueue()),
};

// Returns the key's name. On a keyboard of another script, a letter goes by its place.
function keyOf({ key, code }) {
  if (/^[^\x00-\x7f]$/.test(key) && code.startsWith("Key")) return code.slice(3).toLowerCase();
  return key.length === 1 ? key.toLowerCase() : key;
}

function actionOf(event) {
  const key = keyOf(event);
  const isCommand = event.ctrlKey || event.metaKey || event.altKey;
  if (event.isComposing || event.target === $("label")) return null;
  if (isCommand && key === "Enter") return training.train;
  if (event.target === $("find")) {
    const toResults = () => list().then(cards.takeKeys);
    return { Enter: toResults, ArrowDown: toResults, Escape: backToQueue }[key];
  }
  if (event.target.matches("select")) return { Enter: cards.takeKeys, Escape: cards.takeKeys }[key];
  if (isCommand) return key === "z" && undo;
  if (key === " " && event.target.matches("button, summary")) return null;
  const action = key in ARROWS ? () => cards.move(...ARROWS[key], event.shiftKey) : KEYS[key];
  // A key that is held down would decide on images that nobody has seen.
  if (event.repeat && !(key in ARROWS)) return action && (() => {});
  return action && (() => { cards.takeKeys(); action(); });
}

function onKey(event) {
  const action = !event.defaultPrevented && actionOf(event);
  if (!action) return;
  event.preventDefault();
  action();
}

function connect() {
  const clicks = { accept: KEYS.a, keep: KEYS.k, leave: KEYS.x, undo, clear: cards.clearSelection };
  for (const [id, action] of Object.entries(clicks)) $(id).onclick = action;
  document.onkeydown = onKey;
  // After a click, the keys act on the cards again.
  document.onclick = () => { if (!document.activeElement.matches("input, select, summary")) cards.takeKeys(); };
  $("find").oninput = onTyping;
  for (const select of [$("show"), $("class")]) {
    let isClicked = false; // The arrow keys change a list at each step, and must stay in it.
    select.onpointerdown = select.onkeydown = (event) => { isClicked = event.type === "pointerdown"; };
    select.onchange = () => {
      if (!($("show").value in SEARCHES)) $("find").value = "";
      list();
      if (isClicked) cards.takeKeys();
    };
  }
  // A banner that comes or goes, or a window of another size, must not hide the focused card.
  new ResizeObserver(cards.scrollToFocus).observe($("queue"));
  window.onfocus = decisions.refresh;
  cards.events.confirm = accept;
  cards.events.focus = (item, isOther) => {
    drawDetail(item);
    if (isOther && document.activeElement === $("label")) cards.takeKeys();
    if (isOther) labels.reset();
  };
  labels.start({
    names: () => knownNames(cards.focused.column),
    areTags: () => areTags(cards.focused),
    tags: () => labels.tagsOf(decisions.labelNow(cards.focused) ?? cards.focused.suggested),
    submit: (label) => decide(cards.chosen(), "relabel", () => label),
    leave: cards.takeKeys,
  });
}

async function start() {
  review = await ask("api/state");
  decisions.open(review, onDecisions);
  connect();
  showReview(review);
  training.start({ table: review.table, onStatus: onTraining, onSilence: (message) => { silence = message; drawStatus(); } });
}

start().catch((error) => {
  document.body.dataset.state = "failed";
  $("sign-in").hidden = error.status !== 401;
  const signIn = "Open the whole address that `cropline review` printed, or sign in below.";
  showProblem(`The queue can't be loaded. ${error.status === 401 ? signIn : error.message}`);
});
