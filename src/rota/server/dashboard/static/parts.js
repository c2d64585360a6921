// Words and small pieces that the pages share.
import { queryString, skewS } from "./api.js";
import { h } from "./dom.js";

const OWN_COLOURS = 8;
const format = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

/** While the page is out of date, its time stands still too. */
export const clock = { stoppedAt: undefined };

export const number = (value) => format.format(value);
export const hours = (value) => value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sum = (items, value) => items.reduce((total, each) => total + value(each), 0);
export const percent = (part, whole) => `${whole ? Math.min(100, (100 * part) / whole) : 0}%`;
export const short = (queue) => queue.replace(/^root\./, "");
export const now = () => (clock.stoppedAt ?? Date.now()) / 1000 + skewS;
export const href = (path, query = {}) => `#/${path}?${queryString(query)}`.replace(/\?$/, "");

/** Past the style sheet's own, hues are a golden section apart, and keep clear of amber and red. */
export function colour(at) {
  if (at < OWN_COLOURS) return at < 0 ? "var(--dim)" : `var(--series-${at})`;
  return `oklch(${at % 2 ? 0.48 : 0.62} 0.11 ${(110 + 230 * ((at * 0.618034) % 1)).toFixed(1)})`;
}

/** Goes with each colour, so that nothing is told by colour alone: A to Z, and then numbers. */
export const mark = (at) => (at < 0 ? "" : at < 26 ? String.fromCharCode(65 + at) : String(at - 25));

export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${rough.format(value / 1024 ** power)} ${units[power]}`;
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "m"],
    [whole % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount);
  return whole ? shown.map((part) => part.join("")).join(" ") : "0s";
}

export function moment(seconds) {
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? {} : { dateStyle: "medium" };
  return date.toLocaleString(undefined, { ...day, timeStyle: isToday ? "medium" : "short" });
}

export function amounts({ gpus, cpus, mem_bytes }) {
  const parts = [gpus && count(gpus, "GPU"), cpus && count(cpus, "CPU"), mem_bytes && bytes(mem_bytes)];
  return parts.filter(Boolean).join(", ") || "nothing";
}

/** Rising numbers, as "0–3, 6". */
export function ranges(numbers) {
  const all = [...new Set(numbers)];
  const last = (first) => (all.includes(first + 1) ? last(first + 1) : first);
  return all.filter((each) => !all.includes(each - 1)).map((first) => (last(first) > first ? `${first}–${last(first)}` : first)).join(", ");
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const withCode = (text) => text.split("`").map((piece, at) => (at % 2 ? h("code", piece) : piece));
export const badge = (state) => h("span.badge", { class: state }, state);
export const jobLink = (id) => h("a", { href: href(`jobs/${id}`) }, id);
export const nodeLink = (name) => h("a", { href: href(`nodes/${encodeURIComponent(name)}`) }, name);
export const swatch = (at) => h("span.swatch.marked", { vars: { colour: colour(at) }, "data-mark": mark(at) });
export const empty = (text, command) => h("p.empty", text, command && h("code", command));
export const card = (title, ...content) => h("section.card", { key: title }, h("h2", title), content);
export const commas = (items) => items.flatMap((each, at) => [at ? ", " : "", each]);

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

/** A heading that ends in "#" is of a column of numbers. */
export function table(headings, rows) {
  const kind = (at) => ({ class: headings[at].endsWith("#") && "number" });
  const head = headings.map((text, at) => h("th", { scope: "col", ...kind(at) }, text.replace(/#$/, "")));
  const body = rows.map((cells) => h("tr", { key: cells[0]?.props?.href }, cells.map((cell, at) => h("td", { ...kind(at), "data-label": headings[at].replace(/#$/, "") }, cell))));
  return h("div.scrolls", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** The query of a list's first page. `key` is its cursor. */
export const firstPage = (query, key) => ({ ...query, [key]: undefined, back: undefined });

/** Links through a list. `next` is the cursor of its next page, and the query's `back` has those of earlier ones. */
export function pages(page, key, next, [first, previous, onward]) {
  const cursors = [...(page.query.back?.split(".") ?? []), page.query[key]].filter(Boolean);
  const link = (text, trail, isShown) =>
    h("a", { href: href(page.path, { ...page.query, [key]: trail.at(-1), back: trail.slice(0, -1).join(".") }), hidden: !isShown }, text);
  return h(
    "nav.pages",
    { "aria-label": "Pages of the list" },
    link(`⇤ ${first}`, [], cursors.length > 1),
    link(`← ${previous}`, cursors.slice(0, -1), cursors.length > 0),
    link(`${onward} →`, [...cursors, next], next),
  );
}

/** Links that each set one key of the page's query. The first is the default. */
export function choices(label, page, key, options) {
  const pairs = Array.isArray(options) ? options : Object.entries(options);
  const chosen = page.query[key] ?? pairs[0][0];
  const links = pairs.map(([value, text]) =>
    h("a", { href: href(page.path, { ...page.query, [key]: value }), "aria-current": String(value) === chosen && "true" }, text),
  );
  return h("nav.choices", { "aria-label": label, hidden: links.length < 2 }, links);
}
