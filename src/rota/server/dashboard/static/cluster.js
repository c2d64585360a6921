// The cluster at a glance, and one node.
import { get, Refusal } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";

const COMPACT_ABOVE_NODES = 48;
const MOST_IDLE_ROWS = 10;
const MOST_NAMES = 5;

const load = () => get("/ui/data/cluster");
const byName = new Intl.Collator("en", { numeric: true }).compare;
const isIdle = (gpu) => "idle_s" in gpu;
const heldOf = (gpu) => p.sum(gpu.shares ?? [], (each) => each.part);
const isKept = (gpu) => "reserved_for" in gpu && heldOf(gpu) < 0.9995;

export const clusterPage = {
  load,
  draw(data) {
    const { nodes, jobs, holders } = data;
    const gpus = nodes.flatMap((node) => node.gpus);
    const racks = Map.groupBy(nodes.toSorted((a, b) => byName(a.name, b.name)), (node) => node.rack);
    const places = placesOf(data);
    const isCompact = nodes.length > COMPACT_ABOVE_NODES;
    const rack = (name) =>
      h(
        "div.rack",
        racks.size > 1 && h("h3", name),
        h("div.nodes", { class: isCompact && "compact" }, racks.get(name).map((node) => (isCompact ? smallTile : nodeTile)(node, holders, places))),
      );
    return [
      h("h1", "Cluster"),
      tiles(nodes, gpus, jobs),
      h("div", idleJobs(nodes, holders)),
      h("div", windows(nodes)),
      p.card(
        "Nodes",
        nodes.length
          ? [gpus.length > 0 && legend(gpus, holders, places), [...racks.keys()].sort(byName).map(rack)]
          : p.empty("No node has joined. On a machine, run ", "rota agent"),
      ),
    ];
  },
};

/** Each leaf's place, which gives it its colour and its letter. */
const placesOf = ({ leaves }) => new Map(leaves.map((leaf, at) => [leaf, at]));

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

function legend(gpus, holders, places) {
  const inUse = new Set(gpus.flatMap((gpu) => gpu.shares?.map((each) => holders[each.job].queue) ?? []));
  const sample = (gpu, text) => h("li", cell(gpu, [{}], places), text);
  const shares = [{ job: 0, part: 1 }];
  return h(
    "ul.legend",
    [...places].map(([leaf, at]) => inUse.has(leaf) && h("li", p.swatch(at), p.short(leaf))),
    sample({}, "free"),
    gpus.some(isKept) && sample({ reserved_for: 0 }, "reserved for a waiting job"),
    gpus.some((gpu) => "percent" in gpu) && [
      sample({ shares, percent: 50 }, "filled as far as it is busy"),
      sample({ shares, percent: 0, idle_s: Infinity }, "held but idle"),
    ],
    gpus.some((gpu) => gpu.problem) && sample({ problem: "any" }, "withheld"),
  );
}

/** Each queue has a slice of the GPU, as wide as its jobs' share. */
function cell(gpu, holders, places, title) {
  const byQueue = Map.groupBy(gpu.shares ?? [], (each) => places.get(holders[each.job].queue) ?? -1);
  const slice = ([at, shares]) =>
    h("b.marked", { "data-mark": p.mark(at), vars: { colour: p.colour(at), part: p.percent(heldOf({ shares }), 1) } });
  const kinds = [isIdle(gpu) && "idle", isKept(gpu) && "reserved", gpu.problem && "withheld"];
  return h("i.gpu", { class: kinds.filter(Boolean).join(" "), vars: gpu.shares && { busy: `${gpu.percent ?? 100}%` }, title }, [...byQueue].map(slice));
}

function cells(node, holders, places) {
  const inWords = (gpu) => {
    const shares = gpu.shares?.map(({ job, part }) => `${part < 1 ? `${p.number(part)} to ` : ""}job ${job} in ${p.short(holders[job].queue)}`) ?? [];
    const said = [...shares, isKept(gpu) && `reserved for job ${gpu.reserved_for}`, gpu.problem].filter(Boolean).join(", ");
    return `${node.name}, GPU ${gpu.index}: ${said || "free"}${"percent" in gpu ? `, ${gpu.percent}% busy` : ""}`;
  };
  return h("span.gpus", node.gpus.map((gpu) => cell(gpu, holders, places, inWords(gpu))));
}

function linkTo({ name, state, used, total }) {
  const summary = `${name}, ${state}: ${p.amounts(used)} allocated, of ${p.amounts(total)}`;
  return { href: p.nodeLink(name).props.href, title: summary, "aria-label": summary };
}

const meter = ({ used, total }) => h("span.meter", { vars: { part: p.percent(used.cpus, total.cpus) } });

const smallTile = (node, holders, places) =>
  h("a.node", { ...linkTo(node), class: node.state !== "online" && "off" }, cells(node, holders, places), h("span.cpus", meter(node)));

function nodeTile(node, holders, places) {
  const { name, state, used, total, gpus } = node;
  const held = Map.groupBy(gpus.flatMap((gpu) => gpu.shares?.map((each) => ({ ...each, ...gpu })) ?? []), (each) => each.job);
  const kept = Map.groupBy(gpus.filter(isKept), (gpu) => gpu.reserved_for);
  const line = (what) => ([job, own]) =>
    h(
      "li",
      p.swatch(places.get(holders[job].queue) ?? -1),
      p.jobLink(job),
      h("span.clipped", holders[job].user),
      h("span.dim", `${what(own)} ${p.ranges(own.map((gpu) => gpu.index))}`),
    );
  return h(
    "div.node",
    { class: state !== "online" && "off" },
    h("span.name", h("a", linkTo(node), name), state === "online" ? h("small.dim", node.label ?? node.model) : p.badge(state)),
    cells(node, holders, places),
    h("span.cpus", h("small.dim", `${p.number(used.cpus)} / ${p.count(total.cpus, "CPU")}`), meter(node)),
    h("ul.holders", [...held].map(line(([{ part }]) => (part < 1 ? `${p.number(part)} of GPU` : "GPU"))), [...kept].map(line(() => "reserves GPU"))),
  );
}

function windows(nodes) {
  const all = nodes.flatMap((node) => node.windows.filter((each) => (each.until ?? Infinity) > p.now()).map((each) => ({ ...each, node: node.name })));
  const alike = Map.groupBy(all.toSorted((a, b) => a.start - b.start), (each) => JSON.stringify([each.start, each.until, each.team, each.reason]));
  const rows = [...alike.values()].map((same) => {
    const { start, until, team, reason } = same[0];
    return [
      [p.commas(same.slice(0, MOST_NAMES).map((each) => p.nodeLink(each.node))), same.length > MOST_NAMES && ` and ${same.length - MOST_NAMES} more`],
      team ?? "maintenance",
      `${p.moment(start)} (${start > p.now() ? `in ${p.duration(start - p.now())}` : "under way"})`,
      until ? p.moment(until) : "it is resumed",
      h("span.wraps", reason),
    ];
  });
  return rows.length > 0 && p.card("Booked", p.table(["Nodes", "For", "From", "Until", "Reason"], rows));
}

function idleJobs(nodes, holders) {
  const idle = nodes.flatMap((node) => node.gpus.filter(isIdle).map((gpu) => ({ ...gpu, node: node.name })));
  const byJob = [...Map.groupBy(idle, (gpu) => gpu.shares[0].job)];
  const waste = ([, gpus]) => p.sum(gpus, (gpu) => gpu.idle_s);
  const rows = byJob.sort((a, b) => waste(b) - waste(a)).slice(0, MOST_IDLE_ROWS).map(([job, gpus]) => [
    p.jobLink(job),
    h("span.clipped", holders[job].name),
    holders[job].user,
    p.short(holders[job].queue),
    p.commas([...new Set(gpus.map((gpu) => gpu.node))].slice(0, MOST_NAMES).map(p.nodeLink)),
    gpus.length,
    p.duration(Math.min(...gpus.map((gpu) => gpu.idle_s))),
  ]);
  return rows.length > 0 && p.card("Held but idle", p.table(["Job", "Name", "User", "Queue", "Nodes", "GPUs#", "Idle for#"], rows), byJob.length > rows.length && h("p.dim", `And ${p.count(byJob.length - rows.length, "more job")}.`));
}

export const nodePage = {
  async load(page) {
    const data = await load();
    const node = data.nodes.find((each) => encodeURIComponent(each.name) === page.id);
    if (!node) throw new Refusal(404, "there is no such node");
    return { ...data, node };
  },
  draw(data) {
    const { node, holders } = data;
    const places = placesOf(data);
    const about = (job) => [p.jobLink(job), h("span.clipped", holders[job].name), holders[job].user, [p.swatch(places.get(holders[job].queue) ?? -1), p.short(holders[job].queue)]];
    const rows = node.gpus.flatMap((gpu) => {
      const busy = isIdle(gpu) ? h("span.warns", `idle for ${p.duration(gpu.idle_s)}`) : "percent" in gpu ? `${gpu.percent}%` : h("span.dim", "not measured");
      const uses = [
        ...(gpu.shares ?? []).map(({ job, part }) => [`${p.number(100 * part)}% allocated`, ...about(job)]),
        isKept(gpu) && ["reserved", ...about(gpu.reserved_for)],
        gpu.problem && [h("span.warns", gpu.problem), "", "", "", ""],
      ].filter(Boolean);
      const all = uses.length ? uses : [[h("span.dim", "free"), "", "", "", ""]];
      return all.map((use, at) => [gpu.index, ...use, !at && busy, !at && "mem_bytes" in gpu && p.bytes(gpu.mem_bytes)]);
    });
    return [
      h("h1", node.name, p.badge(node.state)),
      node.reason && h("p.reason", p.withCode(p.sentence(node.reason))),
      p.facts([["Rack", node.rack], ["Label", node.label], ["GPU model", node.model], ["Has", p.amounts(node.total)], ["Allocated", p.amounts(node.used)]]),
      windows([node]),
      rows.length > 0 && p.card("GPUs", p.table(["GPU", "Is", "Job", "Name", "User", "Queue", "Busy#", "Memory in use#"], rows)),
    ];
  },
};
