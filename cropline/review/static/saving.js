// Sends decisions to the server. Each waits in the browser's storage until the server has saved it,
// so neither a reload nor a stopped server loses one.

import { ask } from "./page.js";

const RETRY_MS = 1000;

// It starts with a letter, so that a spreadsheet leaves it as it is.
export const newId = () => `r${[...crypto.getRandomValues(new Uint32Array(2))].map((n) => n.toString(36)).join("")}`;

export class Outbox {
  // `table` is the path of the corrections. `onChange(problem, refused)` follows each attempt.
  constructor(table, onChange) {
    // Each batch has a key of its own, so that two tabs can't overwrite each other's.
    this.prefix = `cropline-outbox ${JSON.stringify(table)} `;
    this.onChange = onChange;
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(this.prefix)).sort();
    this.batches = keys.map((key) => ({ key, answers: JSON.parse(localStorage.getItem(key) ?? "[]"), isFound: true }));
    this.time = parseInt(keys.at(-1)?.slice(this.prefix.length) ?? 0);
    this.isSending = false;
  }

  get waiting() {
    return this.batches.flatMap((batch) => batch.answers);
  }

  add(answers) {
    this.time = Math.max(this.time + 1, Date.now());
    const key = `${this.prefix}${this.time} ${newId()}`;
    try {
      localStorage.setItem(key, JSON.stringify(answers));
      this.batches.push({ key, answers });
    } catch {
      // Too many for the storage. They are still sent, and leaving the page asks first.
      this.batches.push({ key: null, answers });
    }
    this.send();
  }

  async send() {
    if (this.isSending) return;
    this.isSending = true;
    this.onChange(null);
    while (this.batches.length) {
      // The tab that made a batch may have sent it since, and then taken it back.
      this.batches = this.batches.filter(({ key, isFound }) => !isFound || key in localStorage);
      const sent = this.batches.length;
      const { problem, refused } = await ask("api/decisions", this.waiting).then(
        (refused) => ({ refused }), (error) => ({ problem: error.message }));
      if (problem) {
        this.onChange(problem);
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      } else {
        for (const { key } of this.batches.splice(0, sent)) if (key) localStorage.removeItem(key);
        this.onChange(null, refused);
      }
    }
    this.isSending = false;
  }
}
