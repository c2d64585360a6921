// Why a job waits. The reason is as fresh as the page, and the forecast is asked for less often.
import { get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";
import { queueTag } from "./queue_tag.js";

const FORECAST_EVERY_S = 15;
const MOST_ROWS = 8;

export async function loadWhy(id, page) {
  const { kept } = page;
  const path = `/v1/jobs/${id}/why`;
  const why = await get(path, { forecast: "false" });
  // The reason's words may count down, which is no news.
  const standing = JSON.stringify([why.reason_code, why.holders.map((each) => each.id)]);
  if (standing !== kept.standing) Object.assign(kept, { standing, forecast: undefined, forecastAt: 0 });
  if (!kept.isForecasting && p.now() > kept.forecastAt) {
    const began = p.now();
    kept.isForecasting = true;
    get(path, {}, { signal: page.leaving.signal, patienceS: 60 })
      .catch((error) => ({ no_start: error.status ? error.message : "the server did not answer", isUnanswered: !error.status, suggestions: [], preempts: [] }))
      .then((forecast) => {
        kept.isForecasting = false;
        if (standing !== kept.standing) return;
        Object.assign(kept, { forecast, forecastAt: forecast.isUnanswered ? 0 : p.now() + Math.max(FORECAST_EVERY_S, 10 * (p.now() - began)) });
        page.draw();
      });
  }
  return why;
}

export function whyCard(why, forecast, leaves) {
  const others = (title, jobs, total, headings = [], more = () => []) =>
    jobs.length > 0 && [
      h("h3", total > MOST_ROWS ? `${title} (${MOST_ROWS} of ${p.number(total)})` : title),
      p.table(
        ["Job", "Name", "User", "Queue", "Size", ...headings],
        jobs.slice(0, MOST_ROWS).map((each) => [p.jobLink(each.id), h("span.clipped", each.name), each.user, queueTag(each.queue, leaves), p.amounts(each.size), ...more(each)]),
      ),
    ];
  const until = ({ until, reserved }) => [`${reserved ? "reserved; " : ""}${until ? p.moment(until) : "no time limit"}`];
  const group = ({ names, count, reason }) => [p.count(count, "node"), h("span.wraps", p.sentence(reason ?? "has room")), p.commas(names.slice(0, 5).map(p.nodeLink))];
  return p.card(
    why.state === "running" ? "Why its next task waits" : "Why it waits",
    h("p.reason", p.withCode(p.sentence(why.reason))),
    p.facts(forecast ? starts(forecast) : [["Starts", "Looking ahead…"]]),
    standings(why.standings.filter((each) => each.out_of > 1)),
    others("In its way", why.holders, why.holders_total, ["Until"], until),
    others("Ahead of it", why.ahead, why.ahead_total),
    why.nodes.length > 0 && [h("h3", "Nodes"), p.table(["How many", "Why not", "Such as"], why.nodes.map(group))],
  );
}

function standings(all) {
  const percent = (part) => `${Math.round(100 * part)}%`;
  const row = ({ queue, user, place, out_of, used, share }) => [
    user ? `${user}, in ${p.short(queue)}` : p.short(queue),
    `${place} of ${out_of} ${user ? "users" : "queues"}`,
    percent(used),
    percent(share),
  ];
  return all.length > 0 && [h("h3", "Standing"), p.table(["Of", "Place in line", "Recent use#", "Share#"], all.map(row))];
}

function starts({ start_at, likely_at, no_start, is_cut_short, suggestions, preempts }) {
  const by = (time) => `By ${p.moment(time)}, in ${p.duration(time - p.now())}`;
  return [
    ["Likely start", likely_at && likely_at !== start_at && by(likely_at)],
    ["Latest start", start_at ? by(start_at) : p.withCode(`Not known: ${no_start}`)],
    ["Would start now", suggestions.map((each) => each.text).join("; or ")],
    ["Preempts", preempts.length > 0 && p.commas(preempts.map(p.jobLink))],
    ["Note", is_cut_short && "The forecast was cut short, as so many jobs wait"],
  ];
}
