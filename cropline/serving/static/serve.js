// Sends each dropped file to /predict, and shows the answer. All names are set as text.
const byId = (id) => document.getElementById(id);
const WHY = {
  unsure: "No decision: the model is not sure",
  unknown: "No decision: this is unlike the training images",
};
const SHOWN = 5;
const SECONDS_BETWEEN_LOOKS = 2;
const SECONDS_FOR_AN_ANSWER = 90;
const AWAY = "The server doesn't answer. Start it again with cropline serve.";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function bar([label, score]) {
  const parts = [element("span", {}, label), element("progress", { value: score }), element("span", {}, score.toFixed(2))];
  return element("div", { className: "score" }, ...parts);
}

function output(answer, name) {
  if (answer.error) return [element("h2", { className: "bad" }, `This record ${answer.error}.`)];
  const why = WHY[answer.abstained];
  // A part that fails may have no class, and a bar for the good one would look like a pass.
  if (answer.label === null && answer.abstained === "unsure") return [];
  if ("passed" in answer && answer.top?.length === 1) return why ? [element("h2", { className: "doubt" }, why)] : [];
  const title = why ?? ([answer.decision].flat().join(", ") || "No tags");
  const ranked = answer.scores ? Object.entries(answer.scores) : (answer.top ?? []).map((own) => [own.label, own.score]);
  // The scores of an unknown image mean nothing, and a long bar would look like a decision.
  const scored = answer.abstained === "unknown" ? [] : ranked.filter(([, score]) => typeof score === "number");
  const heading = element("h2", { className: why ? "doubt" : "" }, name ? `${name}: ${title}` : title);
  return [heading, ...scored.slice(0, SHOWN).map(bar)];
}

function passOrFail({ passed, defect_score: score }) {
  if (typeof passed !== "boolean") return [];
  const title = element("h2", { className: passed ? "verdict" : "verdict bad" }, passed ? "Pass" : "Fail");
  return [title, element("p", { className: "note" }, `Defect score ${score.toPrecision(3)}`)];
}

function outputs(result) {
  const named = result.outputs && !result.error ? Object.entries(result.outputs) : [["", result]];
  return [...passOrFail(result), ...named.flatMap(([name, answer]) => output(answer, name))];
}

// Says which version is in service, and marks the answers that another one gave.
function showVersion(version, trouble = AWAY) {
  byId("status").textContent = version ? `Version ${version} is in service.` : trouble;
  byId("status").classList.toggle("bad", !version);
  for (const note of version ? document.querySelectorAll("[data-version]") : []) {
    note.hidden = note.dataset.version === version;
  }
}

async function watchVersion() {
  const signal = AbortSignal.timeout(5000 * SECONDS_BETWEEN_LOOKS);
  const health = await fetch("health", { signal }).then((response) => response.json()).catch(() => ({}));
  showVersion(health.version?.toString(), health.error);
  setTimeout(watchVersion, 1000 * SECONDS_BETWEEN_LOOKS);
}

async function ask(file) {
  const body = new FormData();
  body.append("file", file);
  const signal = AbortSignal.timeout(1000 * SECONDS_FOR_AN_ANSWER);
  const response = await fetch(`predict?top=${SHOWN}`, { method: "POST", body, signal }).catch(() => null);
  if (!response) {
    showVersion(null);
    throw new Error(AWAY);
  }
  if (response.status === 401) {
    byId("sign-in").hidden = false;
    throw new Error("Sign in above, and drop the file again.");
  }
  // A proxy's errors aren't JSON.
  const reply = await response.json().catch(() => ({ error: `The reply has the status ${response.status}.` }));
  if (response.status === 413) throw new Error(`The file is too large for this server. ${reply.error}`);
  if (reply.error) throw new Error(reply.error);
  const version = response.headers.get("Cropline-Version");
  const about = element("p", { className: "note" }, `${file.name}, answered by version ${version}.`);
  const outdated = element("p", { className: "outdated", hidden: true }, "That version is no longer in service. Drop the file again for a new answer.");
  outdated.dataset.version = version;
  showVersion(version);
  return [...reply.slice(0, 50).flatMap(outputs), about, outdated];
}

// Each choice of files replaces the last, so no old answer can be taken for a new photo's.
async function show(files) {
  if (!files.length) return;
  for (const picture of document.images) URL.revokeObjectURL(picture.src);
  const answers = files.map((file) => element("div", {}, element("p", { className: "note" }, `Asking about ${file.name}…`)));
  byId("answers").replaceChildren(...answers.map((answer) => element("article", {}, answer)));
  for (const [number, file] of files.entries()) {
    const answer = answers[number];
    if (!answer.isConnected) return;
    const picture = element("img", { src: URL.createObjectURL(file), alt: "" });
    picture.onerror = () => picture.remove();
    answer.before(picture);
    const failed = ({ message }) => [element("h2", { className: "bad" }, `No answer for ${file.name}`), element("p", {}, message)];
    answer.replaceChildren(...(await ask(file).catch(failed)));
  }
}

// The server takes a right token out of the address, so one that is still there is wrong.
const hadToken = new URLSearchParams(location.search).has("token");
history.replaceState(null, "", location.pathname);
fetch("v2").then((response) => {
  byId("sign-in").hidden = response.status !== 401;
  byId("wrong-token").hidden = !hadToken;
});
watchVersion();
byId("curl").textContent = `curl --data-binary @photo.jpg ${new URL("predict", location.href)}`;
byId("files").onchange = ({ target }) => {
  show([...target.files]);
  target.value = "";
};
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", name === "dragover");
    if (name === "drop") show([...event.dataTransfer.files]);
  });
}
