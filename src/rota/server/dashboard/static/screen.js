// What a terminal would show of one stream of output: lines that are overwritten, and no colours.
const COLUMNS = 20_000; // a longer line goes on in the next row
const ROWS_IN_REACH = 100;
const PIECE = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[()].|\x1b[^[\]]|[\0-\x08\n-\x1f]|([^\0-\x08\n-\x1f]+)/g;
const UNFINISHED = /\x1b(\[[0-?]{0,30}|\][^\x07\x1b]{0,500}|[()])?$/;

export class Screen {
  #decoder = new TextDecoder();
  #unfinished = "";
  #isRedrawn = false;
  #rows = [];
  #row = 0;
  #column = 0;

  /** `newLine` makes each line, as an object with a `text`. */
  constructor(newLine) {
    this.newLine = newLine;
  }

  /** The lines of the progress bars that are still being drawn. */
  get bars() {
    return this.#isRedrawn ? this.#rows.slice(this.#row) : [];
  }

  write(bytes) {
    const text = this.#unfinished + this.#decoder.decode(bytes, { stream: true });
    const cut = text.match(UNFINISHED)?.index ?? text.length;
    this.#unfinished = text.slice(cut);
    for (const [piece, number, letter, plain] of text.slice(0, cut).matchAll(PIECE)) {
      if (plain) this.#print(plain);
      else if (letter) this.#control(letter, Math.min(COLUMNS, parseInt(number) || 0));
      else if (piece === "\n") this.#endLine();
      else if (piece === "\r") [this.#column, this.#isRedrawn] = [0, true];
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

  #endLine() {
    this.#line();
    [this.#row, this.#column, this.#isRedrawn] = [this.#row + 1, 0, false];
  }

  #print(plain) {
    while (plain) {
      if (this.#column >= COLUMNS) this.#endLine();
      const [line, fits] = [this.#line(), plain.slice(0, COLUMNS - this.#column)];
      line.text = line.text.slice(0, this.#column).padEnd(this.#column) + fits + line.text.slice(this.#column + fits.length);
      this.#column += fits.length;
      plain = plain.slice(fits.length);
    }
  }

  #control(letter, number) {
    const times = number || 1;
    if ("AF".includes(letter)) this.#row = Math.max(0, this.#row - times);
    if ("BE".includes(letter)) this.#row = Math.min(this.#rows.length, this.#row + times);
    if ("EFG".includes(letter)) this.#column = letter === "G" ? times - 1 : 0;
    if ("CD".includes(letter)) this.#column = Math.min(COLUMNS, Math.max(0, this.#column + (letter === "C" ? times : -times)));
    const line = this.#rows[this.#row];
    if (letter === "K" && line) line.text = [line.text.slice(0, this.#column), line.text.slice(this.#column).padStart(line.text.length), ""][number] ?? line.text;
  }
}
