// The output of a job, a task or one attempt, followed for as long as it is on the page.
import { download, get, Refusal } from "./api.js";
import { h } from "./dom.js";
import { empty, withCode } from "./parts.js";
import { Screen } from "./screen.js";

const MOST_LINES = 2000;
const PAUSE_MS = 250;
const LONG_POLL_S = 20;

export class Log {
  #lines = [];
  #screens = new Map();
  #isCut = false;
  #latest = {};
  #closing = new AbortController();

  /** `which` may have a `task` and an `attempt`. With `fromEnd`, a long log is not read from its start. */
  constructor(id, which, fromEnd, page) {
    Object.assign(this, { id, which, page });
    this.#follow(fromEnd);
  }

  close() {
    this.#closing.abort();
  }

  draw(namesTasks) {
    const { more, ended, is_removed, problem } = this.#latest;
    const trouble = problem && h("p.alert", withCode(`The rest cannot be read: ${problem}.`));
    if (is_removed) return empty("The server no longer has this output. It is older than the logs that are kept, or has been deleted.");
    if (!this.#lines.length) return trouble || empty(more !== false ? "Reading…" : ended ? "It wrote nothing." : "Nothing yet.");
    const text = this.#lines.map((line) => (namesTasks ? `[${line.task}] ` : "") + line.text).join("\n");
    const notes = [
      more && "More is being read…",
      this.#isCut && "These are its last lines.",
      this.#lines.some((line) => line.isCut) && "Long lines have lost their start.",
    ];
    const name = `job-${[this.id, this.which.task, this.which.attempt].filter(Boolean).join("-")}.log`;
    const onclick = () => this.page.act(() => download(`/ui/data/jobs/${this.id}/output`, this.which, name));
    return [
      h("pre.log", { follows: true, tabindex: 0, role: "region", "aria-label": "Output" }, text),
      h("p.below", h("span.warns", notes.filter(Boolean).join(" ")), h("button", { onclick }, "Download all of it")),
      trouble,
    ];
  }

  async #follow(tail) {
    const signal = AbortSignal.any([this.page.leaving.signal, this.#closing.signal]);
    let cursor;
    while (!signal.aborted) {
      let pause = PAUSE_MS;
      try {
        const query = { ...this.which, cursor, tail: tail && !cursor, timeout_s: cursor ? LONG_POLL_S : 0 };
        const answer = await get(`/v1/jobs/${this.id}/logs`, query, { signal, patienceS: 2 * LONG_POLL_S });
        answer.chunks.forEach((chunk) => this.#add(chunk));
        this.#isCut ||= answer.has_skipped;
        [cursor, this.#latest] = [answer.cursor, answer];
        if (answer.more) pause = 0;
      } catch (error) {
        if (error instanceof Refusal && error.status < 421 && error.status !== 401) this.#latest = { problem: error.message };
        pause *= 10;
      }
      if (!signal.aborted) this.page.draw();
      if (this.#latest.problem || (this.#latest.ended && !this.#latest.more)) return;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  #add({ role, index, attempt, stream, data, end }) {
    const task = `${role}.${index}`;
    const key = `${task} ${attempt}`;
    if (!this.#screens.has(key)) {
      if (attempt > 1 && !this.which.attempt) this.#newLine(task).text = `──── attempt ${attempt} ────`;
      this.#screens.set(key, { screen: new Screen(() => this.#newLine(task)), end: 0 });
    }
    const source = this.#screens.get(key);
    // After a fail-over, chunks may come again.
    if (end > source.end) source.screen.write(stream, Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0)));
    source.end = Math.max(source.end, end);
    if (this.#lines.length > MOST_LINES) {
      this.#isCut = true;
      this.#lines.splice(0, this.#lines.length - MOST_LINES);
    }
  }

  #newLine(task) {
    this.#lines.push({ task, text: "" });
    return this.#lines.at(-1);
  }
}
