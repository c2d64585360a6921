import { h } from "./dom.js";
import * as p from "./parts.js";
import { queueTag } from "./queue_tag.js";

/** The tree of the rows' queues, with the largest first: each one's heading, and all the rows below it. */
export function byQueue(rows, leaves, size, parent = "root") {
  const depth = parent.split(".").length;
  const children = Map.groupBy(rows.filter((row) => row.queue !== parent), (row) => row.queue.split(".", depth + 1).join("."));
  return [...children].sort(([, a], [, b]) => size(b) - size(a)).flatMap(([path, own]) => {
    const below = byQueue(own, leaves, size, path);
    return [[branch(path, leaves, below.length > 0, depth - 1), own], ...below];
  });
}

/** A queue's line in a tree, with a link to its jobs. */
export function branch(path, leaves, isParent, depth, ...more) {
  const link = h("a", { href: p.href("jobs", { queue: path }), class: isParent && "parent" }, path.split(".").at(-1));
  return h("span.branch", { vars: { depth } }, isParent ? link : queueTag(path, leaves, link), more);
}
