// What the page's parts share. People's names for files and classes only ever become text nodes.

export const $ = (id) => document.getElementById(id);
export const number = (n) => n.toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Returns a label as an element of its own, so that right-to-left text can't reorder its sentence.
export const named = (label) => element("bdi", {}, label === "" ? "no tag" : label);
export const bold = (label) => element("b", {}, named(label));

export function showPicture(frame, item, large = false) {
  const image = frame.querySelector("img");
  image.onload = image.onerror = (event) => frame.classList.toggle("missing", event.type === "error");
  image.src = `pictures/${item.digest}?${new URLSearchParams({ box: item.box, large })}`;
  return frame;
}

export const thumbnail = (item) =>
  showPicture(element("div", { className: "picture" }, element("img", { alt: "", loading: "lazy", draggable: false })), item);

// Returns the server's answer, to a POST if there is a body. An error's message is for the user.
export async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(path, body ? post : {}).catch(() => null);
  if (!reply) {
    const port = location.port === "8484" ? "" : ` with --port ${location.port}`;
    throw new Error(`The server isn't answering. Keep this page open, and start cropline review again${port}.`);
  }
  const answer = await reply.json().catch(() => null);
  if (reply.ok && answer) return answer;
  const newToken = "The server has a new token. Keep this page open, and open the new address in another tab.";
  const message = reply.status === 401 ? newToken : answer?.error ?? `The server answered ${reply.status}.`;
  throw Object.assign(new Error(message), { status: reply.status });
}
