import { get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";

const SUBJECTS = { all: "All", jobs: "Job", nodes: "Node", gpus: "GPU", server: "Server" };

export const eventsPage = {
  load: ({ query: { about, node, search, before } }) => get("/ui/data/events", { about, node, search, before }, { patienceS: 30 }),
  draw({ events, nodes, has_more }, page) {
    const filters = p.firstPage(page.query, "before");
    const oninput = (event) => page.go({ ...filters, search: event.target.value });
    const rows = events.map(({ at, kind, text, job, node }) => [
      p.moment(at),
      h("span.dim", kind),
      p.commas([job && p.jobLink(job), nodes.includes(node) && p.nodeLink(node)].filter(Boolean)),
      h("span.wraps", text),
    ]);
    return [
      h(
        "div.heading",
        h("h1", filters.node ? `Events of ${filters.node}` : "Events"),
        h("a", { href: p.href("events", { ...filters, node: "" }), hidden: !filters.node }, "Of all nodes"),
        p.choices("Subject", { ...page, query: filters }, "about", SUBJECTS),
        h("input", { type: "search", "aria-label": "Search", placeholder: "Search", maxlength: 200, value: filters.search ?? "", oninput }),
      ),
      h("section.card", rows.length ? p.table(["When", "Kind", "About", "What happened"], rows) : p.empty("No event matches.")),
      p.pages(page, "before", has_more && events.at(-1).id, ["Newest", "Newer", "Older"]),
    ];
  },
};
