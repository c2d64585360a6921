import { get, queryString } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";

const SUBJECTS = { "": "All", jobs: "Jobs", nodes: "Nodes", gpus: "GPUs", server: "Server" };

export const eventsPage = {
  async load({ query }) {
    return { ...(await get("/ui/data/events", query, { patienceS: 30 })), asked: String(queryString(query)) };
  },
  draw(data, page) {
    const { before, after, ...filters } = page.query;
    const oninput = (event) => page.go({ ...filters, search: event.target.value });
    return [
      h(
        "div.heading",
        h("h1", filters.node ? `Events of ${filters.node}` : "Events"),
        h("a", { href: p.href("events", { ...filters, node: "" }), hidden: !filters.node }, "Of all nodes"),
        p.choices("Subject", { ...page, query: filters }, "about", SUBJECTS),
        h("input", { type: "search", "aria-label": "Search", placeholder: "Search", maxlength: 200, value: filters.search ?? "", oninput }),
      ),
      data.asked === String(queryString(page.query)) ? list(data, filters) : h("section.card", p.empty("Loading…")),
    ];
  },
};

function list({ events, nodes, newer, older }, filters) {
  const rows = events.map(({ at, kind, text, job, node }) => [
    p.moment(at),
    h("span.dim", kind),
    p.commas([job && p.jobLink(job), nodes.includes(node) && p.nodeLink(node)].filter(Boolean)),
    h("span.wraps", text),
  ]);
  const link = (text, isThere, query) => isThere && h("a", { key: text, href: p.href("events", { ...filters, ...query }) }, text);
  return [
    h("section.card", rows.length ? p.table(["When", "Kind", "About", "What happened"], rows) : p.empty("No event matches.")),
    h("nav.pages", { "aria-label": "Pages of events" }, link("Newest", newer !== null), link("← Newer", newer !== null, { after: newer }), link("Older →", older !== null, { before: older })),
  ];
}
