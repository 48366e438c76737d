// The decisions as the page shows them: those that are saved, and those that wait to be.

import { ask } from "./page.js";
import { Outbox, newId } from "./saving.js";

const UNDOS = 50; // So many outlast a reload.

let made = new Map(); // By subject: {decision, label}.
let outbox, history, historyKey, onChange;
let refreshes = 0; // Moves on with each decision too, so that a late reply can't hide it.
let problem = null;
const refusals = new Map(); // By id: why the server refused it. It shows until that is decided again.

// A decision is about an image's content, so it holds for each copy and in each list.
export const subjectOf = ({ digest, box = "", column = "" }) => [digest, box, column].join("|");
export const decisionOn = (item) => made.get(subjectOf(item));
export const undecided = (items) => items.filter((item) => !decisionOn(item));
export const labelNow = (item) => (decisionOn(item)?.decision === "relabel" ? decisionOn(item).label : item.label);
export const givenLabels = (column) =>
  [...made].filter(([subject, { decision }]) => decision === "relabel" && subject.endsWith(`|${column}`)).map(([, { label }]) => label);

export const status = () => ({ total: made.size, waiting: outbox.waiting.length, problem, refusals, canUndo: history.length > 0 });

// `review` is the server's state. `changed` is called whenever the decisions or their status change.
export function open(review, changed) {
  onChange = changed;
  made = new Map(Object.entries(review.decisions));
  historyKey = `cropline-history ${review.table}`;
  history = JSON.parse(sessionStorage.getItem(historyKey) ?? "[]");
  outbox = new Outbox(review.table, afterAttempt);
  show(outbox.waiting);
  if (outbox.waiting.length) outbox.send();
  window.onbeforeunload = (event) => { if (outbox.waiting.length) event.preventDefault(); };
}

export function decide(items, decision, labelOf) {
  const review_id = newId();
  history.push(items.map((item) => ({ id: item.id, review_id, decision: null, before: decisionOn(item) })));
  record(items.map((item) => ({ id: item.id, review_id, decision, label: labelOf(item) })));
}

// Takes back the last decision, and returns what it was about: each with a path and a subject's parts.
export function undo() {
  const answers = history.pop() ?? [];
  if (answers.length) record(answers);
  return answers.map(({ id }) => JSON.parse(id));
}

// Waits until each decision is saved, and fails if they can't be.
export async function allSaved() {
  while (outbox.waiting.length) {
    if (problem) throw new Error("Some decisions aren't saved yet, and it would miss them.");
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

// Shows what the table really holds, which another page may have changed too.
export async function refresh() {
  if (outbox.waiting.length) return;
  const asked = ++refreshes;
  const saved = await ask("api/decisions").catch(() => null);
  if (!saved || asked !== refreshes) return;
  made = new Map(Object.entries(saved));
  onChange();
}

function afterAttempt(failure, refused) {
  if (failure || refused) problem = failure;
  for (const { id, reason } of refused ?? []) refusals.set(id, reason);
  onChange();
  refresh();
}

// An undo has no decision, and `before` is what the page showed until then.
function show(answers) {
  refreshes++;
  for (const { id, decision, label, before } of answers) {
    refusals.delete(id);
    const [subject, now] = [subjectOf(JSON.parse(id)), decision ? { decision, label } : before];
    if (now) made.set(subject, now);
    else made.delete(subject);
  }
}

function record(answers) {
  show(answers);
  outbox.add(answers);
  try {
    sessionStorage.setItem(historyKey, JSON.stringify(history.slice(-UNDOS)));
  } catch {
    // Too long for the storage, so it lasts only until a reload.
  }
  onChange();
}
