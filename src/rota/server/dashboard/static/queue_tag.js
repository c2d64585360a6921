import * as p from "./parts.js";

/** A queue's colour, letter and name. Its place among the leaves gives it the same on every page. */
export const queueTag = (path, leaves, name = p.short(path)) => [p.swatch(leaves.indexOf(path)), name];
