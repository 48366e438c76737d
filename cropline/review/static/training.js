// "Train again": asks the server for a run, and shows how that goes. Each tab sees the same run.

import { keepFocus } from "./cards.js";
import { allSaved } from "./decisions.js";
import { $, ask } from "./page.js";

const BUSY_MS = 400;
const IDLE_MS = 2000;

let page; // {table, onStatus(status), onSilence(message)}
let status = { id: "", state: "idle" };
let closed = ""; // The id of the status that the user has closed.
let requests = 0;
let isAsking = false;
let timer;

function draw() {
  const isBusy = status.state !== "idle";
  const isRunning = status.state === "running";
  $("train").disabled = isBusy || isAsking;
  $("training").hidden = status.id === closed || !status.id;
  $("training").className = `banner ${status.tone}`;
  $("training").dataset.state = status.state;
  const notes = { running: "You can go on reviewing, or close this tab.", refreshing: "Refreshing the queue…" };
  const lines = [...(status.lines ?? []), notes[status.state]].filter(Boolean);
  // Text that hasn't changed stays, so that it can be selected and isn't read aloud again.
  for (const [id, text] of [["training-heading", status.heading], ["training-lines", lines.join(isRunning ? " " : "\n")]]) {
    if ($(id).textContent !== text) $(id).textContent = text;
  }
  Object.assign($("training-bar"), { hidden: !isRunning, value: status.progress ?? 0 });
  $("stop").hidden = !isRunning;
  $("dismiss").hidden = isBusy;
  $("report").hidden = !status.report;
  keepFocus();
}

// Shows a message of the page's own, until the server has another status than the one it `replaces`.
function say(heading, line, replaces = status.replaces ?? status.id) {
  status = { id: `own ${Date.now()}`, replaces, state: "idle", tone: "bad", heading, lines: [line] };
}

function noteLoss() {
  const line = "Your saved decisions are safe, and the next training reuses its work.";
  if (status.state === "refreshing") status = { ...status, state: "idle" };
  else if (status.state !== "idle") say("The server stopped during the training.", line, "");
}

async function update(body) {
  clearTimeout(timer);
  const asked = ++requests;
  try {
    const answer = await ask("api/training", body);
    if (asked !== requests) return;
    const isNews = answer.state !== "idle" || (answer.id && answer.id !== status.replaces);
    if (isNews) status = answer;
    else noteLoss(); // The server may have been started again since the last answer.
    page.onSilence(null);
    page.onStatus(answer);
  } catch (error) {
    if (asked !== requests) return;
    if (body && !body.stop) say("The training couldn't start.", error.message);
    else page.onSilence(error.message);
    noteLoss();
  }
  draw();
  timer = setTimeout(update, status.state === "idle" ? IDLE_MS : BUSY_MS);
}

export async function train() {
  if ($("train").disabled) return;
  isAsking = true;
  draw();
  try {
    await allSaved();
    await update({ table: page.table });
  } catch (error) {
    say("The training hasn't started.", error.message);
  }
  isAsking = false;
  draw();
}

export function start(given) {
  page = given;
  $("train").onclick = train;
  $("stop").onclick = () => update({ table: page.table, stop: true });
  $("dismiss").onclick = () => { closed = status.id; draw(); };
  update();
}
