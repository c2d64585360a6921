// What became of the hours that were allocated, as `rota usage --waste` has it.
import { h } from "./dom.js";
import * as p from "./parts.js";
import { queueTag } from "./queue_tag.js";
import { byQueue } from "./subtotals.js";

const PARTS = ["used", "idle", "failed", "preempted", "unknown"];
const HEADINGS = ["Of the whole", "Allocated#", "Used#", "Idle#", "Failed#", "Preempted#", "Not measured#"];

export function waste({ users, worst_jobs }, leaves, measure) {
  const hours = (rows, part) => p.sum(rows, (row) => row[measure][part]);
  const wasted = (rows) => hours(rows, "idle") + hours(rows, "failed") + hours(rows, "preempted");
  const cells = (rows) => {
    // Where nothing was measured, a zero would say that nothing was idle.
    const isUnknown = hours(rows, "unknown") && !hours(rows, "used") && !hours(rows, "idle");
    return [
      h("span.share", PARTS.map((part) => h("span", { class: `hours-${part}`, vars: { part: p.percent(hours(rows, part), hours(rows, "allocated")) } }))),
      ...["allocated", ...PARTS].map((part) => (isUnknown && ["used", "idle"].includes(part) ? "?" : p.hours(hours(rows, part)))),
    ];
  };
  const table = (heading, groups) => p.table([heading, ...HEADINGS], groups.map(([name, rows]) => [name, ...cells(rows)]));
  const people = [...Map.groupBy(users, (row) => row.user)].sort(([, a], [, b]) => wasted(b) - wasted(a));
  const jobs = worst_jobs.filter((job) => wasted([job])).sort((a, b) => wasted([b]) - wasted([a]));
  const jobRow = (job) => [p.jobLink(job.id), h("span.clipped", job.name), job.user, queueTag(job.queue, leaves), ...cells([job]).slice(1)];
  return [
    p.card(
      "By team",
      h("ul.legend", PARTS.map((part) => h("li", h("span.swatch", { class: `hours-${part}` }), part === "unknown" ? "not measured" : part))),
      table("Queue", [...byQueue(users, leaves, wasted), [h("b", "Total"), users]]),
    ),
    p.card("By person", table("User", people)),
    jobs.length > 0 && p.card("Worst jobs", p.table(["Job", "Name", "User", "Queue", ...HEADINGS.slice(1)], jobs.map(jobRow))),
  ];
}
