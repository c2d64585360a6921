import { download, get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";
import { byQueue } from "./subtotals.js";
import { waste } from "./waste.js";

const [HOUR, DAY] = [3600, 86400];
const SPANS = {
  day: { text: "24 hours", periods: 24, span_s: DAY },
  week: { text: "7 days", periods: 28, span_s: 7 * DAY },
  month: { text: "30 days", periods: 30, span_s: 30 * DAY },
  year: { text: "365 days", periods: 52, span_s: 365 * DAY },
};
const VIEWS = { allocated: "Allocated", waste: "Waste" };
const MEASURES = { gpu_hours: "GPUs", cpu_hours: "CPUs" };
const MOST_PEOPLE = 7;
const PATIENT = { patienceS: 30 };

const chosen = (options, key) => (Object.hasOwn(options, key) ? key : Object.keys(options)[0]);

export const usagePage = {
  everyS: 60,
  async load({ query }) {
    const { periods, span_s } = SPANS[chosen(SPANS, query.span)];
    const [usage, leaves] = await Promise.all([get("/ui/data/usage", { span_s, periods }, PATIENT), get("/ui/data/leaves", {}, PATIENT)]);
    const report = query.view === "waste" && (await get("/v1/waste", { since: usage.since, until: usage.until }, PATIENT));
    return { ...usage, leaves, report };
  },
  draw(data, page) {
    const offered = data.used.flat().some((row) => row.gpu_hours) ? MEASURES : { cpu_hours: "CPUs" };
    const spans = Object.entries(SPANS).map(([key, { text }]) => [key, text]);
    const { since, until } = data;
    const onclick = () => page.act(() => download("/ui/data/usage/csv", { since, until }, `usage-${stamp(since)}-to-${stamp(until)}.csv`));
    return [
      h(
        "div.heading",
        h("h1", "Usage"),
        p.choices("View", page, "view", VIEWS),
        p.choices("Resource", page, "of", offered),
        p.choices("Period", page, "span", spans),
        page.query.view !== "waste" && h("button", { onclick, disabled: page.isLoading }, "Download CSV"),
      ),
      figures(data, chosen(offered, page.query.of)),
    ];
  },
};

/** A local time that can be part of a file's name. */
function stamp(seconds) {
  const local = new Date(1000 * (seconds - 60 * new Date(1000 * seconds).getTimezoneOffset()));
  return local.toISOString().slice(0, 16).replace(":", "");
}

function figures(data, measure) {
  const { since, until, used, leaves, report } = data;
  const meaning = report ? `These are hours of ${MEASURES[measure]}, each counted once.` : "These are hours allocated, whether or not they were put to use.";
  const content = () => (report ? waste(report, leaves, measure) : h("div.halves", byTeam(data, measure), byPerson(data, measure)));
  return [h("p.dim", `From ${p.moment(since)} to ${p.moment(until)}. ${meaning}`), used.flat().length ? content() : h("section.card", p.empty("Nothing ran in this period."))];
}

const hours = (rows, measure) => p.sum(rows, (row) => row[measure]);

function byTeam(data, measure) {
  const { used, leaves } = data;
  const seriesOf = ({ queue }) => {
    const at = leaves.indexOf(queue);
    return { at, name: at < 0 ? "former queues" : p.short(queue), colour: p.colour(at), mark: p.mark(at) };
  };
  const groups = byQueue(used.flat(), leaves, (rows) => hours(rows, measure));
  return p.card("By team", chart("By team", data, measure, seriesOf), totals("Queue", groups, used.flat(), measure));
}

/** People have numbers and shades of one hue, so that none is taken for a queue. */
function byPerson(data, measure) {
  const rows = data.used.flat();
  const people = [...Map.groupBy(rows, (row) => row.user)].sort(([, a], [, b]) => hours(b, measure) - hours(a, measure));
  const first = people.slice(0, MOST_PEOPLE).map(([name]) => name);
  const seriesOf = ({ user }) => {
    const at = first.indexOf(user);
    return at < 0 ? { at, name: "others", colour: "var(--line)" } : { at, name: user, colour: `oklch(${0.36 + ((3 * at) % MOST_PEOPLE) * 0.055} 0.05 250)`, mark: at + 1 };
  };
  const heading = (user) => {
    const { colour, mark } = seriesOf({ user });
    return [h("span.swatch.marked", { vars: { colour }, "data-mark": mark }), h("a", { href: p.href("jobs", { user: `"${user}"` }) }, user)];
  };
  return p.card("By person", chart("By person", data, measure, seriesOf), totals("User", people.map(([user, own]) => [heading(user), own]), rows, measure));
}

function chart(title, { used, since, period_s }, measure, seriesOf) {
  const average = (rows) => hours(rows, measure) / (period_s / HOUR);
  const top = roundUp(Math.max(...used.map(average)));
  const column = (rows, period) => {
    const parts = [...Map.groupBy(rows, (row) => seriesOf(row).at)].sort(([a], [b]) => (a >>> 0) - (b >>> 0));
    const piece = ([, own]) => {
      const { name, colour, mark } = seriesOf(own[0]);
      const title = `${name}: ${p.number(average(own))} from ${p.moment(since + period * period_s)}`;
      return h("span.marked", { title, "data-mark": average(own) > top / 14 && mark, vars: { colour, part: p.percent(average(own), top) } });
    };
    return h("div.column", parts.map(piece));
  };
  return [
    h("p.dim", `${MEASURES[measure]} allocated, on average`),
    h(
      "div.chart",
      { role: "img", "aria-label": `${title}, over time. The table below has the totals.` },
      h("div.axis", [top, top / 2, 0].map((value) => h("span", p.number(value)))),
      h("div.columns", used.map(column)),
      h("div.times", h("span", p.moment(since)), h("span", "now")),
    ),
  ];
}

function totals(heading, groups, all, measure) {
  const total = hours(all, measure);
  const row = ([name, own]) => [name, p.hours(hours(own, "gpu_hours")), p.hours(hours(own, "cpu_hours")), `${(total && (100 * hours(own, measure)) / total).toFixed(1)}%`];
  return p.table([heading, "GPU hours#", "CPU hours#", "Share#"], [...groups, [h("b", "Total"), all]].map(row));
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}
