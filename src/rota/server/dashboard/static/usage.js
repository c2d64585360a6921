import { get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";

const [HOUR, DAY] = [3600, 86400];
const SPANS = {
  day: { text: "24 hours", periods: 24, period_s: HOUR },
  week: { text: "7 days", periods: 28, period_s: 6 * HOUR },
  month: { text: "30 days", periods: 30, period_s: DAY },
  year: { text: "Year", periods: 52, period_s: 7 * DAY },
};
const MEASURES = { gpu_hours: "GPUs", cpu_hours: "CPUs" };
const MOST_SERIES = 7;
const MOST_ROWS = 30;

export const usagePage = {
  everyS: 60,
  async load(page) {
    const { periods, period_s } = Object.hasOwn(SPANS, page.query.span) ? SPANS[page.query.span] : SPANS.day;
    const midnight = new Date().setHours(0, 0, 0, 0) / 1000;
    const since = midnight + (Math.floor((p.now() - midnight) / period_s) + 1 - periods) * period_s;
    return { since, period_s, used: await get("/ui/data/usage", { since, period_s, periods }) };
  },
  draw(data, page) {
    const rows = data.used.flat();
    const offered = rows.some((row) => row.gpu_hours) ? MEASURES : { cpu_hours: "CPUs" };
    const measure = Object.hasOwn(offered, page.query.of) ? page.query.of : Object.keys(offered)[0];
    const spans = Object.fromEntries(Object.entries(SPANS).map(([key, span]) => [key, span.text]));
    return [
      h("div.heading", h("h1", "Usage"), p.choices("Resource", page, "of", offered), p.choices("Period", page, "span", spans)),
      rows.length
        ? h("div.halves", breakdown("By team", "queue", data, measure), breakdown("By person", "user", data, measure))
        : h("section.card", p.empty("Nothing ran in this period.")),
    ];
  },
};

function breakdown(title, key, { used, since, period_s }, measure) {
  const hours = (rows, of = measure) => p.sum(rows, (row) => row[of]);
  const groups = [...Map.groupBy(used.flat(), (row) => row[key])].sort(([, a], [, b]) => hours(b) - hours(a));
  const series = groups.slice(0, MOST_SERIES).map(([name]) => name);
  // The last period is not over, so its average is of the part that has passed.
  const lengthH = (at) => Math.max(1, Math.min(period_s, p.now() - since - at * period_s)) / HOUR;
  const top = roundUp(Math.max(...used.map((rows, at) => hours(rows) / lengthH(at))));
  const column = (rows, at) => {
    const parts = [...Map.groupBy(rows, (row) => series.indexOf(row[key]))].sort(([a], [b]) => (a >>> 0) - (b >>> 0));
    const piece = ([place, own]) => {
      const average = hours(own) / lengthH(at);
      const title = `${p.short(series[place] ?? "others")}: ${p.number(average)} from ${p.moment(since + at * period_s)}`;
      return h("span", { title, vars: { colour: p.colour(place), part: p.percent(average, top) } });
    };
    return h("div.column", parts.map(piece));
  };
  const total = hours(used.flat());
  const row = ([name, own]) => [
    [p.swatch(series.indexOf(name)), h("a", { href: p.href("jobs", { [key]: name }) }, key === "queue" ? p.short(name) : name)],
    p.number(hours(own, "gpu_hours")),
    p.number(hours(own, "cpu_hours")),
    `${p.number(total && (100 * hours(own)) / total)}%`,
  ];
  return p.card(
    title,
    h("p.dim", `${MEASURES[measure]} allocated, on average`),
    h(
      "div.chart",
      { role: "img", "aria-label": `${title}, over time. The table below has the totals.` },
      h("div.axis", [top, top / 2, 0].map((value) => h("span", p.number(value)))),
      h("div.columns", used.map(column)),
      h("div.times", h("span", p.moment(since)), h("span", "now")),
    ),
    p.table([p.sentence(key), "GPU hours#", "CPU hours#", "Share#"], groups.slice(0, MOST_ROWS).map(row)),
  );
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}
