import { get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";

export const eventsPage = {
  load: () => get("/v1/events"),
  draw(events) {
    const rows = events.toReversed().map(({ at, kind, text, job, node }) => [
      p.moment(at),
      h("span.dim", kind),
      job ? p.jobLink(job) : node && p.nodeLink(node),
      h("span.wraps", text),
    ]);
    return [
      h("h1", "Events"),
      h("section.card", p.table(["When", "Kind", "About", "What happened"], rows)),
      h("p.dim", "These are the newest. For all of them, run ", h("code", "rota events --all")),
    ];
  },
};
