// What a terminal would show of one attempt's output: lines that are overwritten, and no colours.
const MOST_LINE_LENGTH = 2000;
const ROWS_IN_REACH = 100;
const PIECE = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[()].|\x1b[^[\]]|[\0-\x08\n-\x1f]|([^\0-\x08\n-\x1f]+)/g;
const UNFINISHED = /\x1b(\[[0-?]{0,30}|\][^\x07\x1b]{0,500}|[()])?$/;

export class Screen {
  #decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  #unfinished = { stdout: "", stderr: "" };
  #rows = [];
  #row = 0;
  #column = 0;

  /** `newLine` makes each line, as an object with a `text`. */
  constructor(newLine) {
    this.newLine = newLine;
  }

  write(stream, bytes) {
    const text = this.#unfinished[stream] + this.#decoders[stream].decode(bytes, { stream: true });
    const cut = text.match(UNFINISHED)?.index ?? text.length;
    this.#unfinished[stream] = text.slice(cut);
    for (const [piece, number, letter, plain] of text.slice(0, cut).matchAll(PIECE)) {
      if (plain) this.#print(plain);
      else if (letter) this.#control(letter, Math.min(MOST_LINE_LENGTH, parseInt(number) || 0));
      else if (piece === "\n") this.#line(), (this.#row += 1), (this.#column = 0);
      else if (piece === "\r") this.#column = 0;
      else if (piece === "\b") this.#column = Math.max(0, this.#column - 1);
    }
  }

  /** A line takes its place among those of other tasks only once it has begun. */
  #line() {
    while (this.#rows.length <= this.#row) this.#rows.push(this.newLine());
    if (this.#rows.length > 2 * ROWS_IN_REACH && this.#row > ROWS_IN_REACH) {
      this.#rows.splice(0, ROWS_IN_REACH);
      this.#row -= ROWS_IN_REACH;
    }
    return this.#rows[this.#row];
  }

  #print(plain) {
    const line = this.#line();
    line.text = line.text.slice(0, this.#column).padEnd(this.#column) + plain + line.text.slice(this.#column + plain.length);
    this.#column += plain.length;
    if (line.text.length > MOST_LINE_LENGTH) {
      line.text = `…${line.text.slice(-MOST_LINE_LENGTH)}`;
      this.#column = Math.min(this.#column, line.text.length);
      line.isCut = true;
    }
  }

  #control(letter, number) {
    const times = number || 1;
    if ("AF".includes(letter)) this.#row = Math.max(0, this.#row - times);
    if ("BE".includes(letter)) this.#row = Math.min(this.#rows.length, this.#row + times);
    if ("EFG".includes(letter)) this.#column = letter === "G" ? times - 1 : 0;
    if ("CD".includes(letter)) this.#column = Math.min(MOST_LINE_LENGTH, Math.max(0, this.#column + (letter === "C" ? times : -times)));
    const line = this.#rows[this.#row];
    if (letter === "K" && line) line.text = [line.text.slice(0, this.#column), line.text.slice(this.#column).padStart(line.text.length), ""][number] ?? line.text;
  }
}
