// The output of a job, a task or one attempt, followed for as long as it is on the page.
import { download, get, Refusal } from "./api.js";
import { h, isBeingRead } from "./dom.js";
import { empty, sum, withCode } from "./parts.js";
import { Screen } from "./screen.js";

const [MOST_LINES, MOST_LETTERS] = [2000, 1_000_000];
// While someone reads, no line is dropped. At this many times the limits, the rest waits on the server.
const ROOM_TO_READ = 5;
const PAUSE_MS = 250;
const LONG_POLL_S = 20;

function hasReader() {
  const shown = document.querySelector("pre.log");
  return Boolean(shown) && isBeingRead(shown);
}

export class Log {
  #lines = [];
  #attempts = new Map();
  #isCut = false;
  #isPaused = false;
  #isFollowing = false;
  #latest = {};
  #cursor;
  #endedAt;
  #closing = new AbortController();

  /** `which` may have a `task` and an `attempt`. With `fromEnd`, a long log is not read from its start. */
  constructor(id, which, fromEnd, page) {
    Object.assign(this, { id, which, fromEnd, page });
    this.#follow();
  }

  /** A log that had ended has more if its job has since run again. */
  catchUp({ ended_at }) {
    if (this.#isFollowing || (ended_at && ended_at === this.#endedAt)) return;
    this.#endedAt = ended_at;
    this.#follow();
  }

  close() {
    this.#closing.abort();
  }

  draw(namesTasks) {
    const { more, ended, is_removed, problem } = this.#latest;
    const trouble = problem && h("p.alert", withCode(`The rest cannot be read: ${problem}.`));
    if (is_removed) return empty("The server no longer has this output. It is older than the logs that are kept, or has been deleted.");
    if (!this.#lines.length) return trouble || empty(more !== false ? "Reading…" : ended ? "It wrote nothing." : "Nothing yet.");
    // Each line is a node of its own, so that a bar which is redrawn disturbs no selection elsewhere.
    const text = this.#lines.map((line, at) => (at ? "\n" : "") + (namesTasks ? `[${line.task}] ` : "") + line.text.trimEnd());
    const notes = [
      this.#isPaused ? "Go to the end, with nothing selected, for more." : more && "More is being read…",
      this.#isCut && "These are its last lines.",
    ];
    const name = `job-${[this.id, this.which.task, this.which.attempt].filter(Boolean).join("-")}.log`;
    const onclick = () => this.page.act(() => download(`/ui/data/jobs/${this.id}/output`, this.which, name));
    return [
      h("pre.log", { follows: true, tabindex: 0, role: "region", "aria-label": "Output" }, text),
      h("p.below", h("span.warns", notes.filter(Boolean).join(" ")), h("button", { onclick }, "Download all of it")),
      trouble,
    ];
  }

  async #follow() {
    const signal = AbortSignal.any([this.page.leaving.signal, this.#closing.signal]);
    this.#isFollowing = true;
    while (!signal.aborted) {
      const wasPaused = this.#isPaused;
      this.#isPaused = hasReader() && this.#excess(ROOM_TO_READ) > 0;
      const pause = this.#isPaused ? PAUSE_MS : await this.#read(signal);
      if (!signal.aborted && !(wasPaused && this.#isPaused)) this.page.draw();
      if (this.#latest.problem || (this.#latest.ended && !this.#latest.more)) break;
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
    this.#isFollowing = false;
  }

  /** Takes in the next part, and resolves to how long to wait before another. */
  async #read(signal) {
    const cursor = this.#cursor;
    const query = { ...this.which, cursor, tail: this.fromEnd && !cursor, timeout_s: cursor ? LONG_POLL_S : 0 };
    try {
      const answer = await get(`/v1/jobs/${this.id}/logs`, query, { signal, patienceS: 2 * LONG_POLL_S });
      answer.chunks.forEach((chunk) => this.#add(chunk));
      const dropped = this.#lines.splice(0, hasReader() ? 0 : this.#excess(1));
      this.#isCut ||= answer.has_skipped || dropped.length > 0;
      [this.#cursor, this.#latest] = [answer.cursor, answer];
      return answer.more ? 0 : PAUSE_MS;
    } catch (error) {
      const isFinal = error instanceof Refusal && error.status < 421 && error.status !== 401;
      this.#latest = isFinal ? { problem: error.message } : { more: this.#latest.more };
      return 10 * PAUSE_MS;
    }
  }

  /** How many of the first lines are past `times` the limits. */
  #excess(times) {
    let count = Math.max(0, this.#lines.length - times * MOST_LINES);
    let letters = sum(this.#lines.slice(count), (line) => line.text.length);
    while (letters > times * MOST_LETTERS) letters -= this.#lines[count++].text.length;
    return count;
  }

  /** The streams come by separate pipes, in no certain order, so each has lines of its own. */
  #add({ role, index, attempt, stream, data, end }) {
    const task = `${role}.${index}`;
    const key = `${task} ${attempt}`;
    if (!this.#attempts.has(key)) {
      if (attempt > 1 && !this.which.attempt) this.#newLine(task).text = `──── attempt ${attempt} ────`;
      this.#attempts.set(key, { screens: {}, end: 0 });
    }
    const source = this.#attempts.get(key);
    if (end <= source.end) return; // after a fail-over, chunks may come again
    const screen = (source.screens[stream] ??= new Screen(() => this.#newLine(task)));
    if (stream !== source.stream) this.#moveToEnd(screen.bars);
    screen.write(Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0)));
    Object.assign(source, { stream, end });
  }

  #moveToEnd(lines) {
    if (lines.length) this.#lines = [...this.#lines.filter((each) => !lines.includes(each)), ...lines];
  }

  #newLine(task) {
    this.#lines.push({ task, text: "" });
    return this.#lines.at(-1);
  }
}
