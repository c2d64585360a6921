import { download, get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";

const [HOUR, DAY] = [3600, 86400];
const SPANS = {
  day: { text: "24 hours", periods: 24, span_s: DAY },
  week: { text: "7 days", periods: 28, span_s: 7 * DAY },
  month: { text: "30 days", periods: 30, span_s: 30 * DAY },
  year: { text: "365 days", periods: 52, span_s: 365 * DAY },
};
const MEASURES = { gpu_hours: "GPUs", cpu_hours: "CPUs" };
const MOST_SERIES = 7;

export const usagePage = {
  everyS: 60,
  load(page) {
    const { periods, span_s } = Object.hasOwn(SPANS, page.query.span) ? SPANS[page.query.span] : SPANS.day;
    return get("/ui/data/usage", { span_s, periods }, { patienceS: 30 });
  },
  draw(data, page) {
    const rows = data.used.flat();
    const offered = rows.some((row) => row.gpu_hours) ? MEASURES : { cpu_hours: "CPUs" };
    const measure = Object.hasOwn(offered, page.query.of) ? page.query.of : Object.keys(offered)[0];
    const spans = Object.fromEntries(Object.entries(SPANS).map(([key, span]) => [key, span.text]));
    const onclick = () => page.act(() => download("/ui/data/usage/csv", { since: data.since, until: data.until }, "usage.csv"));
    return [
      h("div.heading", h("h1", "Usage"), p.choices("Resource", page, "of", offered), p.choices("Period", page, "span", spans), h("button", { onclick }, "Download CSV")),
      h("p.dim", `From ${p.moment(data.since)} to ${p.moment(data.until)}. These are hours allocated, whether or not they were put to use.`),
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
  const lengthH = period_s / HOUR;
  const top = roundUp(Math.max(...used.map((rows) => hours(rows) / lengthH)));
  const column = (rows, at) => {
    const parts = [...Map.groupBy(rows, (row) => series.indexOf(row[key]))].sort(([a], [b]) => (a >>> 0) - (b >>> 0));
    const piece = ([place, own]) => {
      const average = hours(own) / lengthH;
      const title = `${p.short(series[place] ?? "others")}: ${p.number(average)} from ${p.moment(since + at * period_s)}`;
      return h("span.marked", { title, "data-mark": average > top / 14 && p.mark(place), vars: { colour: p.colour(place), part: p.percent(average, top) } });
    };
    return h("div.column", parts.map(piece));
  };
  const total = hours(used.flat());
  const row = ([name, own]) => [
    [p.swatch(series.indexOf(name)), h("a", { href: p.href("jobs", { [key]: key === "user" ? `"${name}"` : name }) }, key === "queue" ? p.short(name) : name)],
    p.hours(hours(own, "gpu_hours")),
    p.hours(hours(own, "cpu_hours")),
    `${(total && (100 * hours(own)) / total).toFixed(1)}%`,
  ];
  return p.card(
    title,
    h("p.dim", `${MEASURES[measure]} allocated, on average${groups.length > MOST_SERIES ? `. Grey is all but the first ${MOST_SERIES}` : ""}`),
    h(
      "div.chart",
      { role: "img", "aria-label": `${title}, over time. The table below has the totals.` },
      h("div.axis", [top, top / 2, 0].map((value) => h("span", p.number(value)))),
      h("div.columns", used.map(column)),
      h("div.times", h("span", p.moment(since)), h("span", "now")),
    ),
    p.table([p.sentence(key), "GPU hours#", "CPU hours#", "Share#"], [...groups.map(row), [h("b", "Total"), ...row(["", used.flat()]).slice(1)]]),
  );
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}
