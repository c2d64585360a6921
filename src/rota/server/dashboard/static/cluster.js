// The cluster at a glance, and one node.
import { get } from "./api.js";
import { h } from "./dom.js";
import { isCompact, isIdle, isKept, nodeMap, unavailableOf } from "./node_map.js";
import * as p from "./parts.js";
import { queueTag } from "./queue_tag.js";

const MOST_ROWS = 10;
const MOST_NAMES = 5;

export const clusterPage = {
  load: () => get("/ui/data/cluster"),
  draw(data) {
    const { nodes, jobs, free } = data;
    return [
      h("h1", "Cluster"),
      nodes.length > 0 && h("p.card.free", h("span.dim", "Free now: "), p.commas(free.map((text) => h("b", text)))),
      tiles(nodes, jobs),
      h("div", isCompact(nodes) && troubles(nodes), idleJobs(data), windows(nodes)),
      p.card("Nodes", nodes.length ? nodeMap(data) : p.empty("No node has joined. On a machine, run ", "rota agent")),
    ];
  },
};

function tiles(nodes, jobs) {
  const tile = (value, whole, label, props = {}) =>
    h(props.href ? "a.tile" : "div.tile", props, h("b", p.number(value), whole != null && h("small", ` / ${p.number(whole)}`)), h("span", label));
  const held = (kind, label) => tile(p.sum(nodes, (node) => node.used[kind]), p.sum(nodes, (node) => node.total[kind]), label);
  const warning = (count, label) => count > 0 && tile(count, null, label, { class: "warns" });
  const gpus = nodes.flatMap((node) => node.gpus);
  return h(
    "div.tiles",
    gpus.length > 0 && held("gpus", "GPUs allocated"),
    warning(p.sum(gpus, unavailableOf), "GPUs unavailable"),
    warning(gpus.filter(isIdle).length, "GPUs held but idle"),
    held("cpus", "CPUs allocated"),
    ["running", "waiting"].map((state) => tile(jobs[state] ?? 0, null, `jobs ${state}`, { href: p.href("jobs", { state }) })),
    tile(nodes.filter((node) => node.state === "online").length, nodes.length, "nodes online"),
  );
}

function nodeLinks(all) {
  const names = [...new Set(all.map((each) => each.node))];
  return h("span", p.commas(names.slice(0, MOST_NAMES).map(p.nodeLink)), names.length > MOST_NAMES && ` and ${names.length - MOST_NAMES} more`);
}

const firstRows = (title, headings, rows, noun) =>
  rows.length > 0 &&
  p.card(title, p.table(headings, rows.slice(0, MOST_ROWS)), rows.length > MOST_ROWS && h("p.dim", `And ${p.count(rows.length - MOST_ROWS, `more ${noun}`)}.`));

/** What small tiles have no room to say. */
function troubles(nodes) {
  const all = nodes.flatMap(({ name, state, reason, gpus }) => [
    ...(state === "online" ? [] : [{ node: name, state, reason }]),
    ...gpus.filter((gpu) => gpu.problem).map((gpu) => ({ node: name, state, reason: `GPU ${gpu.index} is ${gpu.problem}` })),
  ]);
  const alike = [...Map.groupBy(all, (each) => `${each.state} ${each.reason}`).values()].sort((a, b) => b.length - a.length);
  const rows = alike.map((same) => [nodeLinks(same), p.badge(same[0].state), h("span.wraps", same[0].reason)]);
  return firstRows("Out of service", ["Nodes", "State", "Reason"], rows, "reason");
}

function windows(nodes) {
  const all = nodes.flatMap((node) => node.windows.filter((each) => (each.until ?? Infinity) > p.now()).map((each) => ({ ...each, node: node.name })));
  const alike = Map.groupBy(all.toSorted((a, b) => a.start - b.start), (each) => JSON.stringify([each.start, each.until, each.team, each.reason]));
  const rows = [...alike.values()].map((same) => {
    const { start, until, team, reason } = same[0];
    return [
      nodeLinks(same),
      team ?? "maintenance",
      `${p.moment(start)} (${start > p.now() ? `in ${p.duration(start - p.now())}` : "under way"})`,
      until ? p.moment(until) : "it is resumed",
      h("span.wraps", reason),
    ];
  });
  return rows.length > 0 && p.card("Booked", p.table(["Nodes", "For", "From", "Until", "Reason"], rows));
}

function about(job, { holders, leaves }) {
  const { name, user, queue } = holders[job];
  return [p.jobLink(job), h("span.clipped", name), user, queueTag(queue, leaves)];
}

function idleJobs(data) {
  const shares = data.nodes.flatMap((node) => node.gpus.flatMap((gpu) => gpu.shares?.map((each) => ({ ...each, node: node.name })) ?? []));
  const waste = ([, own]) => p.sum(own, (each) => each.part * each.idle_s);
  const rows = [...Map.groupBy(shares.filter((each) => "idle_s" in each), (each) => each.job)]
    .sort((a, b) => waste(b) - waste(a))
    .map(([job, own]) => [...about(job, data), nodeLinks(own), p.number(p.sum(own, (each) => each.part)), p.duration(Math.min(...own.map((each) => each.idle_s)))]);
  return firstRows("Held but idle", ["Job", "Name", "User", "Queue", "Nodes", "GPUs#", "Idle for#"], rows, "job");
}

export const nodePage = {
  // A node's name has nothing in it that an address escapes.
  load: (page) => get("/ui/data/node", { name: page.id }),
  draw(data) {
    const { node, tenants, free } = data;
    const jobs = tenants.map(({ job, tasks, size }) => [...about(job, data), p.number(tasks), h("span", p.amounts(size))]);
    const facts = [["Free now", free.join(", ")], ["Has", p.amounts(node.total)], ["Allocated", p.amounts(node.used)], ["Rack", node.rack], ["Label", node.label]];
    return [
      h("div.heading", h("h1", node.name, p.badge(node.state)), h("a", { href: p.href("events", { node: node.name }) }, "Its events")),
      node.reason && h("p.reason", p.withCode(p.sentence(node.reason))),
      p.facts(facts),
      windows([node]),
      p.card("Jobs", jobs.length ? p.table(["Job", "Name", "User", "Queue", "Tasks#", "Has here"], jobs) : p.empty("No job runs here.")),
      node.gpus.length > 0 && gpuTable(data),
      failures(data),
    ];
  },
};

function gpuTable({ node, models, holders, leaves }) {
  const part = (amount, what) => (amount < 1 ? `${p.number(100 * amount)}% ${what}` : what);
  const job = (id) => queueTag(holders[id].queue, leaves, p.jobLink(id));
  const row = (gpu) => {
    const uses = [
      ...(gpu.shares ?? []).map((each) => [part(each.part, "allocated to "), job(each.job)]),
      isKept(gpu) && ["reserved for ", job(gpu.reserved_for)],
      gpu.free && h("span.dim", part(gpu.free, "free")),
      gpu.problem ? h("span.warns", gpu.problem) : unavailableOf(gpu) && h("span.dim", part(unavailableOf(gpu), "unavailable")),
    ];
    const idleS = Math.max(...(gpu.shares ?? []).map((each) => each.idle_s ?? 0));
    const busy = isIdle(gpu) ? h("span.warns", `idle for ${p.duration(idleS)}`) : "percent" in gpu ? `${gpu.percent}%` : h("span.dim", "not measured");
    return [`GPU ${gpu.index}`, models[gpu.index], h("span.wraps", p.commas(uses.filter(Boolean))), busy, "mem_bytes" in gpu && p.bytes(gpu.mem_bytes)];
  };
  return p.card("GPUs", p.table(["GPU", "Model", "Is", "Busy#", "Memory in use#"], node.gpus.map(row)));
}

function failures(data) {
  const all = Object.entries(data.failures).flatMap(([index, own]) => own.map((each) => ({ ...each, index })));
  const rows = all.sort((a, b) => b.at - a.at).map(({ index, at, job, user, what }) => [`GPU ${index}`, p.moment(at), job && p.jobLink(job), user, h("span.wraps", what)]);
  return rows.length > 0 && p.card("Recent failures", p.table(["GPU", "When", "Job", "User", "What happened"], rows));
}
