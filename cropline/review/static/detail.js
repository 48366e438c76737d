// The panel with the focused image: what is known of it, and what can be decided.

import { chosen, outcome, selected } from "./cards.js";
import { decisionOn } from "./decisions.js";
import { $, ask, bold, element, named, number, showPicture, thumbnail } from "./page.js";

const PASSING_MS = 80; // An image that is passed faster needs no neighbours.

let shown = null;
let timer;

function about(item) {
  const parts = item.label === null ? [] : ["Labelled ", bold(item.label), ". "];
  if (item.kind === "outlier") parts.push("It is unlike the other images, and may belong to no class. ");
  else if (item.kind === "conflict") parts.push("A copy of it is labelled ", bold(item.suggested), ". ");
  else if (item.suggested !== null) parts.push("It looks like ", bold(item.suggested), ". ");
  else if (item.kind === "new" && !decisionOn(item)) parts.push("Select the photos of one class, and type its name.");
  if (decisionOn(item)) parts.push(element("div", {}, outcome(item), element("span", { className: "note" }, " · Decide again to change it.")));
  return parts;
}

async function drawNeighbours(item) {
  const near = await ask(`api/neighbours?${new URLSearchParams({ id: item.id })}`).catch(() => []);
  if (item !== shown) return;
  $("neighbours").hidden = !near.length;
  $("near").replaceChildren(...near.map((other) =>
    element("figure", { title: `${other.label ?? ""}\n${other.path}` }, thumbnail(other), element("figcaption", {}, named(other.label ?? " ")))));
}

export function drawDetail(item) {
  const isOther = item !== shown;
  shown = item;
  $("detail").hidden = !item;
  if (!item) return;
  $("about").replaceChildren(...about(item));
  $("selection").hidden = !selected.size;
  $("selected").textContent = `${number(selected.size)} selected`;
  $("accept").hidden = chosen().every((each) => each.suggested === null);
  $("keep").hidden = chosen().every((each) => each.label === null);
  if (!isOther) return;
  $("detail").scrollTop = 0;
  showPicture($("view"), item, true);
  $("path").replaceChildren(named(item.path), item.column ? ` (${item.column})` : "");
  $("near").replaceChildren();
  clearTimeout(timer);
  timer = setTimeout(drawNeighbours, PASSING_MS, item);
}
