// A job's output, followed for as long as its page is open.
import { get, Refusal } from "./api.js";
import { h } from "./dom.js";
import { empty } from "./parts.js";

const MOST_LINES = 2000;
const MOST_LINE_LENGTH = 2000;
const PAUSE_MS = 250;
const COLOUR_CODES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)/g;

export class Log {
  #lines = [];
  #sources = new Map();
  #hasDropped = false;

  constructor(id, page) {
    this.id = id;
    this.#follow(page);
  }

  draw(namesTasks) {
    const lines = this.#lines.filter((line) => line.text || line.isWhole);
    if (!lines.length) return empty(this.hasEnded ? "It wrote nothing." : "Nothing yet.");
    const text = lines.map((line) => (namesTasks ? `[${line.task}] ` : "") + shown(line.text)).join("\n");
    return [
      h("pre.log", { follows: true, tabindex: 0, role: "region", "aria-label": "Output" }, text),
      this.#hasDropped && h("p.dim", "These are its last lines. For all of it, run ", h("code", `rota logs ${this.id}`)),
    ];
  }

  async #follow(page) {
    const { signal } = page.leaving;
    let cursor;
    while (!signal.aborted && !this.hasEnded) {
      let pause = PAUSE_MS;
      try {
        const answer = await get(`/v1/jobs/${this.id}/logs`, { cursor, tail: true, timeout_s: 20 }, signal);
        answer.chunks.forEach((chunk) => this.#add(chunk));
        cursor = answer.cursor;
        this.hasEnded = answer.ended && !answer.more;
        if (answer.more) pause = 0;
        page.draw();
      } catch (error) {
        if (error instanceof Refusal && error.status < 500) return;
        pause *= 10;
      }
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  #add({ role, index, attempt, stream, data }) {
    const key = [role, index, attempt, stream].join();
    if (!this.#sources.has(key)) this.#sources.set(key, { decoder: new TextDecoder() });
    const source = this.#sources.get(key);
    const bytes = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
    source.decoder.decode(bytes, { stream: true }).split("\n").forEach((piece, at) => {
      if (at && source.line) source.line.isWhole = true;
      if (at || !source.line) source.line = { task: `${role}.${index}`, text: "" };
      const { line } = source;
      line.text += piece;
      if (line.text.length > MOST_LINE_LENGTH) line.text = `…${line.text.slice(-MOST_LINE_LENGTH)}`;
      if (!line.isListed) this.#lines.push(line), (line.isListed = true);
    });
    // A line that has not begun takes its place only when it does.
    if (!source.line.text) this.#lines.pop(), (source.line = undefined);
    if (this.#lines.length > MOST_LINES) {
      this.#hasDropped = true;
      this.#lines.splice(0, this.#lines.length - MOST_LINES);
    }
  }
}

/** As a terminal would leave it: a progress bar's last state, without its colours. */
const shown = (text) => text.replace(COLOUR_CODES, "").split("\r").findLast(Boolean) ?? "";
