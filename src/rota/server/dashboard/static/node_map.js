// The map of the nodes and their GPUs. `data` is the cluster's, with its `holders` and `leaves`.
import { h } from "./dom.js";
import * as p from "./parts.js";
import { queueTag } from "./queue_tag.js";

const COMPACT_ABOVE_NODES = 48;

const byName = new Intl.Collator("en", { numeric: true }).compare;
const heldOf = (shares = []) => p.sum(shares, (each) => each.part);
const isFull = (gpu) => heldOf(gpu.shares) > 0.9995;

export const isCompact = (nodes) => nodes.length > COMPACT_ABOVE_NODES;
export const isIdle = (gpu) => Boolean(gpu.shares?.some((each) => "idle_s" in each));
export const isKept = (gpu) => "reserved_for" in gpu && !isFull(gpu);
/** The part of a GPU that no job has or awaits, and that none could have now. */
export const unavailableOf = (gpu) => (gpu.free || isKept(gpu) || isFull(gpu) ? 0 : 1 - heldOf(gpu.shares));

export function nodeMap(data) {
  const { nodes } = data;
  const gpus = nodes.flatMap((node) => node.gpus);
  const racks = Map.groupBy(nodes.toSorted((a, b) => byName(a.name, b.name)), (node) => node.rack);
  const tile = isCompact(nodes) ? smallTile : nodeTile;
  const rack = (name) =>
    h("div.rack", racks.size > 1 && h("h3", name), h("div.nodes", { class: isCompact(nodes) && "compact" }, racks.get(name).map((node) => tile(node, data))));
  return [gpus.length > 0 && legend(gpus, data), [...racks.keys()].sort(byName).map(rack)];
}

function legend(gpus, { holders, leaves }) {
  const inUse = new Set(Object.values(holders).map((each) => each.queue));
  const sample = (gpu, text) => h("li", cell(gpu, { holders: [{}], leaves }), text);
  return h(
    "ul.legend",
    leaves.map((leaf) => inUse.has(leaf) && h("li", queueTag(leaf, leaves))),
    sample({ free: 1 }, "free"),
    gpus.some((gpu) => unavailableOf(gpu) && !gpu.problem) && sample({}, "unavailable"),
    gpus.some((gpu) => gpu.problem) && sample({ problem: "any" }, "withheld"),
    gpus.some(isKept) && sample({ reserved_for: 0 }, "reserved for a waiting job"),
    gpus.some((gpu) => "percent" in gpu) && sample({ shares: [{ job: 0, part: 1 }], percent: 50 }, "filled as far as it is busy"),
    gpus.some(isIdle) && sample({ shares: [{ job: 0, part: 1, idle_s: Infinity }], percent: 0 }, "held but idle"),
  );
}

/** Each queue has a slice of the GPU, as wide as its jobs' share. */
function cell(gpu, { holders, leaves }, title) {
  const byQueue = Map.groupBy(gpu.shares ?? [], (each) => leaves.indexOf(holders[each.job].queue));
  const slice = ([at, shares]) => h("b.marked", { "data-mark": p.mark(at), vars: { colour: p.colour(at), part: p.percent(heldOf(shares), 1) } });
  const kinds = [isIdle(gpu) && "idle", isKept(gpu) && "reserved", gpu.problem ? "withheld" : unavailableOf(gpu) && "unavailable"];
  return h("i.gpu", { class: kinds.filter(Boolean).join(" "), vars: gpu.shares && { busy: `${gpu.percent ?? 100}%` }, title }, [...byQueue].map(slice));
}

function cells(node, data) {
  const inWords = (gpu) => {
    const shares = gpu.shares?.map(({ job, part }) => `${part < 1 ? `${p.number(part)} to ` : ""}job ${job} in ${p.short(data.holders[job].queue)}`) ?? [];
    const said = [...shares, isKept(gpu) && `reserved for job ${gpu.reserved_for}`, gpu.problem].filter(Boolean).join(", ");
    return `${node.name}, GPU ${gpu.index}: ${said || (gpu.free ? "free" : "unavailable")}${"percent" in gpu ? `, ${gpu.percent}% busy` : ""}`;
  };
  return h("span.gpus", node.gpus.map((gpu) => cell(gpu, data, inWords(gpu))));
}

function linkTo({ name, state, reason, models, used, total }) {
  const summary = [`${name}, ${state}${reason && ` (${reason})`}: ${p.amounts(used)} allocated, of ${p.amounts(total)}`, models].filter(Boolean).join("; ");
  return { href: p.nodeLink(name).props.href, title: summary, "aria-label": summary };
}

const meter = ({ used, total }) => h("span.meter", { vars: { part: p.percent(used.cpus, total.cpus) } });

const smallTile = (node, data) => h("a.node", { ...linkTo(node), class: node.state !== "online" && "off" }, cells(node, data), h("span.cpus", meter(node)));

function nodeTile(node, data) {
  const { name, state, reason, models, label, used, total, gpus } = node;
  const indices = (own) => p.ranges(own.map((each) => each.index));
  const held = Map.groupBy(gpus.flatMap(({ shares = [], index }) => shares.map((each) => ({ ...each, index }))), (each) => each.job);
  const has = (own) => [...Map.groupBy(own, (each) => each.part)].map(([part, same]) => `${part < 1 ? `${p.number(part)} of ` : ""}GPU ${indices(same)}`).join(", ");
  const kept = Map.groupBy(gpus.filter(isKept), (gpu) => gpu.reserved_for);
  const line = (what) => ([job, own]) => {
    const { queue, user } = data.holders[job];
    return h("li", queueTag(queue, data.leaves, p.jobLink(job)), h("span.clipped", user), h("span.dim", what(own)));
  };
  const problems = [...Map.groupBy(gpus.filter((gpu) => gpu.problem), (gpu) => gpu.problem)].map(([problem, same]) => `GPU ${indices(same)} is ${problem}`);
  return h(
    "div.node",
    { class: state !== "online" && "off" },
    h("span.name", h("a", linkTo(node), name), state !== "online" && p.badge(state)),
    (models || label) && h("small.dim.wraps", [models, label && `label ${label}`].filter(Boolean).join(" · ")),
    cells(node, data),
    h("span.cpus", h("small.dim", `${p.number(used.cpus)} / ${p.count(total.cpus, "CPU")}`), meter(node)),
    [reason, ...problems].map((text) => text && h("small.warns.wraps", text)),
    h("ul.holders", [...held].map(line(has)), [...kept].map(line((own) => `reserves GPU ${indices(own)}`))),
  );
}
