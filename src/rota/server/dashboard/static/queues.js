import { get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";
import { queueTag } from "./queue_tag.js";
import { branch } from "./subtotals.js";

const RESOURCES = { gpus: "GPUs", cpus: "CPUs", mem_bytes: "Memory" };

export const queuesPage = {
  load: () => get("/ui/data/queues"),
  draw({ queues, jobs }, page) {
    const [root] = queues;
    const offered = Object.fromEntries(Object.entries(RESOURCES).filter(([key]) => key !== "gpus" || [root, ...root.labels].some((each) => each.max.gpus)));
    const resource = Object.hasOwn(offered, page.query.of) ? page.query.of : Object.keys(offered)[0];
    const leaves = queues.filter((queue) => queue.leaf).map((queue) => queue.path);
    const tree = ({ label, max }) => {
      const loads = queues.map((queue) => [queue, [queue, ...queue.labels].find((each) => each.label === label)]);
      const rows = loads.filter(([, load]) => load).map(([queue, load]) => row(queue, load, resource, max[resource], leaves, jobs[label ?? ""]?.[queue.path]));
      const headings = ["Queue", "Use of the whole", "Guarantee#", "Used#", "Borrowed#", "Reserved#", "Waiting#", "Maximum#", "Jobs#"];
      return p.card(label ? `Nodes labelled ${label}` : "Shares", KEY, p.table(headings, rows));
    };
    return [
      h("div.heading", h("h1", "Queues"), p.choices("Resource", page, "of", offered)),
      h("div", queues.flatMap((queue) => queue.warnings).map((text) => h("p.alert", p.sentence(text)))),
      [root, ...root.labels].map(tree),
      standings(queues, leaves),
      budgets(queues, leaves),
    ];
  },
};

const KEY = h(
  "ul.legend",
  [["own", "within its guarantee"], ["borrowed", "borrowed"], ["wanted", "waiting"], ["mark", "guarantee"]].map(([kind, text]) =>
    h("li", h("span.swatch", { class: kind }), text),
  ),
);

const named = (path, leaves) => (leaves.includes(path) ? queueTag(path, leaves) : h("span.parent", p.short(path)));

function standings(queues, leaves) {
  const contests = queues.flatMap((queue) => queue.standings.filter((each) => each.out_of > 1).sort((a, b) => a.place - b.place));
  const rows = contests.map(({ queue, user, share, used, place, out_of }) => [
    named(queue, leaves),
    user ?? h("span.dim", "everyone"),
    h("span.share", { vars: { colour: p.colour(leaves.indexOf(queue)) } }, h("span.own", { vars: { part: p.percent(used, 1) } }), h("span.mark", { vars: { part: p.percent(share, 1) } })),
    ...[share, used].map((part) => `${Math.round(100 * part)}%`),
    `${place} of ${out_of}`,
  ]);
  const rule = h("p.dim", "Whoever has lately used the least of their share is served first.");
  return rows.length > 0 && p.card("Standing", rule, p.table(["Queue", "User", "Use against share", "Share#", "Recent use#", "Place#"], rows));
}

function budgets(queues, leaves) {
  const row = (queue, { user, gpu_hours, spent_gpu_hours, per, over, renews_at }) => [
    named(queue.path, leaves),
    user ?? h("span.dim", "everyone"),
    h("span.share", { vars: { colour: p.colour(leaves.indexOf(queue.path)) } }, h("span.own", { vars: { part: p.percent(spent_gpu_hours, gpu_hours) } })),
    p.hours(spent_gpu_hours),
    `${p.number(gpu_hours)} a ${per}`,
    p.moment(renews_at),
    spent_gpu_hours >= gpu_hours && h("span.warns", over === "wait" ? "Spent, so jobs with GPUs wait" : "Spent, so jobs with GPUs only borrow"),
  ];
  const rows = queues.flatMap((queue) => queue.budgets.map((each) => row(queue, each)));
  return rows.length > 0 && p.card("Budgets", p.table(["Queue", "User", "Spent of the whole", "GPU hours#", "Budget#", "Renews", ""], rows));
}

function row(queue, load, resource, whole, leaves, jobs) {
  const [guarantee, reserved, demand, max] = [load.guarantee, load.reserved, load.demand, load.max].map((each) => each[resource]);
  const used = load.used[resource] - reserved;
  const borrowed = Math.max(0, used - guarantee);
  const show = (value) => (value ? (resource === "mem_bytes" ? p.bytes : p.number)(value) : h("span.dim.nil", "–"));
  const piece = (kind, amount) => h("span", { class: kind, vars: { part: p.percent(amount, whole) } });
  return [
    branch(queue.path, leaves, !queue.leaf, queue.path.split(".").length - 1, queue.state !== "running" && p.badge(queue.state)),
    h(
      "span.share",
      { vars: { colour: p.colour(leaves.indexOf(queue.path)) } },
      piece("own", used - borrowed),
      piece("borrowed", borrowed),
      piece("wanted", Math.min(demand, Math.max(0, whole - used))),
      guarantee > 0 && piece("mark", guarantee),
    ),
    ...[guarantee, used, borrowed, reserved, demand, max].map(show),
    jobs ? p.number(jobs) : show(0),
  ];
}
