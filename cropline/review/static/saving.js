// Sends decisions to the server. Each waits in the browser's storage until the server has saved it,
// so neither a reload nor a stopped server loses one.

const RETRY_MS = 1000;

export class Outbox {
  // `key` names the table of corrections. `onChange(problem)` is called after each attempt.
  constructor(key, onChange) {
    this.key = `cropline-outbox ${key}`;
    this.onChange = onChange;
    this.waiting = JSON.parse(localStorage.getItem(this.key) ?? "[]");
    this.isSending = false;
  }

  add(answers) {
    this.waiting = this.waiting.concat(answers);
    this.store();
    this.send();
  }

  store() {
    try {
      localStorage.setItem(this.key, JSON.stringify(this.waiting));
    } catch {
      // Too many for the storage. They are still sent, and leaving the page asks first.
    }
  }

  async send() {
    if (this.isSending) return;
    this.isSending = true;
    this.onChange(null);
    while (this.waiting.length) {
      const sent = this.waiting.length;
      const { problem, refused } = await this.post(this.waiting);
      if (!problem) this.waiting = this.waiting.slice(sent);
      this.store();
      this.onChange(problem, refused);
      if (problem) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    this.isSending = false;
  }

  async post(answers) {
    try {
      const headers = { "Content-Type": "application/json" };
      const reply = await fetch("api/decisions", { method: "POST", headers, body: JSON.stringify(answers) });
      const body = await reply.json();
      return reply.ok ? { refused: body } : { problem: `${body.detail}` };
    } catch {
      return { problem: "The server isn't answering. Start `cropline review` again, and keep this page open." };
    }
  }
}
