// The cluster at a glance, and one node.
import { get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";

const COMPACT_ABOVE_NODES = 48;
const MOST_IDLE_ROWS = 10;

const load = () => get("/ui/data/cluster");
const byName = new Intl.Collator("en", { numeric: true }).compare;
const isIdle = (gpu) => "idle_s" in gpu;

export const clusterPage = {
  load,
  draw({ nodes, leaves, jobs, idlers }) {
    const gpus = nodes.flatMap((node) => node.gpus);
    const racks = Map.groupBy(nodes.toSorted((a, b) => byName(a.name, b.name)), (node) => node.rack);
    const colours = new Map(leaves.map((leaf, at) => [leaf, p.colour(at)]));
    const isCompact = nodes.length > COMPACT_ABOVE_NODES;
    const rack = (name) =>
      h(
        "div.rack",
        racks.size > 1 && h("h3", name),
        h("div.nodes", { class: isCompact && "compact" }, racks.get(name).map((node) => nodeTile(node, colours, isCompact))),
      );
    return [
      h("h1", "Cluster"),
      tiles(nodes, gpus, jobs),
      h("div", idleJobs(nodes, idlers)),
      p.card(
        "Nodes",
        nodes.length
          ? [gpus.length > 0 && legend(leaves, gpus), [...racks.keys()].sort(byName).map(rack)]
          : p.empty("No node has joined. On a machine, run ", "rota agent"),
      ),
    ];
  },
};

function tiles(nodes, gpus, jobs) {
  const tile = (value, whole, label, props = {}) =>
    h(props.href ? "a.tile" : "div.tile", props, h("b", p.number(value), whole != null && h("small", ` / ${p.number(whole)}`)), h("span", label));
  const held = (kind, label) => tile(p.sum(nodes, (node) => node.used[kind]), p.sum(nodes, (node) => node.total[kind]), label);
  const idle = gpus.filter(isIdle).length;
  return h(
    "div.tiles",
    gpus.length > 0 && held("gpus", "GPUs allocated"),
    gpus.some((gpu) => "percent" in gpu) && tile(idle, null, "GPUs held but idle", { class: idle && "warns" }),
    held("cpus", "CPUs allocated"),
    ["running", "waiting"].map((state) => tile(jobs[state] ?? 0, null, `jobs ${state}`, { href: p.href("jobs", { state }) })),
    tile(nodes.filter((node) => node.state === "online").length, nodes.length, "nodes online"),
  );
}

function legend(leaves, gpus) {
  const inUse = new Set(gpus.map((gpu) => gpu.queue));
  const sample = (gpu, text) => h("li", cell(gpu, new Map()), text);
  return h(
    "ul.legend",
    leaves.map((leaf, at) => inUse.has(leaf) && h("li", p.swatch(at), p.short(leaf))),
    sample({}, "free"),
    gpus.some((gpu) => "percent" in gpu) && [
      sample({ held: 1, percent: 50 }, "filled as far as it is busy"),
      sample({ held: 1, percent: 0, idle_s: Infinity }, "held but idle"),
    ],
    gpus.some((gpu) => gpu.problem) && sample({ problem: "any" }, "withheld"),
  );
}

function cell(gpu, colours, title) {
  const kind = isIdle(gpu) ? "held idle" : gpu.held ? "held" : gpu.problem && "withheld";
  const vars = gpu.held && { colour: colours.get(gpu.queue) ?? p.colour(-1), held: p.percent(gpu.held, 1), busy: `${gpu.percent ?? 100}%` };
  return h("i.gpu", { class: kind, vars, title });
}

function inWords(gpu) {
  const holder = gpu.held ? `job ${gpu.jobs.join(", ")} in ${p.short(gpu.queue)}` : (gpu.problem ?? "free");
  return `GPU ${gpu.index}: ${holder}${"percent" in gpu ? `, ${gpu.percent}% busy` : ""}`;
}

function nodeTile(node, colours, isCompact) {
  const { name, state, used, total } = node;
  const summary = `${name}, ${state}: ${p.amounts(used)} allocated, of ${p.amounts(total)}`;
  return h(
    "a.node",
    { href: p.nodeLink(name).props.href, class: state !== "online" && "off", title: summary, "aria-label": summary },
    !isCompact && h("span.name", h("span", name), state === "online" ? h("small.dim", node.label ?? node.model) : p.badge(state)),
    h("span.gpus", node.gpus.map((gpu) => cell(gpu, colours, `${name}, ${inWords(gpu)}`))),
    h("span.cpus", !isCompact && h("small.dim", `${p.number(used.cpus)} / ${p.count(total.cpus, "CPU")}`), h("span.meter", { vars: { part: p.percent(used.cpus, total.cpus) } })),
  );
}

function idleJobs(nodes, idlers) {
  const idle = nodes.flatMap((node) => node.gpus.filter(isIdle).map((gpu) => ({ ...gpu, node: node.name })));
  const byJob = [...Map.groupBy(idle, (gpu) => gpu.jobs[0])];
  const waste = ([, gpus]) => p.sum(gpus, (gpu) => gpu.idle_s);
  const rows = byJob.sort((a, b) => waste(b) - waste(a)).slice(0, MOST_IDLE_ROWS).map(([job, gpus]) => [
    p.jobLink(job),
    h("span.clipped", idlers[job].name),
    idlers[job].user,
    p.short(gpus[0].queue),
    p.commas([...new Set(gpus.map((gpu) => gpu.node))].slice(0, 5).map(p.nodeLink)),
    gpus.length,
    p.duration(Math.min(...gpus.map((gpu) => gpu.idle_s))),
  ]);
  return rows.length > 0 && p.card("Held but idle", p.table(["Job", "Name", "User", "Queue", "Nodes", "GPUs#", "Idle for#"], rows));
}

export const nodePage = {
  load,
  draw({ nodes, leaves }, page) {
    const node = nodes.find((each) => encodeURIComponent(each.name) === page.id);
    if (!node) return p.empty("There is no such node.");
    const rows = node.gpus.map((gpu) => [
      gpu.index,
      gpu.held ? p.commas(gpu.jobs.map(p.jobLink)) : h("span.dim", gpu.problem ?? "free"),
      gpu.held && [p.swatch(leaves.indexOf(gpu.queue)), p.short(gpu.queue)],
      gpu.held && p.percent(gpu.held, 1),
      isIdle(gpu) ? h("span.warns", `idle for ${p.duration(gpu.idle_s)}`) : "percent" in gpu ? `${gpu.percent}%` : h("span.dim", "not measured"),
      "mem_bytes" in gpu && p.bytes(gpu.mem_bytes),
    ]);
    return [
      h("h1", node.name, p.badge(node.state)),
      node.reason && h("p.reason", p.sentence(node.reason)),
      p.facts([["Rack", node.rack], ["Label", node.label], ["GPU model", node.model], ["Has", p.amounts(node.total)], ["Allocated", p.amounts(node.used)]]),
      rows.length > 0 && p.card("GPUs", p.table(["GPU", "Jobs", "Queue", "Allocated#", "Busy#", "Memory in use#"], rows)),
    ];
  },
};
