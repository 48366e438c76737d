// Sends each dropped file to /predict, and shows the answer. All names are set as text.
const byId = (id) => document.getElementById(id);
const WHY = { unsure: "Not sure", unknown: "Unknown: unlike the training images" };
const SHOWN = 5;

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
  // A model of good parts alone names its one class for every part, even for one that fails.
  if ("passed" in answer && answer.top?.length === 1) return why ? [element("h2", { className: "doubt" }, why)] : [];
  const title = why ?? ([answer.decision].flat().join(", ") || "No tags");
  const ranked = answer.scores ? Object.entries(answer.scores) : (answer.top ?? []).map((own) => [own.label, own.score]);
  const bars = ranked.filter(([, score]) => typeof score === "number").slice(0, SHOWN).map(bar);
  return [element("h2", { className: why ? "doubt" : "" }, name ? `${name}: ${title}` : title), ...bars];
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

async function ask(file) {
  const body = new FormData();
  body.append("file", file);
  const response = await fetch(`predict?top=${SHOWN}`, { method: "POST", body });
  if (response.status === 401) {
    byId("sign-in").hidden = false;
    throw new Error("Sign in above, and drop the file again.");
  }
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  const about = `${file.name}, by version ${response.headers.get("Cropline-Version")}`;
  return [...reply.slice(0, 50).flatMap(outputs), element("p", { className: "note" }, about)];
}

async function show(files) {
  for (const file of files) {
    const picture = element("img", { src: URL.createObjectURL(file), alt: "" });
    picture.onerror = () => picture.remove();
    const answer = element("div", {}, element("p", { className: "note" }, "Asking the model…"));
    byId("answers").prepend(element("article", {}, picture, answer));
    const failed = (error) => [element("h2", { className: "bad" }, error instanceof TypeError ? "The server doesn't answer." : error.message)];
    answer.replaceChildren(...(await ask(file).catch(failed)));
  }
}

fetch("v2").then((response) => (byId("sign-in").hidden = response.status !== 401));
byId("curl").textContent = `curl --data-binary @photo.jpg ${new URL("predict", location.href)}`;
byId("files").onchange = ({ target }) => show([...target.files]).then(() => (target.value = ""));
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", name === "dragover");
    if (name === "drop") show([...event.dataTransfer.files]);
  });
}
